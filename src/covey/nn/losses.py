"""Losses that several algorithms use."""

import math

from covey import array as xp
from covey.array import Array


def huber(errors: Array, threshold: float = 1.0) -> Array:
    """Half the square of each error, which grows only linearly beyond the threshold. That may be infinite."""
    if math.isinf(threshold):
        return 0.5 * xp.square(errors)
    clipped = xp.stop_gradient(xp.clip(errors, -threshold, threshold))
    return clipped * (errors - 0.5 * clipped)


def tanh_cross_entropy(x: Array, targets: Array) -> Array:
    """It is least where tanh(x) is the target. Unlike a squared error, it still pulls where tanh is flat."""
    return xp.softplus(2 * x) - (1 + targets) * x
