"""What keeps a policy from settling where every episode has the worst figure, as when all of them have some event.

No single action changes the cost there, so no multiplier can lead the policy out again. The share of episodes that
escape the worst figure is therefore watched by its logarithm, in which a fall from 4% to 1% is as large as one from 80%
to 20%. Where few episodes tie for the worst figure, as with most sums, that share stays near 1 and nothing happens.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

RECENT_TURNS, LEAST_EPISODES = 2.0, 30  # that the running share covers
MEMORY_TURNS = 50.0  # over which its best value fades
RARE_SHARE = 0.005  # of episodes. Escapes that are rarer count for little, since one may have been luck
GROWTH = 2.0  # how many times its best share so far is asked of the policy, at most


@dataclasses.dataclass
class Barrier:
    """It is told of excesses, which are how far episodes lie beyond the limit."""

    episodes: int = 0
    lowest: float = 0.0
    highest: float = 0.0
    escaping: float = 0.0  # the running share of episodes below the highest excess
    most_escaping: float = 0.0  # the highest that this share has been, which slowly fades
    height: float = 0.0  # the logarithm of how many times too few episodes escape
    loss: float = 0.0  # how much of `most_escaping` has been lost and is needed, from 0 to 1

    def note_training(self, excesses: Sequence[float], turns: float, shift: float | None) -> None:
        """The mean excess is to be `-shift` or less. That is None while the policy does not learn."""
        if not self.episodes:
            self.lowest = self.highest = excesses[0]
        elif max(excesses) > self.highest:  # so all earlier episodes have escaped
            self.escaping = 1.0
        self.episodes += len(excesses)
        self.lowest, self.highest = min(self.lowest, *excesses), max(self.highest, *excesses)
        step = min(-math.expm1(-turns / RECENT_TURNS), len(excesses) / LEAST_EPISODES)
        step = max(step, len(excesses) / self.episodes)
        self.escaping += step * (float(np.mean(np.less(excesses, self.highest))) - self.escaping)
        if self.episodes < LEAST_EPISODES:
            return
        self.most_escaping = max(self.most_escaping * math.exp(-turns / MEMORY_TURNS), self.escaping)
        if shift is None or self.lowest == self.highest:
            return
        # With fewer escapes than this, the aim would be missed even if each of them had the lowest excess.
        needed = min(max((self.highest + shift) / (self.highest - self.lowest), 0.0), 1.0)
        self.height = math.log(self._times_too_few(min(needed, GROWTH * self.most_escaping)))
        self.loss = 1 - 1 / self._times_too_few(min(needed, self.most_escaping))

    def _times_too_few(self, wanted: float) -> float:
        return max((wanted + RARE_SHARE) / (self.escaping + RARE_SHARE), 1.0)
