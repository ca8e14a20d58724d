"""The settings of IMPALA and APPO."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval

from covey.common import limits
from covey.common.wording import counted
from covey.rl.policy_gradient.settings import OnPolicySettings
from covey.rl.settings import Amount, Count, Limited, Positive, Schedule, Whole, schedule_conflicts


@dataclass(frozen=True)
class IMPALASettings(OnPolicySettings):
    rollout_fragment_length: Count | Literal["auto"] = 50
    train_batch_size: Count = 500
    min_sample_timesteps_per_iteration: Whole = 10_000
    lr: Amount | Schedule = 5e-4
    num_sgd_iter: Count = 1
    sgd_minibatch_size: Count | Literal["auto"] | None = None
    vtrace: bool = True
    vtrace_clip_rho_threshold: Positive | None = 1.0
    # Cutting these ratios at 1 pushes a policy on in the direction of its last step whenever the critic is too high.
    vtrace_clip_pg_rho_threshold: Positive | None = 2.0
    max_lag_kl: Positive | None = 0.05  # with continuous actions, the learning rate falls to stay under it

    @property
    def samples_while_learning(self) -> bool:
        return True

    @property
    def records_log_probabilities(self) -> bool:
        return True

    @property
    def epochs(self) -> int:
        return self.num_sgd_iter

    @property
    def minibatch_rows(self) -> int | None:
        return None if self.sgd_minibatch_size == "auto" else self.sgd_minibatch_size

    @property
    def fragment_lengths(self) -> list[int]:
        """A batch's rounds are fixed beforehand. With whole episodes each would overshoot, so there is only one."""
        lengths = super().fragment_lengths
        if self.batch_mode == "truncate_episodes":
            return lengths
        return [length * -(-self.train_batch_size // (sum(lengths) * self.num_envs_per_worker)) for length in lengths]

    def counts(self) -> Iterator[Limited]:
        yield from super().counts()
        yield Limited("num_sgd_iter", self.epochs, limits.EPOCHS)

    def notices(self) -> Iterator[str]:
        yield from super().notices()
        for name in ("lambda_", "use_gae"):
            yield from self.idle(name, self.vtrace, "V-trace gives the advantages (vtrace)")
        for name in ("vtrace_clip_rho_threshold", "vtrace_clip_pg_rho_threshold"):
            yield from self.idle(name, not self.vtrace, "vtrace is off")

    def facts(self, vector_size: int | None, image_words: int, action_width: int) -> dict[str, str]:
        updates = self.epochs * -(-self.batch_steps // (self.minibatch_rows or self.batch_steps))
        return {
            "Updates": f"{counted(updates, 'update')} for each batch of {self.batch_steps:,} steps, while workers "
            "sample the next, exactly one version behind"
        }


@dataclass(frozen=True)
class APPOSettings(IMPALASettings):
    grad_clip: Positive | None = 40.0
    clip_param: Amount | Schedule = 0.4
    use_kl_loss: bool = False
    kl_coeff: Amount = 1.0
    kl_target: Positive = 0.01
    target_worker_clipping: Positive = 2.0
    target_network_update_freq: Amount = 1
    tau: Annotated[float, Interval(gt=0, le=1)] = 1.0
    circular_buffer_num_batches: Count = 1
    circular_buffer_iterations_per_batch: Count = 1

    @property
    def epochs(self) -> int:
        return self.num_sgd_iter * self.circular_buffer_iterations_per_batch

    @property
    def target_interval(self) -> int:
        """In whole batches."""
        return max(1, math.ceil(round(self.target_network_update_freq * self.circular_buffer_num_batches, 9)))

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        yield from schedule_conflicts(self, "clip_param")

    def notices(self) -> Iterator[str]:
        yield from super().notices()
        for name in ("kl_coeff", "kl_target"):
            yield from self.idle(name, not self.use_kl_loss, "use_kl_loss is off")
        for name in ("target_worker_clipping", "target_network_update_freq", "tau", "circular_buffer_num_batches"):
            yield from self.idle(name, not (self.vtrace or self.use_kl_loss), "vtrace is off")
