"""A Lagrange multiplier under PID control (Stooke et al. 2020), with gains that suit a cost of any size.

Nothing here has a unit. The controller's error is a share of how widely the errors of recent episodes have ranged, and
the weight that it sets is for a cost and a reward that have each been divided by their own scale.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from covey.common.measures import margin_of
from covey.rl.limits.barrier import Barrier

PROPORTIONAL, INTEGRAL, DERIVATIVE = 0.5, 0.05, 0.5
MOST_HEIGHT = 0.2  # of the barrier, that the integral counts as an error. More makes a quick learner swing
LARGEST_WEIGHT = 100.0  # the reward then hardly counts
LARGEST_ERROR = 1.5  # that counts outside the integral, so that one rare episode does not jolt the policy
# Time is counted in turns, each of which is about as long as the policy takes to respond.
ESTIMATE_TURNS, TREND_TURNS, SPREAD_TURNS = 2.0, 6.0, 30.0  # that each running mean covers
LEAST_SPREAD = 0.1  # as a share of the whole run's. Else the controller would swing fully over the slightest error
OFFSET_SHARE = 0.5  # of the way that the offset moves at each evaluation


@dataclasses.dataclass
class Multiplier:
    """It is told of excesses, which are how far episodes lie beyond the limit."""

    episodes: int = 0
    excess: float = 0.0  # the running mean of training's episodes
    first_excess: float = 0.0  # that mean when the policy began to learn
    slow_excess: float = 0.0  # the same over a longer time
    offset: float = 0.0  # what the deployed policy has more than the one that explores
    margin: float = 0.0  # that evaluation needs, to tell that the limit is met
    recent_spread: float = 0.0  # the mean size of the episodes' errors
    overall_spread: float = 0.0
    integral: float = 0.0
    weight: float = 0.0
    barrier: Barrier = dataclasses.field(default_factory=Barrier)

    def note_training(self, excesses: Sequence[float], turns: float, strictness: float | None) -> None:
        """Of episodes that have taken so many turns.

        As `strictness` rises from 0 to 1, the aim moves from where the policy began to the limit. Enforced at once, a
        limit would teach the policy to do nothing, before it has found what is worth a cost. It is None while the
        policy does not learn.
        """
        is_first = not self.episodes
        self.episodes += len(excesses)
        mean, share = float(np.mean(excesses)), len(excesses) / self.episodes

        def blended(old: float, new: float, window: float) -> float:
            return old + max(share, -math.expm1(-turns / window)) * (new - old)

        self.excess = blended(self.excess, mean, ESTIMATE_TURNS)
        self.slow_excess = blended(self.slow_excess, mean, TREND_TURNS)
        # A root mean square would make the error of a rare cost look small, however far that is from a limit of 0.
        size = float(np.mean(np.abs(np.add(excesses, self.offset + self.margin))))
        self.recent_spread = blended(self.recent_spread, size, SPREAD_TURNS)
        self.overall_spread = blended(self.overall_spread, size, math.inf)
        spread = max(self.recent_spread, LEAST_SPREAD * self.overall_spread)
        if is_first or strictness is None:
            self.first_excess = self.excess
        shift = None
        if strictness is not None:
            shift = self.offset + self.margin - (1 - strictness) * max(self.first_excess, 0.0)
        self.barrier.note_training(excesses, turns, shift)
        if spread and shift is not None:
            self._move(mean, shift, spread, turns)

    def _move(self, mean: float, shift: float, spread: float, turns: float) -> None:
        """The controller sets the logarithm of 1 plus the weight, so a large weight changes by a share of itself."""
        highest = math.log1p(LARGEST_WEIGHT)
        # The barrier vanishes at the aim, so the integral has to take over its part before the policy can get there.
        change = INTEGRAL * turns * ((mean + shift) / spread + min(self.barrier.height, MOST_HEIGHT))
        self.integral = min(max(self.integral + change, 0.0), highest)
        error, rise = (self.excess + shift) / spread, max(self.excess - self.slow_excess, 0.0) / spread
        output = self.integral + PROPORTIONAL * min(max(error, -LARGEST_ERROR), LARGEST_ERROR)
        if output > 0:  # a cost that rises far from its limit needs no brake
            output += DERIVATIVE * min(rise, LARGEST_ERROR)
        self.weight = math.expm1(min(max(output, 0.0) + self.barrier.height, highest))

    def note_evaluation(self, excesses: Sequence[float]) -> None:
        """Of the policy as it will be deployed."""
        if self.episodes:
            self.offset += OFFSET_SHARE * (float(np.mean(excesses)) - self.excess - self.offset)
            self.margin += OFFSET_SHARE * (margin_of(excesses) - self.margin)
