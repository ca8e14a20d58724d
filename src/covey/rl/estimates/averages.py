"""What an action leads to, as a weighted average of what logged steps led to.

No weight is negative, so fitted Q evaluation cannot diverge (Gordon 1995), and each step's part in a value is known.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from covey.common.arrays import Array, Doubles, Ints
from covey.rl.estimates.sample import Actions, Sample

UNKNOWN = -1


class Weights(NamedTuple):
    """For each step of the sample, if it had some action: the weights of the logged steps that stand for it."""

    factors: tuple[Any, ...]  # sparse matrices, whose product is (steps, logged steps)
    is_known: Array  # whether any does
    squared_distances: Doubles  # their mean, from the step to those. The observations' variance is the unit
    offsets: Doubles  # from the step to their centre, with a column for each feature

    def average(self, targets: Doubles) -> Doubles:
        for factor in reversed(self.factors):
            targets = factor @ targets
        return targets

    def spread(self, shares: Doubles) -> Doubles:
        """Each logged step's weight in the sum of `shares` times the averages."""
        for factor in self.factors:
            shares = factor.T @ shares
        return shares


class Averager(Protocol):
    fitted: Array  # which logged steps it averages
    sizes: Doubles  # for each logged step, about how many share an average with it
    moves: Doubles  # how far each logged step is from the next of its episode

    def weights(self, actions: Actions) -> Weights: ...

    def residuals(self, targets: Doubles) -> Doubles:
        """Each fitted step's target, less the average of the others that stand for it. It is 0 where there is none."""


def positions(known: Ints, wanted: Ints) -> Ints:
    """Where each wanted number is among the sorted known ones, or UNKNOWN."""
    found = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    return np.where(known[found] == wanted, found, UNKNOWN)


def joint_choices(actions: Actions, logged: Actions) -> Ints:
    """One number for all discrete parts of each action. It is UNKNOWN for a combination that was never logged."""
    joint, known = np.zeros(len(logged.choices), np.int64), np.zeros(len(logged.choices), np.int64)
    for ours, theirs in zip(actions.choices.T, logged.choices.T, strict=True):
        size = max(ours.max(), theirs.max()) + 1
        combinations, known = np.unique(known * size + theirs, return_inverse=True)
        joint = positions(combinations, np.where(joint == UNKNOWN, UNKNOWN, joint * size + ours))
    return joint


class Table:
    """The mean of the `fitted` steps that have the same observation and the same action."""

    def __init__(self, sample: Sample, fitted: Array) -> None:
        from scipy.sparse import csr_array

        self._sample, self.fitted, rows = sample, fitted, np.flatnonzero(fitted)
        paired = self._paired(sample.actions)[rows]
        self._pairs, cells, sizes = np.unique(paired, return_inverse=True, return_counts=True)
        self._means = csr_array((1 / sizes[cells], (cells, rows)), shape=(len(sizes), len(sample)))
        self.sizes, self.moves = np.ones(len(sample)), np.ones(len(sample))
        self.sizes[rows] = sizes[cells]
        self._own = self.weights(sample.actions)

    def _paired(self, actions: Actions) -> Ints:
        joint = joint_choices(actions, self._sample.actions)
        return np.where(joint == UNKNOWN, UNKNOWN, joint * len(self._sample) + self._sample.states)

    def weights(self, actions: Actions) -> Weights:
        from scipy.sparse import csr_array

        cells = positions(self._pairs, self._paired(actions))
        rows = np.flatnonzero(cells != UNKNOWN)
        picks = csr_array((np.ones(len(rows)), (rows, cells[rows])), shape=(len(cells), len(self._pairs)))
        return Weights((picks, self._means), cells != UNKNOWN, np.zeros(len(cells)), np.zeros((len(cells), 1)))

    def residuals(self, targets: Doubles) -> Doubles:
        inflation = np.where(self.sizes > 1, self.sizes / (self.sizes - 1).clip(min=1), 0)
        return (targets - self._own.average(targets)) * inflation
