"""Learning values from a log alone: what IQL and CQL share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np

from covey import array as xp
from covey import nn
from covey.array import Array
from covey.common.arrays import Doubles, Ints
from covey.common.errors import ConfigError, DivergenceError
from covey.common.notices import notify
from covey.rl.algorithm import PolicyTrainer
from covey.rl.data import moments
from covey.rl.data.discounts import discounts_of, horizon_problem
from covey.rl.data.fragment import Fragment
from covey.rl.data.log import CHUNK_ROWS
from covey.rl.data.replay_buffer import NO_FILTER, Transitions
from covey.rl.data.steps import Steps
from covey.rl.kernels import LOGS
from covey.rl.kernels.layout import DISCOUNT, DURATION, MEAN, OWN_REWARD, REWARD, TERMINATES, WEIGHT
from covey.rl.model_settings import ModelSettings, weight_count
from covey.rl.off_policy.learner import Replayed, ReplayLearner
from covey.rl.off_policy.settings import Share
from covey.rl.offline.settings import USUAL_HELD_OUT, DataSettings, HeldOutShare
from covey.rl.policy.architectures import VALUE_CENTRE, VALUE_UNIT
from covey.rl.policy.description import PolicyDescription
from covey.rl.sampling.resources import Resources
from covey.rl.schedules import Schedule, schedule_conflicts, scheduled
from covey.rl.setting_types import Amount, Count, Whole
from covey.rl.settings import COPIES_OF_WEIGHTS
from covey.rl.streams import Purpose, stream
from covey.store.state import State

KERNELS = LOGS, "covey.rl.kernels.log_batches", "covey.rl.kernels.updates"
ADAM_EPSILON = 1e-8
WEIGHT_PENALTY = 0.3  # for a log of one step
WEIGHT_TERM = "the penalty on the weights"
NETWORKS = 4  # the most that either algorithm trains
REWARD_ROUNDING = 1e-6  # relative to the values. Rewards that vary by less are taken for constant


@dataclass(frozen=True)
class LogSettings(DataSettings):
    held_out: HeldOutShare = USUAL_HELD_OUT
    observation_filter: Literal["NoFilter", "MeanStdFilter"] = "MeanStdFilter"
    train_batch_size: Count = 256
    min_sample_timesteps_per_iteration: Whole = 25_600
    model: ModelSettings = field(default_factory=lambda: ModelSettings(fcnet_activation="relu"))  # of each network
    lr: Amount | Schedule = 3e-4
    actor_lr: Amount | Schedule | None = None  # in the place of lr, as is the next
    critic_lr: Amount | Schedule | None = None
    tau: Share = 0.005
    twin_q: bool = True
    weight_penalty: Amount = 1.0  # times what suits the log

    @property
    def critics(self) -> list[str]:
        return ["q0", "q1"] if self.twin_q else ["q0"]

    def rate(self, own: float | Schedule | None, steps: int) -> float:
        """The learning rate after so many steps, of an optimiser that may have its `own`."""
        return scheduled(self.lr if own is None else own, steps)

    @property
    def fragment_lengths(self) -> list[int]:
        return [self.train_batch_size]

    @property
    def update_flop(self) -> float:
        return 7.5 * NETWORKS * weight_count(*self.model.widths(1)) * self.train_batch_size

    @property
    def batch_flop(self) -> float:
        return self.update_flop

    def least_memory(self, vector_size: int, image_words: int, action_width: int) -> dict[str, int]:
        rows, weights = self.train_batch_size, weight_count(*self.model.widths(max(vector_size, 1)))
        row_words = 2 * self.model.frames * (vector_size + image_words) + action_width
        return {
            f"a batch of {rows:,} rows (train_batch_size)": 4 * rows * row_words,
            f"networks of {weights:,} weights each (fcnet_hiddens)": 4 * (COPIES_OF_WEIGHTS + 1) * weights,
        }

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        yield from schedule_conflicts(self, "lr", "actor_lr", "critic_lr")
        if self.model.custom_model:
            yield "custom_model", "covey cannot build critics around a custom_model. Write the network with covey.nn."

    def notices(self) -> Iterator[str]:
        yield from super().notices()
        for name in ("vf_share_layers", "free_log_std", "log_std_clip_param"):
            if getattr(self.model, name) != getattr(ModelSettings, name):
                yield f"{name} has no effect: it is an option of PPO's networks."


def weight_penalty(module: nn.Module, strength: Array, noise: Array | float = 1.0) -> Array:
    """It keeps a network from learning a log's luck by heart. `noise` is the mean square of the network's errors.

    It grows with the root of that, as in the square-root lasso (Belloni et al. 2011), so an exact log feels none.
    """
    matrices = [weight for weight in module.variables().values() if weight.is_trained and weight.ndim > 1]
    squares = xp.sum(xp.stack([xp.sum(xp.square(matrix)) for matrix in matrices]))
    return xp.stop_gradient(strength * xp.sqrt(xp.asarray(noise))) * squares


def value_statistics(batch: Replayed, q_values: Array) -> dict[str, Array]:
    return {"mean_q": batch.mean(q_values), "min_q": xp.min(q_values), "max_q": xp.max(q_values)}


OwnSettings = TypeVar("OwnSettings", bound=LogSettings)


class LogTrainer(PolicyTrainer[OwnSettings, ReplayLearner]):
    """Each update draws its steps from the episodes that are not held out.

    Critics learn how far a value lies from a centre, in a unit. The log sets both, so that one set of options serves
    rewards of any size and sign. The best policy stays what it was, since the centre is taken off each target's reward
    only as far as the next value does not bring it back.

    A step whose reward lies many units out is drawn that many times as often, and counts that much less. The losses
    keep their means, and a rare reward no longer comes as a blow to one batch among many.
    """

    def __init__(self, settings: OwnSettings, description: PolicyDescription, resources: Resources) -> None:
        self._penalty_strength = np.zeros(1, np.float32)  # for `weight_penalty`
        super().__init__(settings, description, resources)
        self._rng = np.random.default_rng(stream(settings.seed, Purpose.MINIBATCHES))
        self._rows: Ints = np.zeros(0, np.int64)  # those that it learns from
        self._chances: Doubles = np.zeros(1)  # before each of those, and after the last, the running sum of them
        self._has_durations = False
        self._rate = math.nan
        rows = settings.train_batch_size
        self._batch = Transitions(
            np.zeros((2, rows, description.input_width), np.float32),
            np.zeros((2, rows, description.mask_width), np.float32),
            np.zeros((rows, description.actions.width), np.float32),
            np.zeros((4, rows), np.float32),
        )

    def _rates_at(self, steps: int) -> Sequence[float]:
        """Of each optimiser. The last is a critic's."""
        raise NotImplementedError

    @property
    def reads_rewards(self) -> bool:
        return True

    def use_data(self, steps: Steps) -> None:
        super().use_data(steps)
        assert self.log and self.division
        self._rows = self.log.rows_to_learn(self.division, needs_outcome=True)
        self._has_durations = any((steps.facts[rows, DURATION] != 1).any() for rows in self._chunks())
        first_durations = steps.facts[self._rows[:CHUNK_ROWS], DURATION]
        if self._has_durations and (problem := horizon_problem(self.settings.gamma, first_durations)):
            notify(problem, topic="horizon")
        mean_reward, fading = self._means()
        if not self.learner.get_variable(VALUE_UNIT)[0]:  # else its weights were trained on the scales that it has
            self._measure_scales(mean_reward, fading)
        # What the penalty takes from one value is passed on to those before it, over 1 / fading steps.
        self._penalty_strength[0] = WEIGHT_PENALTY * self.settings.weight_penalty * fading / math.sqrt(len(self._rows))
        self._chances = self._running_chances()

    def _chunks(self) -> Iterator[Ints]:
        for start in range(0, len(self._rows), CHUNK_ROWS):
            yield self._rows[start : start + CHUNK_ROWS]

    def _outcomes(self, rows: Ints, centre: float) -> tuple[Doubles, Doubles]:
        """The rewards for values that are counted from `centre`, and the discounts, which are 0 at an episode's end."""
        assert self.data
        facts = self.data.facts[rows]
        discounts = discounts_of(self.settings.gamma, facts[:, DURATION] if self._has_durations else None, len(rows))
        discounts = np.where(facts[:, TERMINATES], 0, discounts)
        return self.settings.clipped(facts[:, OWN_REWARD]) - (1 - discounts) * centre, discounts

    def _means(self) -> tuple[float, float]:
        """The mean reward, and the mean share of the next value that a step's discount takes."""
        rewards_sum = fading_sum = 0.0
        for rows in self._chunks():
            rewards, discounts = self._outcomes(rows, 0.0)
            rewards_sum += math.fsum(rewards.tolist())
            fading_sum += math.fsum((1 - discounts).tolist())
        if not fading_sum:
            raise ConfigError(
                f"No episode of the log terminates, and with gamma={self.settings.gamma:g} no step is discounted, so "
                "values would grow without end. Set gamma below 1, or mark the steps that end an episode for good."
            )
        return rewards_sum / len(self._rows), fading_sum / len(self._rows)

    def _measure_scales(self, mean_reward: float, fading: float) -> None:
        """The centre is the one value that best stands for all states, and the unit is the TD error that it leaves."""
        centre = mean_reward / fading
        squares = sum(math.fsum(np.square(self._outcomes(rows, centre)[0]).tolist()) for rows in self._chunks())
        unit = math.sqrt(squares / len(self._rows))
        if unit <= REWARD_ROUNDING * abs(mean_reward):
            unit = abs(mean_reward) or 1.0
        self.learner.set_variable(VALUE_CENTRE, np.array([centre], np.float32))
        self.learner.set_variable(VALUE_UNIT, np.array([unit], np.float32))

    def _scale(self, name: str) -> float:
        return float(self.learner.get_variable(name)[0])

    def _running_chances(self) -> Doubles:
        assert self.data
        centre, unit = self._scale(VALUE_CENTRE), self._scale(VALUE_UNIT)
        sums, last = self.data.scratch((len(self._rows) + 1,), np.float64), 0
        for rows in self._chunks():
            chances = np.maximum(np.abs(self._outcomes(rows, centre)[0]) / unit, 1)
            sums[last + 1 : last + 1 + len(rows)] = sums[last] + np.cumsum(chances)
            last += len(rows)
        return sums

    def _draw(self) -> Transitions:
        from covey.rl.kernels import log_batches

        assert self.data
        description, batch, sums = self.description, self._batch, self._chances
        places = np.searchsorted(sums[:-1], sums[-1] * np.sort(self._rng.random(len(batch.actions))), "right") - 1
        rows = self._rows[places]
        filtered = self.filter_moments if description.filters_observations else NO_FILTER
        log_batches.gather(
            self.data.words.view(np.float32),
            self.data.facts,
            rows,
            np.ascontiguousarray(filtered[MEAN]),
            moments.divisor(filtered),
            description.observation_clip,
            description.mask.start,
            batch.observations,
            batch.masks,
            batch.actions,
        )
        batch.facts[REWARD], batch.facts[DISCOUNT] = self._outcomes(rows, self._scale(VALUE_CENTRE))
        batch.facts[WEIGHT] = sums[-1] / len(self._rows) / (sums[places + 1] - sums[places])
        return batch

    def learn(self, fragments: Sequence[Fragment], env_steps: int, new_steps: int) -> None:
        rates = self._rates_at(env_steps)
        self._rate = rates[-1]
        self.learner.set_rates(*rates)
        try:
            self.learner.update(self._draw(), self._rng)
        except DivergenceError as error:
            raise DivergenceError(f"{error}. Lower lr (now {max(rates):g}), or set grad_clip.") from None
        self.learner.update_target(self.settings.tau)
        self.steps_trained += self.settings.train_batch_size

    def statistics(self) -> dict[str, float]:
        return self.learner.statistics() | {"cur_lr": self._rate}

    def save(self, folder: Path) -> State:
        return super().save(folder) | {"rng": self._rng.bit_generator.state}

    def load(self, state: State, folder: Path) -> None:
        super().load(state, folder)
        self._rng.bit_generator.state = state["rng"]


def copied(donor: State, own: State, is_alike: bool) -> State:
    return donor | {"rng": own["rng"]}
