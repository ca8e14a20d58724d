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
from covey.rl.algorithms.marwil.settings import FIRST_MEAN_SQUARE, BCSettings, MARWILSettings
from covey.rl.data import moments
from covey.rl.data.fragment import Fragment
from covey.rl.data.steps import Steps
from covey.rl.kernels.layout import LAST_ROW, RETURN, RETURN_DISCOUNT
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.heads import Chooser, Exploration
from covey.rl.policy_gradient.advantages import Estimates
from covey.rl.policy_gradient.learner import Batch
from covey.rl.policy_gradient.native_learner import log_probabilities
from covey.rl.policy_gradient.return_scale import is_far_off
from covey.rl.policy_gradient.trainer import KERNELS, GradientTrainer, describe_policy, statistics_of
from covey.rl.sampling.sampler import Resources
from covey.rl.streams import Purpose, stream
from covey.store.state import State

MOST_WEIGHT = 20.0  # of one step. Returns in the hundreds would otherwise let a single row outweigh a batch
UNLIKELY = 4.0  # an action whose log-probability is this far below the likeliest's is pushed down no further


class MARWILTrainer(GradientTrainer[MARWILSettings]):
    reported = (
        *("total_loss", "policy_loss", "log_likelihood", "entropy", "cur_lr", "grad_gnorm"),
        *("vf_loss", "vf_explained_var", "moving_average_sqd_adv_norm"),
    )

    def __init__(self, settings: MARWILSettings, description: PolicyDescription, resources: Resources) -> None:
        if description.layout.states or description.body.sees_action or description.body.sees_reward:
            raise ConfigError("BC and MARWIL draw single steps, so a model cannot see its own past. Use framestack.")
        super().__init__(settings, description, resources)
        if settings.has_linear_weights and getattr(self.learner, "own_distribution", None):
            raise ConfigError(
                "MARWIL's linear weights need covey's own action distributions. With one of yours, set "
                "advantage_weights='exponential'."
            )
        self._mean_square = settings.moving_average_sqd_adv_norm_start or FIRST_MEAN_SQUARE
        self._greedy = Chooser(description.head, description.actions, Exploration(), self._rng)
        self._epoch, self._order = -1, np.zeros(0, np.int64)
        self._read: list[int] | None = None  # the count and the checksum of the steps that it has learned from

    @property
    def needs_rewards(self) -> bool:
        return bool(self.settings.beta)

    @property
    def epoch_steps(self) -> int:
        if not (self.data and self.settings.takes_epochs):
            return 0
        return math.ceil(self.data.count / self.settings.train_batch_size) * self.settings.train_batch_size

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

    def _draw(self, count: int) -> Ints:
        """An epoch has every row, and repeats its first ones to fill its last batch."""
        assert self.data
        if not self.settings.takes_epochs:
            return self._rng.integers(self.data.count, size=count)
        epoch, start = divmod(self.steps_trained, self.epoch_steps)
        if epoch != self._epoch:
            rng = np.random.default_rng(stream(self.settings.seed, Purpose.MINIBATCHES, epoch))
            self._epoch, self._order = epoch, rng.permutation(self.data.count)
        return self._order.take(np.arange(start, start + count), mode="wrap")

    def learn(self, fragments: Sequence[Fragment], env_steps: int, new_steps: int) -> None:
        assert self.data
        settings, rows = self.settings, np.sort(self._draw(new_steps))
        frames, actions = self.data.frames(rows, self.description.body.frames), self.data.actions(rows)
        masks, inputs = frames[:, -1, self.description.mask].copy(), self._inputs(frames)
        vf_weight = settings.vf_coeff / 2 if settings.beta else 0.0
        update = dataclasses.replace(self._base_update(env_steps, new_steps), vf_weight=vf_weight)
        try:
            if self._may_clear_critic(update):
                self._clear_critic_if_far_off(rows, inputs)
            estimates = self._estimate(rows, inputs)
            if self.needs_rewards:
                self._measure(rows, estimates)
            update, targets = self._with_value_scale(update), estimates.targets.astype(np.float32)
            if self.needs_rewards and settings.has_linear_weights:
                weights, likelihood = self._linear_weights(estimates.advantages, inputs, masks, actions)
            else:
                weights, likelihood = self._exponential_weights(estimates.advantages), None
            losses = self._update(Batch(inputs, masks, actions, weights, targets, rows[:0]), update, shuffles=False)
        except DivergenceError as error:
            raise self._diverged(error, update.learning_rate) from None
        self.steps_trained += new_steps
        if likelihood is None:
            likelihood = -losses.policy / float(weights.mean())
        self._statistics = statistics_of(losses, update, estimates) | {
            "log_likelihood": likelihood,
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

    def _clear_critic_if_far_off(self, rows: Ints, inputs: Floats) -> None:
        assert self.data
        returns = self.data.facts[rows, RETURN]
        if returns.any() and is_far_off(self._estimate(rows, inputs).advantages, returns):
            self.learner.clear_value_head(inputs)

    def _measure(self, rows: Ints, estimates: Estimates) -> None:
        assert self.data
        if self.data.facts[rows, RETURN].any():
            self._return_scale.observe(estimates)
        if self.settings.measures_advantages:
            self._mean_square = self._return_scale.of_advantages**2
        else:
            gap = float(np.square(estimates.advantages).mean()) - self._mean_square
            self._mean_square += self.settings.moving_average_sqd_adv_norm_update_rate * gap

    def _exponential_weights(self, advantages: Doubles) -> Floats:
        exponents = self.settings.beta * advantages / (1e-8 + math.sqrt(self._mean_square))
        weights: Floats = np.exp(exponents.clip(-60, math.log(MOST_WEIGHT))).astype(np.float32)
        return weights

    def _linear_weights(
        self, advantages: Doubles, inputs: Floats, masks: Floats, actions: Floats
    ) -> tuple[Floats, float]:
        """Returns the weights, and the log-likelihood of the steps that are copied.

        An action's mean weight then follows its mean advantage, however its outcomes are spread. A weight below 0
        would push its action down without end, so it counts only while that action is still likely.
        """
        weights = 1 + self.settings.beta * (advantages - advantages.mean()) / math.sqrt(self._mean_square)
        description, outputs = self.description, self.learner.outputs_and_values(inputs)[0]
        logs = log_probabilities(description, outputs, masks, actions)
        likeliest = log_probabilities(description, outputs, masks, self._greedy(outputs, masks, False))
        copied = np.maximum(weights, 0)
        is_unlikely = likeliest - logs > UNLIKELY + description.actions.width - 1
        return np.where(is_unlikely, copied, weights).astype(np.float32), float(np.average(logs, weights=copied))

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
