"""Running means and variances, as arrays of three rows: the count, the mean and the summed squared deviation."""

from collections.abc import Sequence

import numpy as np

from covey.common.arrays import Array, Doubles
from covey.envs.observations import Table
from covey.rl.kernels.layout import COUNT, MEAN, SQUARES

SETTLED_COUNT = 1e15
GUESS_COUNT = 100  # the weight of a guess at a spread. A new value lies at most its square root from the mean
ROUNDING = float(np.finfo(np.float32).eps)  # of an observation, relative to its size
DIVISOR_MARGIN = 1e-8
LEAST_SPREAD = 1e-12  # below it, a column is taken for zeros with rounding errors


def empty(columns: int) -> Doubles:
    return np.zeros((3, columns))


def of(values: Doubles) -> Doubles:
    """Of the rows of `values`."""
    mean = values.mean(axis=0)
    return np.array([np.full_like(mean, len(values)), mean, ((values - mean) ** 2).sum(axis=0)])


def of_observations(rows: Doubles, tables: Sequence[Table]) -> Doubles:
    """The items of a list share their statistics, without any padding. The masks after the lists are not counted."""
    if not tables:
        return of(rows)
    found, others = empty(rows.shape[1]), slice(tables[0].start)
    found[:, others] = of(rows[:, others])
    for table in tables:
        if len(items := table.of(rows)[rows[:, table.presence] != 0]):
            found[:, table.columns] = np.tile(of(items), table.rows)
    return found


def merged(first: Doubles, second: Doubles) -> Doubles:
    count = first[COUNT] + second[COUNT]
    gap, share = second[MEAN] - first[MEAN], second[COUNT] / np.maximum(count, 1)
    squares = first[SQUARES] + second[SQUARES] + gap * gap * first[COUNT] * share
    return np.array([count, first[MEAN] + gap * share, squares])


def without_rounding(moments: Doubles) -> Doubles:
    """The same moments, except that a column that varies only by rounding errors counts as constant."""
    count, mean, squares = moments
    spread = np.sqrt(squares / np.maximum(count - 1, 1))
    is_constant = spread <= ROUNDING * np.abs(mean) + LEAST_SPREAD
    return np.array([count, mean, np.where(is_constant, 0.0, squares)])


def constant_columns(moments: Doubles) -> Array:
    """For each column, whether it has been seen, and always with the same value."""
    return np.logical_and(moments[COUNT] > 0, moments[SQUARES] == 0)  # type: ignore[no-any-return]


def settled(moments: Doubles) -> Doubles:
    """The same means and spreads, as if of so many values that later ones move nothing. Constant columns stay open."""
    count, mean, squares = moments
    weight = np.where(squares > 0, SETTLED_COUNT / np.maximum(count - 1, 1), 1)
    return np.array([(count - 1) * weight + 1, mean, squares * weight])


def with_fixed_columns(moments: Doubles, columns: slice) -> Doubles:
    """Those columns get a mean of 0 and a spread of 1, which later values do not move."""
    fixed = moments.copy()
    fixed[:, columns] = [[SETTLED_COUNT], [0.0], [SETTLED_COUNT]]
    return fixed


def with_guessed_spreads(moments: Doubles) -> Doubles:
    """Each constant column gets a wide spread of little weight, so that it fades in slowly if it comes to vary."""
    count, mean, squares = moments
    is_constant = constant_columns(moments)
    guessed_squares = (GUESS_COUNT - 1) * np.maximum(np.abs(mean), 1.0) ** 2
    return np.array([np.where(is_constant, GUESS_COUNT, count), mean, np.where(is_constant, guessed_squares, squares)])


def divisor(moments: Doubles) -> Doubles:
    """The standard deviation plus 1e-8, as in RLlib's MeanStdFilter, or 1 while nothing has been seen.

    It is infinite for a column that has never varied, which then reads 0: no network has learned what a change means.
    """
    count, _, squares = moments
    deviation = np.where(squares > 0, np.sqrt(squares / np.maximum(count - 1, 1)), np.inf)
    return np.where(count > 0, deviation, 1.0) + DIVISOR_MARGIN
