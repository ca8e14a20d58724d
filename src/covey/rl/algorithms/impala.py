"""IMPALA (Espeholt et al. 2018), and APPO, which adds a clipped ratio (Luo et al. 2020)."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import numpy as np
from annotated_types import Interval

from covey.common import limits
from covey.common.arrays import Doubles, Floats
from covey.common.errors import ConfigError
from covey.common.wording import counted
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.gradient_step import Losses
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy_gradient import losses
from covey.rl.policy_gradient.advantages import Estimates, Experience
from covey.rl.policy_gradient.learner import UpdateSettings
from covey.rl.policy_gradient.losses import Minibatch
from covey.rl.policy_gradient.settings import OnPolicySettings
from covey.rl.policy_gradient.trainer import (
    KERNELS,
    STATISTICS,
    KLWeight,
    OnPolicyTrainer,
    as_sum,
    copied,
    describe_policy,
    statistics_of,
)
from covey.rl.sampling.resources import Resources
from covey.rl.schedules import Schedule, schedule_conflicts, scheduled
from covey.rl.setting_types import Amount, Count, Limited, Positive, Whole
from covey.store.state import State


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


OwnSettings = TypeVar("OwnSettings", bound=IMPALASettings)
REPORTED = (*STATISTICS, "lr_share")
LEAST_LR_SHARE = 1e-3


def impala_loss(batch: Minibatch) -> Losses:
    return losses.combined(losses.weighted_likelihood(batch), losses.value_error(batch), losses.entropy_bonus(batch))


def appo_loss(batch: Minibatch) -> Losses:
    return losses.combined(
        losses.clipped_surrogate(batch),
        losses.value_error(batch),
        losses.entropy_bonus(batch),
        losses.kl_penalty(batch),
    )


class VTraceTrainer(OnPolicyTrainer[OwnSettings]):
    def __init__(self, settings: OwnSettings, description: PolicyDescription, resources: Resources) -> None:
        super().__init__(settings, description, resources)
        if self.learner.network.has_own_distribution:
            raise ConfigError("V-trace needs covey's own action distributions. With one of yours, use PPO or A2C.")
        self._lr_share = 1.0

    def _slowed(self, update: UpdateSettings, experience: Experience, outputs: Floats) -> UpdateSettings:
        """The update at a rate that keeps the policy near the one that sampled. `outputs` are today's.

        As a Gaussian narrows, steps of one size come to exceed its width. V-trace then ignores every row, and the mean
        drifts beyond the action's bounds, where no gradient brings it back.
        """
        limit = self.settings.max_lag_kl
        if not (limit and self.description.actions.continuous):
            return update
        logs = self.learner.log_probabilities(outputs, experience.masks, experience.actions)
        kl = 0.5 * float(np.square(logs - experience.log_probabilities[:, 0]).mean())
        change = min(max((limit / max(kl, 1e-12)) ** 0.25, 0.5), 1.1)  # gentle, since its effect shows a batch late
        self._lr_share = min(max(self._lr_share * change, LEAST_LR_SHARE), 1.0)
        return dataclasses.replace(update, learning_rate=update.learning_rate * self._lr_share)

    def _statistics_of(
        self, measured: dict[str, float], update: UpdateSettings, estimates: Estimates, lr: float
    ) -> dict[str, float]:
        """`lr` is the rate that was asked for."""
        return statistics_of(measured, update, estimates) | {"cur_lr": lr, "lr_share": self._lr_share}

    def save(self, folder: Path) -> State:
        return super().save(folder) | {"lr_share": self._lr_share}

    def load(self, state: State, folder: Path) -> None:
        super().load(state, folder)
        self._lr_share = state.get("lr_share", 1.0) if self.settings.max_lag_kl else 1.0

    def _estimate(self, experience: Experience, logs: Doubles | None = None) -> tuple[Estimates, Floats, Doubles]:
        """Of the policy that gives the actions the log-probabilities `logs`, or else of today's.

        Also returns today's outputs, and the log-probabilities that were used.
        """
        from covey.rl.kernels.returns import vtrace

        settings, final_values = self.settings, self._values(experience.final_observations)
        outputs, values = self._outputs_and_values(experience.observations)
        if logs is None:
            logs = self.learner.log_probabilities(outputs, experience.masks, experience.actions)
        if not settings.vtrace:
            return self._generalised(experience, values), outputs, logs
        estimates = Estimates(np.empty_like(logs), np.empty_like(logs), values)
        clips = settings.vtrace_clip_rho_threshold or math.inf, settings.vtrace_clip_pg_rho_threshold or math.inf
        rows = experience.rewards, values, experience.endings, final_values, logs - experience.log_probabilities[:, 0]
        vtrace(*rows, experience.discounts(settings.gamma), *clips, estimates.advantages, estimates.targets)
        return estimates.checked(), outputs, logs


class IMPALATrainer(VTraceTrainer[IMPALASettings]):
    reported = REPORTED

    def _learn(self, experience: Experience, update: UpdateSettings, env_steps: int) -> dict[str, float]:
        lr, update = update.learning_rate, dataclasses.replace(update, vf_weight=update.vf_weight / 2)
        for epoch in range(self.settings.epochs):
            estimates, outputs, _ = self._estimate(experience)
            if not epoch:
                self._measure(experience, estimates)
                update = self._slowed(self._with_value_scale(update), experience, outputs)
            batch = self._normalised(estimates).batch(experience)
            measured = self._update(impala_loss, batch, as_sum(update), 1, bool(self.settings.minibatch_rows))
        return self._statistics_of(measured, update, estimates, lr)


class APPOTrainer(VTraceTrainer[APPOSettings]):
    reported = (*REPORTED, "clipped_share", "kl", "cur_kl_coeff")

    def __init__(self, settings: APPOSettings, description: PolicyDescription, resources: Resources) -> None:
        super().__init__(settings, description, resources)
        self._kl_weight, self._batches = KLWeight(settings.kl_coeff, settings.kl_target, settings.use_kl_loss), 0
        # By default the target is the policy as each batch finds it, which needs no copy.
        self._target = self._new_learner() if settings.target_interval > 1 or settings.tau < 1 else None

    def _learn(self, experience: Experience, update: UpdateSettings, env_steps: int) -> dict[str, float]:
        settings, acted = self.settings, experience.log_probabilities[:, 0].astype(np.float64)
        clip, kl_weight = scheduled(settings.clip_param, env_steps), self._kl_weight.value
        update = dataclasses.replace(update, clip=clip, kl_weight=kl_weight, vf_weight=update.vf_weight / 2)
        lr = update.learning_rate
        old, logs = self._of_target(experience)
        for epoch in range(settings.epochs):
            estimates, outputs, logs = self._estimate(experience, logs)
            if not epoch:
                self._measure(experience, estimates)
                update = self._slowed(self._with_value_scale(update), experience, outputs)
            old = outputs if old is None else old
            # min(acted / target, clipping) * now / acted is now / max(target, acted / clipping).
            references = np.maximum(logs, acted - math.log(settings.target_worker_clipping))
            batch = self._normalised(estimates).batch(experience, old, references if settings.vtrace else acted)
            measured = self._update(appo_loss, batch, update, 1, bool(settings.minibatch_rows))
        self._batches += 1
        if self._batches % settings.target_interval == 0:
            self._kl_weight.adapt(measured["kl"])
        return self._statistics_of(measured, update, estimates, lr)

    def _of_target(self, experience: Experience) -> tuple[Floats | None, Doubles | None]:
        """Its outputs and log-probabilities, once it has followed the policy if that is due."""
        if not self._target:
            return None, None
        if self._batches % self.settings.target_interval == 0:
            old, tau = self._target.get_weights(), self.settings.tau if self._batches else 1
            new = self.learner.get_weights()
            self._target.set_weights(new if tau == 1 else {key: old[key] + tau * (new[key] - old[key]) for key in new})
        outputs = self._target.outputs_and_values(experience.observations)[0]
        return outputs, self.learner.log_probabilities(outputs, experience.masks, experience.actions)

    def save(self, folder: Path) -> State:
        target = {"target": self._target.get_weights()} if self._target else {}
        return super().save(folder) | self._kl_weight.save() | target | {"batches": self._batches}

    def load(self, state: State, folder: Path) -> None:
        super().load(state, folder)
        self._kl_weight.load(state)
        self._batches = state["batches"]
        if self._target:
            self._target.set_weights(state.get("target") or state["learner"]["weights"])


IMPALA = AlgorithmSpec("IMPALA", IMPALASettings, describe_policy, IMPALATrainer, KERNELS, REPORTED, copied)
APPO = AlgorithmSpec("APPO", APPOSettings, describe_policy, APPOTrainer, KERNELS, APPOTrainer.reported, copied)
