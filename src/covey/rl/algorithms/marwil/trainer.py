"""MARWIL's update: the data's actions become likelier, the more so the better they turned out."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from covey.common.arrays import Doubles, Floats, Ints
from covey.common.errors import ConfigError, DivergenceError
from covey.common.notices import notify
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.algorithms.marwil.settings import BCSettings, MARWILSettings
from covey.rl.data import moments
from covey.rl.data.fragment import Fragment
from covey.rl.data.steps import Steps
from covey.rl.kernels.layout import LAST_ROW, RETURN, RETURN_DISCOUNT
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy_gradient.advantages import Estimates
from covey.rl.policy_gradient.learner import Batch
from covey.rl.policy_gradient.trainer import KERNELS, GradientTrainer, describe_policy, statistics_of
from covey.rl.sampling.sampler import Resources
from covey.store.state import State

MOST_WEIGHT = 20.0  # of one step. Returns in the hundreds would otherwise let a single row outweigh a batch


class MARWILTrainer(GradientTrainer[MARWILSettings]):
    reported = (
        *("total_loss", "policy_loss", "log_likelihood", "entropy", "cur_lr", "grad_gnorm"),
        *("vf_loss", "vf_explained_var", "moving_average_sqd_adv_norm"),
    )

    def __init__(self, settings: MARWILSettings, description: PolicyDescription, resources: Resources) -> None:
        if description.layout.states or description.body.sees_action or description.body.sees_reward:
            raise ConfigError("BC and MARWIL draw single steps, so a model cannot see its own past. Use framestack.")
        super().__init__(settings, description, resources)
        self._mean_square = settings.moving_average_sqd_adv_norm_start
        self._read: list[int] | None = None  # the count and the checksum of the steps that it has learned from

    @property
    def needs_rewards(self) -> bool:
        return bool(self.settings.beta)

    def use_data(self, steps: Steps) -> None:
        from covey.rl.policy_gradient.kernels.returns import returns_to_go

        if self._read and self._read != [steps.count, steps.checksum]:
            notify(f"The data set has changed since the checkpoint, from {self._read[0]:,} to {steps.count:,} steps.")
        elif not self._read and self.description.filters_observations:
            self.filter_moments = moments.without_rounding(steps.moments)
        self.data, self._read = steps, [steps.count, steps.checksum]
        if self.needs_rewards:
            returns_to_go(steps.facts, self.settings.gamma)

    def _inputs(self, frames: Floats) -> Floats:
        return self.description.network_inputs(frames, self.filter_moments)

    def learn(self, fragments: Sequence[Fragment], env_steps: int, new_steps: int) -> None:
        assert self.data
        settings, rows = self.settings, np.sort(self._rng.integers(self.data.count, size=new_steps))
        frames, actions = self.data.frames(rows, self.description.body.frames), self.data.actions(rows)
        masks, inputs = frames[:, -1, self.description.mask].copy(), self._inputs(frames)
        vf_weight = settings.vf_coeff / 2 if settings.beta else 0.0
        update = dataclasses.replace(self._base_update(env_steps, new_steps), vf_weight=vf_weight)
        try:
            estimates = self._estimate(rows, inputs)
            weights, targets = self._weights(estimates.advantages), estimates.targets.astype(np.float32)
            losses = self._update(Batch(inputs, masks, actions, weights, targets, rows[:0]), update, shuffles=False)
        except DivergenceError as error:
            raise self._diverged(error, update.learning_rate) from None
        self.steps_trained += new_steps
        self._statistics = statistics_of(losses, update, estimates) | {
            "log_likelihood": -losses.policy / float(weights.mean()),
            "moving_average_sqd_adv_norm": self._mean_square,
        }

    def _estimate(self, rows: Ints, inputs: Floats) -> Estimates:
        """The critic values what would have followed an episode that was cut short."""
        assert self.data
        if not self.needs_rewards:
            return Estimates(np.zeros(len(rows)), np.zeros(len(rows)), np.zeros(len(rows), np.float32))
        facts = self.data.facts[rows]
        returns, cut = facts[:, RETURN], np.flatnonzero(facts[:, RETURN_DISCOUNT])
        ends, places = np.unique(facts[cut, LAST_ROW].astype(np.int64), return_inverse=True)
        if len(ends):
            later = self.learner.values(self._inputs(self.data.frames_after(ends, self.description.body.frames)))
            returns[cut] += facts[cut, RETURN_DISCOUNT] * later[places]
        values = self.learner.values(inputs)
        return Estimates(returns - values, returns, values).checked()

    def _weights(self, advantages: Doubles) -> Floats:
        settings = self.settings
        if settings.beta:
            gap = float(np.square(advantages).mean()) - self._mean_square
            self._mean_square += settings.moving_average_sqd_adv_norm_update_rate * gap
        exponents = settings.beta * advantages / (1e-8 + math.sqrt(self._mean_square))
        weights: Floats = np.exp(exponents.clip(-60, math.log(MOST_WEIGHT))).astype(np.float32)
        return weights

    def save(self, folder: Path) -> State:
        return super().save(folder) | {"mean_square": self._mean_square, "data": self._read}

    def load(self, state: State, folder: Path) -> None:
        super().load(state, folder)
        self._mean_square, self._read = state["mean_square"], state["data"]


class BCTrainer(MARWILTrainer):
    reported = MARWILTrainer.reported[:6]  # type: ignore[assignment]


def _copied(donor: State, own: State, is_alike: bool) -> State:
    return donor | {"rng": own["rng"]}


MARWIL = AlgorithmSpec(
    "MARWIL", MARWILSettings, describe_policy, MARWILTrainer, KERNELS, MARWILTrainer.reported, _copied
)
BC = AlgorithmSpec("BC", BCSettings, describe_policy, BCTrainer, KERNELS, BCTrainer.reported, _copied)
