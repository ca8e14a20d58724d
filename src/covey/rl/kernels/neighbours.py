"""The search for a point's nearest neighbour."""

import math

import numpy as np

from covey.array.cpu.jit import entry
from covey.common.arrays import Doubles, Floats, Ints


@entry("void(f4[:, ::1], f4[:, ::1], i8[::1], i8[::1], f4[::1], f8[::1])")
def nearest_distances(points: Floats, others: Floats, starts: Ints, ends: Ints, squares: Floats, out: Doubles) -> None:
    """From each row of `points` to the nearest of the columns `starts[row]` to `ends[row]` (exclusive) of `others`.

    As columns, many of the others are compared at once without reordering a sum. `squares` is room for that many.
    """
    for row in range(len(points)):
        start, end = starts[row], ends[row]
        squares[: end - start] = 0
        for axis in range(points.shape[1]):
            own, theirs = points[row, axis], others[axis, start:end]
            for other in range(len(theirs)):
                gap = theirs[other] - own
                squares[other] += gap * gap
        least = np.float32(math.inf)
        for other in range(end - start):
            least = min(least, squares[other])
        out[row] = math.sqrt(least)
