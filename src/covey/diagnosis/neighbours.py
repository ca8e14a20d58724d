"""Pairs of steps from different episodes whose observations and actions are alike."""

from typing import NamedTuple

import numpy as np

from covey.common.arrays import Doubles, Ints

MOST_QUERIES, MOST_PRODUCTS = 1500, 1e9


class Pairs(NamedTuple):
    first: Ints
    second: Ints
    distance: float  # the median, in standard deviations of the inputs


def alike_pairs(inputs: Doubles, blocks: Ints, rows: Ints) -> Pairs:
    """Among `rows`. Exact repeats if most steps have one, and otherwise the closer half of nearest neighbours."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(rows)
    inputs, blocks = inputs[rows], blocks[rows]

    keys = (inputs * rng.normal(size=inputs.shape[1])).sum(axis=1)
    order = np.argsort(keys, kind="stable")
    first, second = order[:-1], order[1:]
    is_repeat = (keys[first] == keys[second]) & (blocks[first] != blocks[second])
    if is_repeat.sum() > len(rows) / 2:
        return Pairs(rows[first[is_repeat]], rows[second[is_repeat]], 0.0)

    count = min(MOST_QUERIES, len(rows), int(MOST_PRODUCTS / max(1, inputs.size)))
    points = inputs.astype(np.float32)
    half_norms = np.square(points).sum(axis=1) / 2
    nearest = np.zeros(count, np.int64)
    for start in range(0, count, 100):
        queries = slice(start, min(count, start + 100))
        closeness = points[queries] @ points.T - half_norms
        closeness[blocks[queries, None] == blocks] = -np.inf
        nearest[queries] = closeness.argmax(axis=1)
    squares = np.square(inputs[:count] - inputs[nearest]).sum(axis=1)
    closer = np.argsort(squares, kind="stable")[: (count + 1) // 2]
    distance = np.sqrt(np.median(squares[closer]))
    return Pairs(rows[closer], rows[nearest[closer]], float(distance))
