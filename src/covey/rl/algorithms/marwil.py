"""MARWIL (Wang et al. 2018), and BC, which weighs all steps alike."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from covey.common.arrays import Doubles, Floats, Ints
from covey.common.errors import ConfigError, DivergenceError
from covey.common.notices import notify
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.data.discounts import discounts_of, horizon_problem
from covey.rl.data.fragment import Fragment
from covey.rl.data.log import CHUNK_ROWS
from covey.rl.data.steps import Steps
from covey.rl.gradient_step import Losses
from covey.rl.kernels.layout import DURATION, LAST_ROW, OWN_REWARD, RETURN, RETURN_DISCOUNT, TERMINATES
from covey.rl.model_settings import ModelSettings
from covey.rl.offline.settings import DataSettings
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.heads import Chooser, Exploration
from covey.rl.policy_gradient import losses
from covey.rl.policy_gradient.advantages import Estimates
from covey.rl.policy_gradient.learner import Batch
from covey.rl.policy_gradient.losses import Minibatch
from covey.rl.policy_gradient.return_scale import is_far_off
from covey.rl.policy_gradient.settings import GradientSettings
from covey.rl.policy_gradient.trainer import KERNELS, GradientTrainer, describe_policy, statistics_of
from covey.rl.sampling.resources import Resources
from covey.rl.setting_types import Amount, Count, Fraction, Positive, Whole
from covey.rl.streams import Purpose, stream
from covey.store.state import State

FIRST_MEAN_SQUARE = 100.0  # where RLlib's moving average starts
_START, _RATE = "moving_average_sqd_adv_norm_start", "moving_average_sqd_adv_norm_update_rate"


@dataclass(frozen=True)
class MARWILSettings(DataSettings, GradientSettings):
    train_batch_size: Count = 2000
    model: ModelSettings = field(default_factory=ModelSettings)
    dataset_num_iters_per_learner: Count | None = None
    num_learners: Whole = 0
    beta: Amount = 1.0
    advantage_weights: Literal["auto", "linear", "exponential"] = "auto"
    vf_coeff: Amount = 1.0
    moving_average_sqd_adv_norm_start: Positive | None = None
    moving_average_sqd_adv_norm_update_rate: Fraction = 1e-8

    @property
    def least_iteration_steps(self) -> int:
        return max(super().least_iteration_steps, (self.dataset_num_iters_per_learner or 1) * self.train_batch_size)

    @property
    def needs_outcomes(self) -> bool:
        return bool(self.beta or self.estimates_every) or any(self.held_out_shares)

    @property
    def takes_epochs(self) -> bool:
        """Whether each iteration passes over the whole data set, as RLlib's does with a learner of its own."""
        return self.num_learners == 1 and self.dataset_num_iters_per_learner is None

    @property
    def has_known_iteration_steps(self) -> bool:
        return not self.takes_epochs

    @property
    def measures_advantages(self) -> bool:
        """Whether their scale is taken from the data, and not from RLlib's moving average."""
        return not (self.is_changed(_START) or self.is_changed(_RATE))

    @property
    def has_linear_weights(self) -> bool:
        """The options of the exponential weights keep their meaning, so setting one chooses those."""
        if self.advantage_weights == "auto":
            return self.beta == 1 and self.measures_advantages
        return self.advantage_weights == "linear"

    def facts(self, vector_size: int | None, image_words: int, action_width: int) -> dict[str, str]:
        facts = {}
        if self.takes_epochs:
            facts["Updates"] = "an iteration is one pass over the data set, since num_learners is 1"
        if self.beta and self.has_linear_weights:
            facts["Weights"] = "linear in the advantage, so that a rare loss counts in full. RLlib's are exponential"
        elif self.beta:
            facts["Weights"] = "exponential in the advantage, as in RLlib, which favours actions that risk a rare loss"
        return facts

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        if self.num_learners > 1:
            yield (
                "num_learners",
                f"num_learners={self.num_learners} is not supported: there is one learner; raise train_batch_size "
                "instead.",
            )

    def notices(self) -> Iterator[str]:
        yield from super().notices()
        of_returns = ["gamma", "vf_coeff", "clip_rewards", "normalize_values", "advantage_weights", _RATE]
        if self.moving_average_sqd_adv_norm_start != FIRST_MEAN_SQUARE:  # which RLlib's BC configs all hold
            of_returns.append(_START)
        for name in of_returns:
            yield from self.idle(name, not self.beta, "beta is 0, and rewards are not read")


@dataclass(frozen=True)
class BCSettings(MARWILSettings):
    beta: Amount = 0.0

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        if self.beta:
            yield "beta", f"BC weighs all steps alike, so beta must be 0; got {self.beta:g}. Use MARWIL."


MOST_WEIGHT = 20.0  # of one step. Returns in the hundreds would otherwise let a single row outweigh a batch
UNLIKELY = 4.0  # an action whose log-probability is this far below the likeliest's is pushed down no further


def loss(batch: Minibatch) -> Losses:
    """The data's actions become likelier, the more so the better they turned out. Their weights stand as advantages."""
    terms = [losses.weighted_likelihood(batch), losses.Term({}, {"entropy": batch.mean(batch.policy.entropy())})]
    return losses.combined(*terms, losses.value_error(batch)) if batch.learns_values else losses.combined(*terms)


class MARWILTrainer(GradientTrainer[MARWILSettings]):
    reported = (
        *("total_loss", "policy_loss", "log_likelihood", "entropy", "cur_lr", "grad_gnorm"),
        *("vf_loss", "vf_explained_var", "moving_average_sqd_adv_norm"),
    )

    def __init__(self, settings: MARWILSettings, description: PolicyDescription, resources: Resources) -> None:
        if description.layout.states or description.body.sees_action or description.body.sees_reward:
            raise ConfigError("BC and MARWIL draw single steps, so a model cannot see its own past. Use framestack.")
        super().__init__(settings, description, resources)
        if settings.has_linear_weights and self.learner.network.has_own_distribution:
            raise ConfigError(
                "MARWIL's linear weights need covey's own action distributions. With one of yours, set "
                "advantage_weights='exponential'."
            )
        self._mean_square = settings.moving_average_sqd_adv_norm_start or FIRST_MEAN_SQUARE
        self._greedy = Chooser(description.head, description.actions, Exploration(), self._rng)
        self._epoch, self._order = -1, np.zeros(0, np.int64)
        self._rows: Ints | None = None  # those that it learns from, if some are held out

    @property
    def needs_rewards(self) -> bool:
        return bool(self.settings.beta)

    @property
    def reads_rewards(self) -> bool:
        return self.needs_rewards or super().reads_rewards

    @property
    def epoch_steps(self) -> int:
        if not (self.data and self.settings.takes_epochs):
            return 0
        return math.ceil(self._row_count / self.settings.train_batch_size) * self.settings.train_batch_size

    def use_data(self, steps: Steps) -> None:
        super().use_data(steps)
        if self.log and self.division and self.division.first_trained_key:
            self._rows = self.log.rows_to_learn(self.division, needs_outcome=False)
        if self.needs_rewards:
            self._add_returns(steps)

    def _add_returns(self, steps: Steps) -> None:
        from covey.rl.kernels.returns import returns_to_go

        for start in range(0, steps.count, CHUNK_ROWS):
            facts = steps.facts[start : start + CHUNK_ROWS]
            durations = facts[:, DURATION] if (facts[:, DURATION] != 1).any() else None
            if not start and durations is not None and (problem := horizon_problem(self.settings.gamma, durations)):
                notify(problem, topic="horizon")
            facts[:, RETURN] = self.settings.clipped(facts[:, OWN_REWARD])
            discounts = discounts_of(self.settings.gamma, durations, len(facts))
            facts[:, RETURN_DISCOUNT] = np.where(facts[:, TERMINATES], 0, discounts)
        returns_to_go(steps.facts)

    @property
    def _row_count(self) -> int:
        assert self.data
        return self.data.count if self._rows is None else len(self._rows)

    def _inputs(self, frames: Floats) -> Floats:
        return self.description.network_inputs(frames, self.filter_moments)

    def _draw(self, count: int) -> Ints:
        """An epoch has every row, and repeats its first ones to fill its last batch."""
        if not self.settings.takes_epochs:
            return self._rng.integers(self._row_count, size=count)
        epoch, start = divmod(self.steps_trained, self.epoch_steps)
        if epoch != self._epoch:
            rng = np.random.default_rng(stream(self.settings.seed, Purpose.MINIBATCHES, epoch))
            self._epoch, self._order = epoch, rng.permutation(self._row_count)
        return self._order.take(np.arange(start, start + count), mode="wrap")

    def learn(self, fragments: Sequence[Fragment], env_steps: int, new_steps: int) -> None:
        assert self.data
        settings, rows = self.settings, np.sort(self._draw(new_steps))
        if self._rows is not None:
            rows = self._rows[rows]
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
            measured = self._update(
                loss, Batch(inputs, masks, actions, weights, targets, rows[:0]), update, shuffles=False
            )
        except DivergenceError as error:
            raise self._diverged(error, update.learning_rate) from None
        self.steps_trained += new_steps
        if likelihood is None:
            likelihood = -measured["policy_loss"] / float(weights.mean())
        self._statistics = statistics_of(measured, update, estimates) | {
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
        logs = self.learner.log_probabilities(outputs, masks, actions)
        likeliest = self.learner.log_probabilities(outputs, masks, self._greedy(outputs, masks, False))
        copied = np.maximum(weights, 0)
        is_unlikely = likeliest - logs > UNLIKELY + description.actions.width - 1
        return np.where(is_unlikely, copied, weights).astype(np.float32), float(np.average(logs, weights=copied))

    def save(self, folder: Path) -> State:
        return super().save(folder) | {"mean_square": self._mean_square}

    def load(self, state: State, folder: Path) -> None:
        super().load(state, folder)
        self._mean_square = state["mean_square"]


class BCTrainer(MARWILTrainer):
    reported = MARWILTrainer.reported[:6]  # type: ignore[assignment]


def _copied(donor: State, own: State, is_alike: bool) -> State:
    return donor | {"rng": own["rng"]}


MARWIL = AlgorithmSpec(
    "MARWIL", MARWILSettings, describe_policy, MARWILTrainer, KERNELS, MARWILTrainer.reported, _copied
)
BC = AlgorithmSpec("BC", BCSettings, describe_policy, BCTrainer, KERNELS, BCTrainer.reported, _copied)
