"""Weights for each logged step: how much likelier the policy was than the log to take all actions up to it.

They are per decision and self-normalised (Precup et al. 2000; Thomas and Brunskill 2016).
"""

from collections.abc import Iterator

import numpy as np

from covey.common.arrays import Array, Doubles, Ints
from covey.rl.estimates.sample import Actions, Sample

SURPRISE = 4  # standard errors
TOLERANCE = 0.1


class Importance:
    """For a greedy policy. At a step where its action is not known, it is taken to act as the log did."""

    def __init__(self, sample: Sample, actions: Actions, is_known: Array) -> None:
        self._sample = sample
        agrees = (actions.choices == sample.actions.choices).all(axis=1)
        self._ratios = np.where(is_known, agrees / sample.probabilities, 1.0)

    @property
    def mean_ratio(self) -> float:
        return float(self._ratios.mean())

    @property
    def fits_the_log(self) -> bool:
        """If actions were really chosen with the logged probabilities, a step's ratio is 1 on average."""
        error = self._ratios.std() / np.sqrt(len(self._ratios))
        return bool(abs(self.mean_ratio - 1) <= max(TOLERANCE, SURPRISE * error))

    def _by_time(self) -> Iterator[tuple[Ints, Doubles]]:
        """The steps at each time, and the weights of all episodes then. One that has ended keeps its weight."""
        sample = self._sample
        weights = np.ones(sample.episode_count)
        for rows in sample.rows_by_time:
            weights[sample.episodes[rows]] *= self._ratios[rows]
            weights /= weights.sum() or 1
            yield rows, weights

    @property
    def effective_episodes(self) -> float:
        """How many episodes of equal weight these are worth, at the time when that is fewest."""
        return min(1 / float(weights @ weights) if weights.any() else 0.0 for _, weights in self._by_time())

    def weighted_sum(self, values: Doubles) -> tuple[float, Doubles]:
        """The mean of an episode's sum of `values` under the policy, and each episode's influence on it."""
        total, influence = 0.0, np.zeros(self._sample.episode_count)
        for rows, weights in self._by_time():
            now = np.zeros(len(weights))
            now[self._sample.episodes[rows]] = values[rows]
            mean = float(weights @ now)
            total += mean
            influence += weights * (now - mean) / (1 - weights.clip(max=0.5))
        return total, influence
