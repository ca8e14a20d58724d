"""A2C (Mnih et al. 2016), which also stands in for A3C and PG."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

from covey.rl.algorithm import AlgorithmSpec
from covey.rl.gradient_step import Losses
from covey.rl.policy_gradient import losses
from covey.rl.policy_gradient.advantages import Experience
from covey.rl.policy_gradient.learner import UpdateSettings
from covey.rl.policy_gradient.losses import Minibatch
from covey.rl.policy_gradient.settings import OnPolicySettings
from covey.rl.policy_gradient.trainer import KERNELS, OnPolicyTrainer, as_sum, copied, describe_policy, statistics_of
from covey.rl.schedules import Schedule
from covey.rl.setting_types import Amount, Count, Whole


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


def loss(batch: Minibatch) -> Losses:
    return losses.combined(losses.weighted_likelihood(batch), losses.value_error(batch), losses.entropy_bonus(batch))


class A2CTrainer(OnPolicyTrainer[A2CSettings]):
    def _learn(self, experience: Experience, update: UpdateSettings, env_steps: int) -> dict[str, float]:
        estimates = self._generalised(experience, self._values(experience.observations))
        self._measure(experience, estimates)
        update = self._with_value_scale(dataclasses.replace(update, vf_weight=update.vf_weight / 2))
        in_effect = as_sum(update) if self.settings.sums_losses else update
        measured = self._update(loss, self._normalised(estimates).batch(experience), in_effect, shuffles=False)
        return statistics_of(measured, update, estimates)


A2C = AlgorithmSpec(
    "A2C",
    A2CSettings,
    describe_policy,
    A2CTrainer,
    KERNELS,
    A2CTrainer.reported,
    copied,
    learning_advice="a larger train_batch_size or a smaller network would help",
)
A3C = dataclasses.replace(A2C, name="A3C", settings_type=A3CSettings)
PG = dataclasses.replace(A2C, name="PG", settings_type=PGSettings)
