"""Running means and variances, as arrays of three rows: the count, the mean and the summed squared deviation."""

import numpy as np

from covey.common.arrays import Doubles
from covey.rl.kernels.layout import COUNT, MEAN, SQUARES

SETTLED_COUNT = 1e15


def empty(columns: int) -> Doubles:
    return np.zeros((3, columns))


def of(values: Doubles) -> Doubles:
    """Of the rows of `values`."""
    mean = values.mean(axis=0)
    return np.array([np.full_like(mean, len(values)), mean, ((values - mean) ** 2).sum(axis=0)])


def merged(first: Doubles, second: Doubles) -> Doubles:
    count = first[COUNT] + second[COUNT]
    gap, share = second[MEAN] - first[MEAN], second[COUNT] / np.maximum(count, 1)
    squares = first[SQUARES] + second[SQUARES] + gap * gap * first[COUNT] * share
    return np.array([count, first[MEAN] + gap * share, squares])


def settled(moments: Doubles) -> Doubles:
    """As if of so many values that later ones move nothing. A column that has never varied stays open."""
    count, mean, squares = moments
    weight = np.where(squares > 0, SETTLED_COUNT / np.maximum(count - 1, 1), 1)
    return np.array([(count - 1) * weight + 1, mean, squares * weight])


def divisor(moments: Doubles) -> Doubles:
    """The standard deviation as RLlib's MeanStdFilter has it, or 1 while nothing has been seen."""
    count, mean, squares = moments
    variance = np.where(count > 1, squares / np.maximum(count - 1, 1), np.where(count > 0, mean * mean, 1.0))
    return np.sqrt(variance) + 1e-8
