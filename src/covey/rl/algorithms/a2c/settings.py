"""The settings of A2C, and the defaults that make it stand in for A3C and PG."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

from covey.rl.policy_gradient.settings import OnPolicySettings
from covey.rl.settings import Amount, Count, Schedule, Whole


@dataclass(frozen=True)
class A2CSettings(OnPolicySettings):
    sums_losses: ClassVar[bool] = True
    train_batch_size: Count = 32
    min_sample_timesteps_per_iteration: Whole = 10_000

    def facts(self, vector_size: int | None, image_words: int, action_width: int) -> dict[str, str]:
        return {"Updates": f"one for every {self.batch_steps:,} steps"}


@dataclass(frozen=True)
class A3CSettings(A2CSettings):
    rollout_fragment_length: Count | Literal["auto"] = 10

    @property
    def least_batch_steps(self) -> int:
        return 1

    def notices(self) -> Iterator[str]:
        yield "A3C runs as A2C: the workers' fragments make one update together, so that results repeat."
        is_unused = self.rollout_fragment_length != "auto"
        yield from self.idle("train_batch_size", is_unused, "a batch is one fragment from each env")
        yield from super().notices()


@dataclass(frozen=True)
class PGSettings(A2CSettings):
    sums_losses: ClassVar[bool] = False
    num_workers: Whole = 0
    train_batch_size: Count = 200
    min_sample_timesteps_per_iteration: Whole = 0
    lr: Amount | Schedule = 4e-4
    use_critic: bool = False
    entropy_coeff: Amount | Schedule = 0.0
    schedules_count_agent_steps: bool = False

    def notices(self) -> Iterator[str]:
        if not self.use_critic:
            yield "PG runs as A2C without a critic, which is the same loss. With one (use_critic), it learns faster."
        yield from super().notices()
