"""Ways to draw fresh weights of the shape (units, inputs, ...). None uses LAPACK, whose bits depend on its threads."""

import math

import numpy as np

from covey.array.core import Initializer, Shape
from covey.common.arrays import Doubles


def constant(value: float) -> Initializer:
    return lambda shape, rng: np.full(shape, value)


def uniform(limit: float) -> Initializer:
    return lambda shape, rng: rng.uniform(-limit, limit, shape)


def normal(deviation: float = 1.0) -> Initializer:
    return lambda shape, rng: deviation * rng.standard_normal(shape)


def _by_input(shape: Shape) -> tuple[int, int]:
    """The shape that weights are drawn in: a row for each input, and a column for each unit."""
    return math.prod(shape[1:]), shape[0]


def xavier(shape: Shape, rng: np.random.Generator) -> Doubles:
    """Uniform, with a variance that suits both the inputs and the outputs (Glorot and Bengio 2010)."""
    limit = math.sqrt(6 / ((shape[0] + shape[1]) * math.prod(shape[2:])))
    return (limit * rng.uniform(-1, 1, _by_input(shape))).T.reshape(shape)


def normalized(length: float = 1.0) -> Initializer:
    """Each unit's weights point in a random direction, and have this length."""

    def draw(shape: Shape, rng: np.random.Generator) -> Doubles:
        drawn = rng.standard_normal(_by_input(shape))
        scaled: Doubles = drawn / np.sqrt(np.square(drawn).sum(axis=0)) * length
        return scaled.T.reshape(shape)

    return draw


def orthogonal(gain: float = 1.0) -> Initializer:
    return lambda shape, rng: gain * _orthogonalised(rng.standard_normal(_by_input(shape))).T.reshape(shape)


def _orthogonalised(matrix: Doubles) -> Doubles:
    """By the Gram-Schmidt process."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T.copy()).T
    for index, row in enumerate(matrix):
        row /= np.sqrt((row * row).sum())
        later = matrix[index + 1 :]
        later -= (later * row).sum(axis=1, keepdims=True) * row
    return matrix
