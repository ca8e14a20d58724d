"""The limits that one policy trains under, with a multiplier for each."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from covey.common.arrays import Array, Doubles
from covey.common.errors import ConfigError
from covey.common.wording import listed
from covey.envs.batch.protocol import CONTINUES, EpisodeSummary
from covey.rl.data.fragment import Fragment
from covey.rl.limits.barrier import Barrier
from covey.rl.limits.limit import Limit
from covey.rl.limits.multiplier import Multiplier
from covey.rl.settings import Settings
from covey.store.state import State

RAMP_TURNS = 25  # at least
LENGTH_EPISODES = 100  # that the running mean of their lengths covers


class Steering:
    def __init__(self, settings: Settings) -> None:
        self.limits = settings.steering_limits
        self.multipliers = [Multiplier() for _ in self.limits]
        self._envs, self._ramp_steps = settings.envs, settings.constraint_ramp_steps
        # A short run takes shorter turns, or it would end before its multipliers had risen.
        self._turn_steps = max(settings.batch_steps, min(settings.response_steps, self._ramp_steps / RAMP_TURNS))
        self._strictness: float | None = None
        self._mean_length = 0.0
        self._first_costs: Doubles | None = None

    def costs_of(self, fragment: Fragment) -> Doubles:
        """Its rows' costs, with a column for each limit.

        The first value of a level or a running total is a jump that may dwarf all later changes. Taking a constant
        from the first cost of every episode removes most of it, and favours no action.
        """
        if fragment.costs is None:  # none of its agents has completed a step
            return np.zeros((len(fragment.rewards), len(self.limits)))
        costs, firsts = fragment.costs.copy(), _first_rows(fragment)
        if firsts.any():
            if self._first_costs is None:
                self._first_costs = np.where(list(map(_begins_with_jump, self.limits)), costs[firsts][0], 0.0)
            costs[firsts] -= self._first_costs
        return costs

    @property
    def weights(self) -> Doubles:
        return np.array([multiplier.weight for multiplier in self.multipliers])

    @property
    def shares(self) -> tuple[float, Doubles]:
        """Of the reward and of each cost in what the policy seeks, whose size then stays about the same."""
        weights = self.weights
        size = math.sqrt(1 + np.square(weights).sum())
        return 1 / size, weights / size

    @property
    def saturations(self) -> list[float]:
        """For each limit, from 0 to 1: how far the policy has slid to where no action changes the cost."""
        return [multiplier.barrier.loss for multiplier in self.multipliers]

    def note_training(self, episodes: list[EpisodeSummary], steps_learning: int | None) -> None:
        """`steps_learning` are those since the policy began to learn, or None if it has not."""
        lengths = [episode.length for episode in episodes if not episode.crashed]
        if not lengths:
            return
        share = min(len(lengths) / LENGTH_EPISODES, 1.0) if self._mean_length else 1.0
        self._mean_length += share * (sum(lengths) / len(lengths) - self._mean_length)
        # Each episode counts alike, whatever its own length. Long ones tell late of what the policy has learned.
        turn_steps = max(self._turn_steps, self._envs * self._mean_length / 2)
        if steps_learning is not None:  # a run that is taken further does not loosen its limits again
            self._strictness = max(self._strictness or 0.0, min(steps_learning / self._ramp_steps, 1.0))
        for limit, multiplier in zip(self.limits, self.multipliers, strict=True):
            if excesses := limit.excesses(episodes):
                multiplier.note_training(excesses, len(excesses) * self._mean_length / turn_steps, self._strictness)

    def note_evaluation(self, episodes: list[EpisodeSummary]) -> None:
        for limit, multiplier in zip(self.limits, self.multipliers, strict=True):
            excesses = limit.excesses(episodes)
            if excesses and all(map(math.isfinite, excesses)):
                multiplier.note_evaluation(excesses)

    def statistics(self, prices: Sequence[float], errors: Sequence[float]) -> dict[str, float]:
        """For each limit, `prices` has the reward that a unit of cost stands for at a weight of 1.

        `errors` are those of the cost critics.
        """
        found: dict[str, float] = {}
        for limit, own, price, error in zip(self.limits, self.multipliers, prices, errors, strict=True):
            estimate = limit.bound + limit.sign * (own.excess + own.offset)
            found |= {
                f"multiplier({limit})": own.weight * price,
                f"estimate({limit})": estimate if own.episodes else math.nan,
                f"training_target({limit})": limit.bound - limit.sign * (own.offset + own.margin),
                f"critic_error({limit})": error,
            }
        return found

    def save(self) -> State:
        return {
            "limits": list(map(str, self.limits)),
            "multipliers": [dataclasses.asdict(multiplier) for multiplier in self.multipliers],
            "strictness": self._strictness,
            "mean_length": self._mean_length,
            "first_costs": self._first_costs,
        }

    def load(self, state: State) -> None:
        if state["limits"] != list(map(str, self.limits)):
            raise ConfigError(
                f"The checkpoint was trained under {listed(state['limits'])}, and its critics and multipliers are for "
                "that. To train under other constraints, start a new run with warm_start=<the checkpoint>."
            )
        self.multipliers = [
            Multiplier(**stored | {"barrier": Barrier(**stored.get("barrier", {}))}) for stored in state["multipliers"]
        ]
        self._strictness, self._mean_length = state["strictness"], state["mean_length"]
        self._first_costs = state["first_costs"]


def _begins_with_jump(limit: Limit) -> bool:
    return limit.measure is not None and limit.measure.reduction in ("last", "max", "min")


def _first_rows(fragment: Fragment) -> Array:
    """For each row, whether an episode begins with it."""
    lengths, steps_before = fragment.spans[:, 0], fragment.spans[:, 1]
    firsts: Array = np.roll(fragment.endings != CONTINUES, 1)
    has_rows = lengths > 0
    firsts[(np.cumsum(lengths) - lengths)[has_rows]] = steps_before[has_rows] == 0
    return firsts
