"""A teacher's episodes cut into stretches, for fitting a network with memory."""

import numpy as np

from covey.common.arrays import Array, Ints
from covey.rl.data.steps import NONE, Steps
from covey.rl.kernels.layout import PREVIOUS_ROW


class Stretches:
    """Each step lies in exactly one stretch of up to `length` steps. `starts` has their first rows, in order."""

    def __init__(self, steps: Steps, length: int) -> None:
        self.length, self._previous = length, steps.facts[:, PREVIOUS_ROW].astype(np.int64)
        self._following = np.full(steps.count, NONE)
        has_previous = self._previous != NONE
        self._following[self._previous[has_previous]] = np.flatnonzero(has_previous)
        rows, starts = np.flatnonzero(~has_previous), []
        while len(rows):
            starts.append(rows)
            for _ in range(length):
                rows = self._following[rows]
                rows = rows[rows != NONE]
        self.starts: Ints = np.sort(np.concatenate(starts))

    def windows(self, starts: Ints) -> tuple[Ints, Array, Array]:
        """Those stretches, each after a burn-in of `length` steps: all first steps, then all second ones.

        Returns the rows, which of them begin an episode, and which lie in the stretches. Where an episode is too
        short, its first or last row is repeated.
        """
        rows, is_inside = [starts], [np.ones(len(starts), bool)]
        for _ in range(self.length - 1):
            following = self._following[rows[-1]]
            rows.append(np.where(following == NONE, rows[-1], following))
            is_inside.append(following != NONE)
        for _ in range(self.length):
            previous = self._previous[rows[0]]
            rows.insert(0, np.where(previous == NONE, rows[0], previous))
            is_inside.insert(0, np.zeros(len(starts), bool))
        all_rows = np.concatenate(rows)
        return all_rows, self._previous[all_rows] == NONE, np.concatenate(is_inside)
