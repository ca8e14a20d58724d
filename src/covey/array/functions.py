"""Functions that are made of the primitive ops, and so need no gradient or kernel of their own."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from covey.array import ops
from covey.array.core import Array, Operand, Shortcut, asarray, checked_axis, contract, sliced, windows, with_size
from covey.array.errors import refused
from covey.array.ops import Axes

Pair = tuple[int, int]


def _marked(result: Array, name: str, inputs: tuple[Array, ...], *options: object) -> Array:
    result.shortcut = Shortcut(name, inputs, options)
    return result


def arange(count: int) -> Array:
    """The whole numbers from 0 up to, but not including, `count`."""
    return asarray(np.arange(count))


def mean(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """The mean along the axes, or of all values."""
    axes = ops.axes_of(axis, x.shape)
    result = ops.sum(x, axis, keepdims) / math.prod(x.shape[at] for at in axes)
    return _marked(result, "mean", (x,), axes, keepdims) if axes else result


def min(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """The smallest value along the axes, or of all."""
    return -ops.max(-x, axis, keepdims)


def clip(x: Array, min: Operand | None = None, max: Operand | None = None) -> Array:
    """Each value, kept between `min` and `max`. The gradient passes at the limits too."""
    if min is not None:
        x = ops.maximum(x, min)
    if max is not None:
        x = ops.minimum(x, max)
    return x


def sign(x: Array) -> Array:
    """1 for a positive value, -1 for a negative one, and else 0."""
    return (x > 0) - (x < 0)


def argmax(x: Array, axis: int = -1, keepdims: bool = False) -> Array:
    """The first index of the largest value."""
    axis = checked_axis(axis, x.shape)
    size = x.shape[axis]
    places = arange(size).reshape(size, *[1] * (x.ndim - axis - 1))
    return ops.stop_gradient(min(ops.where(x == ops.max(x, axis, keepdims=True), places, size), axis, keepdims))


def one_hot(indices: Array, count: int) -> Array:
    """For each index, `count` values on a new last axis: 1 at the index, and 0 elsewhere."""
    return indices[..., None] == arange(count)


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Arrays of one shape, joined along a new axis."""
    axis = checked_axis(axis, (1, *arrays[0].shape))
    return ops.concat([x.reshape(*x.shape[:axis], 1, *x.shape[axis:]) for x in arrays], axis)


def split(x: Array, sizes: Sequence[int], axis: int = -1) -> list[Array]:
    """The parts of `x` along an axis, with the given sizes."""
    axis = checked_axis(axis, x.shape)
    if sum(sizes) != x.shape[axis]:
        raise refused(f"The sizes {list(sizes)} do not add up to axis {axis} of an array of shape {x.shape}.")
    return [sliced(x, axis, *ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def pad(x: Array, axis: int, before: int, after: int) -> Array:
    """`x`, with so many zeros before and after it along an axis."""
    axis = checked_axis(axis, x.shape)
    first, last = (ops.zeros(with_size(x.shape, axis, size)) for size in (before, after))
    return ops.concat([first, x, last], axis)


def softplus(x: Array) -> Array:
    """log(1 + exp(x)), without overflow."""
    shift = ops.stop_gradient(ops.relu(x))
    return shift + ops.log(ops.exp(-shift) + ops.exp(x - shift))


def log_softmax(x: Array, axis: int = -1) -> Array:
    """The logarithm of `softmax`, without overflow."""
    shifted = x - ops.stop_gradient(ops.max(x, axis, keepdims=True))
    return _marked(shifted - ops.log(ops.sum(ops.exp(shifted), axis, keepdims=True)), "log_softmax", (x,), axis)


def softmax(x: Array, axis: int = -1) -> Array:
    """Scores as probabilities that add up to 1 along an axis."""
    shares = ops.exp(x - ops.stop_gradient(ops.max(x, axis, keepdims=True)))
    return _marked(shares / ops.sum(shares, axis, keepdims=True), "softmax", (x,), axis)


def standardize(x: Array, axis: Axes = -1, epsilon: float = 1e-5) -> Array:
    """`x`, shifted and scaled to a mean of 0 and a variance of 1. `epsilon` is added to the variance."""
    centred = x - mean(x, axis, keepdims=True)
    return centred * (1 / ops.sqrt(mean(ops.square(centred), axis, keepdims=True) + epsilon))


def norm(arrays: Sequence[Array]) -> Array:
    """The Euclidean length of all their values together."""
    total = sum((ops.sum(ops.square(x)) for x in arrays), start=asarray(0.0))
    return _marked(ops.sqrt(total), "norm", tuple(arrays)) if arrays else total


def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """A dense layer on the last axis. `weight` is (units, inputs)."""
    if not x.ndim or weight.ndim != 2 or x.shape[-1] != weight.shape[1]:
        raise refused(f"A layer with weights of shape {weight.shape} cannot take an array of shape {x.shape}.")
    rows = "ABCDEFGH"[: x.ndim - 1]
    product = contract(x, rows + "i", weight, "ui", rows + "u")
    if bias is None:
        return _marked(product, "linear", (x, weight))
    return _marked(product + bias, "linear", (x, weight, bias))


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Pair = (1, 1),
    padding: Sequence[Pair] = ((0, 0), (0, 0)),
) -> Array:
    """`x` is (rows, channels, height, width), and `weight` is (filters, channels, height, width).

    `padding` has the zeros before and after, for the height and for the width.
    """
    if x.ndim != 4 or weight.ndim != 4 or x.shape[1] != weight.shape[1]:
        raise refused(f"A convolution with weights of shape {weight.shape} cannot take an array of shape {x.shape}.")
    padded = pad(pad(x, 2, *padding[0]), 3, *padding[1])
    patches = windows(windows(padded, 2, weight.shape[2], stride[0]), 3, weight.shape[3], stride[1])
    result = contract(patches, "bcyxhw", weight, "fchw", "bfyx")
    if bias is None:
        return _marked(result, "conv2d", (x, weight), stride, padding)
    return _marked(result + bias[:, None, None], "conv2d", (x, weight, bias), stride, padding)
