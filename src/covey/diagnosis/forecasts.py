"""Forecasts of what follows a step, with and without its history. Each is made for rows that it was not fitted to."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from covey.common.arrays import Array, Doubles, Ints

FOLDS = 4
MOST_LINEAR, MOST_PRODUCTS, MOST_KINKS = 128, 180, 200  # features of each kind
ROWS_PER_FEATURE = 8
PENALTIES = ((1e-9, 1e-6), (1e-7, 1e-3), (1e-5, 0.1), (0.03, 10.0))  # for each row, on linear and on other weights
PRIOR_ROWS = 2.0  # a table's cell shrinks towards 0, as if it had this many more rows there
MOST_CELLS = 20_000


class Code(NamedTuple):
    """A category for each row."""

    values: Ints
    size: int

    def joined(self, other: "Code") -> "Code":
        return Code(self.values * other.size + other.values, self.size * other.size)

    def compact(self) -> "Code":
        """Without the categories that no row has."""
        is_used = np.bincount(self.values, minlength=self.size) > 0
        return Code((np.cumsum(is_used) - 1)[self.values], int(is_used.sum()))


def binned(values: Array, most: int) -> Code:
    """A category for each distinct value, or for each of `most` quantiles if there are more."""
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) <= most:
        return Code(codes, len(distinct))
    edges = np.unique(np.quantile(values, np.arange(1, most) / most))
    # A value that many rows have, such as 0, gets a category of its own.
    return Code(np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right"), 2 * most).compact()


def features_of(inputs: Doubles) -> tuple[Doubles, int]:
    """A constant and the inputs, then their products and random kinks. Also how many of the features are linear."""
    rng = np.random.default_rng(0)
    rows, width = inputs.shape
    linear = inputs[:, np.argsort(-inputs.var(axis=0).round(6), kind="stable")[:MOST_LINEAR]]
    room = rows // ROWS_PER_FEATURE

    left, right = np.triu_indices(linear.shape[1])
    pairs = rng.permutation(len(left))[: min(MOST_PRODUCTS, room // 2)]
    products = linear[:, left[pairs]] * linear[:, right[pairs]]

    kinks = min(MOST_KINKS, room - len(pairs))
    # Some look at one or two inputs, as a threshold does, and others at many.
    looks_at = rng.random((width, kinks)).argsort(axis=0) < rng.choice([1, 2, 3, 5, 8, width], kinks)
    directions = rng.normal(size=(width, kinks)) * looks_at
    heights = inputs @ (directions / np.linalg.norm(directions, axis=0).clip(1e-9))
    heights -= heights[rng.integers(rows, size=kinks), np.arange(kinks)]
    return np.hstack([np.ones((rows, 1)), linear, products, np.maximum(heights, 0)]), 1 + linear.shape[1]


def interactions(first: Doubles, second: Doubles) -> Doubles:
    """Features that forecast nothing if the columns of `first` are independent of all else, and have a mean of 0."""
    own = np.hstack([first, np.abs(first), np.maximum(np.abs(first) - 1.5, 0), np.maximum(-first - 1, 0)])
    left, right = np.indices((first.shape[1], second.shape[1])).reshape(2, -1)
    pairs = np.random.default_rng(0).permutation(len(left))[: min(MOST_PRODUCTS, len(first) // 100)]
    return np.hstack([own - own.mean(axis=0), first[:, left[pairs]] * second[:, right[pairs]]])


class Ridge:
    """Ridge regressions, one for each fold, which are fitted to all the other folds. Rows are sorted by fold."""

    def __init__(self, features: Doubles, folds: Ints) -> None:
        edges = np.searchsorted(folds, np.arange(FOLDS + 1))
        self._features, self._parts = features, [slice(*pair) for pair in itertools.pairwise(edges)]
        self._grams = [features[part].T @ features[part] for part in self._parts]

    def errors(self, targets: Doubles, penalties: list[Doubles]) -> Iterator[Doubles]:
        """For each vector of penalties. One that is shorter than a row of features leaves the rest of those out."""
        moments = [self._features[part].T @ targets[part] for part in self._parts]
        whole_gram, whole_moment = np.sum(self._grams, axis=0), np.sum(moments, axis=0)
        for penalty in penalties:
            used, errors = len(penalty), targets.copy()
            for part, gram, moment in zip(self._parts, self._grams, moments, strict=True):
                system = (whole_gram - gram)[:used, :used] + np.diag(len(targets) * penalty)
                errors[part] -= self._features[part, :used] @ np.linalg.solve(system, (whole_moment - moment)[:used])
            yield errors


def errors_without_memory(inputs: Doubles, targets: Doubles, folds: Ints) -> Doubles:
    """Each target gets the penalty that suits it best."""
    features, linear = features_of(inputs)
    penalties = [np.where(np.arange(features.shape[1]) < linear, *pair) for pair in PENALTIES]
    best = targets.copy()
    for errors in Ridge(features, folds).errors(targets, penalties):
        errors = targets - (targets - errors).clip(targets.min(axis=0), targets.max(axis=0))  # no wild extrapolation
        is_better = np.square(errors).sum(axis=0) < np.square(best).sum(axis=0)
        best[:, is_better] = errors[:, is_better]
    return best


def errors_after_table(
    errors: Doubles, contexts: list[Code], candidates: list[Code], folds: Ints
) -> tuple[Doubles, list[int]]:
    """Take off the mean error of each cell of a table, whose axes are one context and up to two of the candidates.

    One half of the rows chooses and fills the table for the other. Also returns the indices of the chosen candidates.
    """
    left, chosen = errors.copy(), []
    middle = int(np.searchsorted(folds, FOLDS // 2))
    halves = slice(0, middle), slice(middle, None)
    for fitted, held_out in (halves, halves[::-1]):
        axes, remaining = contexts, errors.copy()
        for _ in range(2):
            best = _best_table(remaining, fitted, axes, candidates)
            if best is None:
                break
            cells, index = best
            sums = np.bincount(cells.values[fitted], remaining[fitted], cells.size)
            counts = np.bincount(cells.values[fitted], minlength=cells.size)
            remaining -= (sums / (counts + PRIOR_ROWS))[cells.values]
            axes = [cells.compact()]
            chosen.append(index)
        left[held_out] = remaining[held_out]
    return left, chosen


def _best_table(errors: Doubles, rows: slice, contexts: list[Code], candidates: list[Code]) -> tuple[Code, int] | None:
    """None if no table promises to remove a hundredth of the error."""
    errors = errors[rows]
    squares = np.square(errors)
    best, best_score = None, 0.01 * squares.sum()
    for context in contexts:
        for index, candidate in enumerate(candidates):
            if context.size * candidate.size > MOST_CELLS:
                continue
            cells = context.values[rows] * candidate.size + candidate.values[rows]
            sums, own, counts = np.bincount(cells, errors), np.bincount(cells, squares), np.bincount(cells)
            # What the table would remove if each row were forecast from the other rows of its cell.
            share = 1 / (counts - 1 + PRIOR_ROWS)
            score = np.sum(2 * share * (sums**2 - own) - share**2 * ((counts - 2) * sums**2 + own))
            if score > best_score:
                best, best_score = (context, candidate, index), score
    if best is None:
        return None
    return best[0].joined(best[1]), best[2]
