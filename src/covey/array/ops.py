"""The primitive ops that are not operators. Every back end has each of them, and `autodiff.py` has their gradients."""

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

from covey.array.core import (
    Array,
    Operand,
    Shape,
    asarray,
    broadcast_shapes,
    broadcast_to,
    checked_axis,
    contract,
    elementwise,
    reshape,
    with_size,
)
from covey.array.errors import refused

Axes = int | tuple[int, ...] | None


def exp(x: Operand) -> Array:
    """e to the power of each value."""
    return elementwise("exp", x)


def expm1(x: Operand) -> Array:
    """exp(x) - 1, which stays accurate near 0."""
    return elementwise("expm1", x)


def log(x: Operand) -> Array:
    """The natural logarithm of each value."""
    return elementwise("log", x)


def sqrt(x: Operand) -> Array:
    """The square root of each value."""
    return elementwise("sqrt", x)


def square(x: Operand) -> Array:
    """Each value times itself."""
    return elementwise("square", x)


def floor(x: Operand) -> Array:
    """Each value rounded down to a whole number. It has no gradient."""
    return elementwise("floor", x)


def tanh(x: Operand) -> Array:
    """The hyperbolic tangent of each value."""
    return elementwise("tanh", x)


def sigmoid(x: Operand) -> Array:
    """1 / (1 + exp(-x)) for each value."""
    return elementwise("sigmoid", x)


def relu(x: Operand) -> Array:
    """Each value, or 0 where it is negative."""
    return elementwise("relu", x)


def minimum(a: Operand, b: Operand) -> Array:
    """The smaller of each pair of values. Where they are equal, the gradient goes to `a`."""
    return elementwise("minimum", a, b)


def maximum(a: Operand, b: Operand) -> Array:
    """The larger of each pair of values. Where they are equal, the gradient goes to `a`."""
    return elementwise("maximum", a, b)


def where(condition: Operand, a: Operand, b: Operand) -> Array:
    """`a` where the condition is not 0, and else `b`."""
    return elementwise("where", condition, a, b)


def lerp(start: Operand, end: Operand, share: Operand) -> Array:
    """The point that lies `share` of the way from `start` to `end`."""
    return elementwise("lerp", start, end, share)


def hashed_uniform(seed: Operand, index: Operand) -> Array:
    """A number strictly between 0 and 1 for each pair of whole numbers below 2**24, the same on every back end."""
    return elementwise("hashed_uniform", seed, index)


def stop_gradient(x: Array) -> Array:
    """The same values, which count as constants for any gradient."""
    return Array("stop_gradient", (x,), x.shape)


def axes_of(axis: Axes, shape: Shape) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(len(shape)))
    axes = sorted(checked_axis(one, shape) for one in (axis if isinstance(axis, tuple) else (axis,)))
    if len(set(axes)) < len(axes):
        raise refused(f"The axes {axis} name one twice.")
    return tuple(axes)


def with_ones(shape: Shape, axes: Sequence[int]) -> Shape:
    """The shape of a reduction that keeps its axes."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _reduced(op: str, x: Array, axis: Axes, keepdims: bool) -> Array:
    axes = axes_of(axis, x.shape)
    shape = tuple(size for at, size in enumerate(x.shape) if at not in axes)
    count = math.prod(x.shape[at] for at in axes)
    if count == 1:
        result = reshape(x, shape)
    elif count:
        result = Array(op, (x,), shape, axes)
    elif op == "sum":
        result = zeros(shape)
    else:
        raise refused(f"An array of shape {x.shape} has no largest or smallest value along {axes}.")
    return reshape(result, with_ones(x.shape, axes)) if keepdims else result


def sum(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """The sum along the axes, or of all values. They are always added in the same order."""
    return _reduced("sum", x, axis, keepdims)


def max(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """The largest value along the axes, or of all. Values that tie share the gradient equally."""
    return _reduced("max", x, axis, keepdims)


def zeros(shape: Sequence[int]) -> Array:
    """A constant array of zeros."""
    return broadcast_to(asarray(0.0), shape)


def concat(arrays: Sequence[Array], axis: int = 0) -> Array:
    """The arrays, joined along an axis that they have already."""
    if not arrays:
        raise refused("There are no arrays to join.")
    axis = checked_axis(axis, arrays[0].shape)
    if any(
        x.ndim != arrays[0].ndim or with_size(x.shape, axis, 0) != with_size(arrays[0].shape, axis, 0) for x in arrays
    ):
        shapes = " and ".join(str(x.shape) for x in arrays)
        raise refused(f"The shapes {shapes} must agree on every axis but {axis} to be joined.")
    parts = tuple(x for x in arrays if x.shape[axis]) or (arrays[0],)
    if len(parts) == 1:
        return parts[0]
    return Array("concat", parts, with_size(parts[0].shape, axis, builtins.sum(x.shape[axis] for x in parts)), (axis,))


def einsum(equation: str, a: Array, b: Array) -> Array:
    """A sum of products of two arrays, such as "bqd,bkd->bqk"."""
    operands, arrow, labels = equation.replace(" ", "").partition("->")
    if not arrow or operands.count(",") != 1 or not (operands + labels).replace(",", "a").isalpha():
        raise refused(f"An equation must look like 'ij,jk->ik'; got {equation!r}.")
    a_labels, b_labels = operands.split(",")
    return contract(a, a_labels, b, b_labels, labels)


def take_along_axis(x: Array, indices: Array, axis: int = -1) -> Array:
    """The values at `indices` along one axis. The other axes broadcast. An index that is out of range gives NaN."""
    axis = checked_axis(axis, x.shape)
    if indices.ndim != x.ndim:
        raise refused(f"Indices of shape {indices.shape} need as many axes as the array of shape {x.shape}.")
    shape = broadcast_shapes(with_size(x.shape, axis, 1), indices.shape)
    return Array("gather", (x, indices), shape, (axis,))


def scatter_add(values: Array, indices: Array, shape: Sequence[int], axis: int = -1) -> Array:
    """Zeros of `shape`, to which each value is added in turn at its index. It is the adjoint of `take_along_axis`."""
    places = take_along_axis(zeros(shape), indices, axis)
    return Array("scatter_add", (broadcast_to(values, places.shape), indices), tuple(shape), places.options)


def unpack_bytes(words: Array, count: int) -> Array:
    """The first `count` bytes that lie in the last axis of an input, or of a slice of one, as numbers from 0 to 255."""
    if not 0 <= count <= 4 * words.shape[-1]:
        raise refused(f"An array of shape {words.shape} does not hold {count} bytes in a row.")
    return Array("unpack_bytes", (words,), (*words.shape[:-1], count))


def call_torch(
    function: Callable[..., Sequence[Any]], inputs: Sequence[Array], shapes: Sequence[Shape], uses: Sequence[Array] = ()
) -> list[Array]:
    """The results of a function of torch tensors, which only the torch back end can run.

    `shapes` are those of its results, and `uses` are the variables that it reads by itself.
    """
    call = Array("call_torch", (*inputs, *uses), (), (function, len(inputs)))
    return [Array("result", (call,), shape, (at,)) for at, shape in enumerate(shapes)]
