"""Rules for the torch ops that move, pick or join values, by their ATen names."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from covey import array as xp
from covey.array import Array
from covey.array.core import with_size
from covey.nn.reading.elementwise import Rule
from covey.nn.reading.errors import Unsupported


class Mask(NamedTuple):
    """An index that holds truth values."""

    values: Array


def reshaped(x: Array, shape: Sequence[int]) -> Array:
    """A reshape that replaces the one before it, since merging the batch axis even briefly costs a copy."""
    return xp.reshape(x.inputs[0] if x.op == "reshape" else x, shape)


def permuted(x: Array, axes: Sequence[int]) -> Array:
    """A permutation that replaces the one before it."""
    if x.op == "permute":
        return xp.permute_dims(x.inputs[0], [x.options[axis] for axis in axes])
    return xp.permute_dims(x, axes)


def transposed(x: Array, first: int = 0, second: int = -1) -> Array:
    axes = list(range(x.ndim))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return permuted(x, axes)


def along(x: Array, axis: int = 0, start: int | None = None, stop: int | None = None, step: int = 1) -> Array:
    return x[(*[slice(None)] * (axis % x.ndim), slice(start, stop, step))]


def selected(x: Array, axis: int, index: int) -> Array:
    axis, index = axis % x.ndim, index % x.shape[axis]
    return reshaped(along(x, axis, index, index + 1), x.shape[:axis] + x.shape[axis + 1 :])


def taken(x: Array, axis: int, indices: Array) -> Array:
    """The entries at `indices`, whose axes take the place of `axis`."""
    axis %= x.ndim
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    extra = max(indices.ndim - 1, 0)
    table = x.reshape(*before, *[1] * extra, x.shape[axis], *after)
    places = indices.reshape(*[1] * axis, *(indices.shape or (1,)), *[1] * len(after))
    return xp.take_along_axis(table, places, axis + extra).reshape(*before, *indices.shape, *after)


def padded(x: Array, amounts: Sequence[int], value: float = 0) -> Array:
    """`amounts` are before and after the last axis, then the one before it, and so on. Negative ones crop."""
    for axis, before, after in zip(range(x.ndim - 1, -1, -1), amounts[::2], amounts[1::2], strict=False):
        x = along(x, axis, max(-before, 0), x.shape[axis] - max(-after, 0))
        ends = [xp.broadcast_to(xp.asarray(value), with_size(x.shape, axis, max(size, 0))) for size in (before, after)]
        x = xp.concat([ends[0], x, ends[1]], axis)
    return x


def _squeeze(x: Array, axes: int | Sequence[int] | None = None) -> Array:
    if axes is None:
        axes = range(x.ndim)
    chosen = {axis % max(x.ndim, 1) for axis in ([axes] if isinstance(axes, int) else axes)}
    return reshaped(x, [size for axis, size in enumerate(x.shape) if size != 1 or axis not in chosen])


def _unsqueeze(x: Array, axis: int) -> Array:
    axis %= x.ndim + 1
    return reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _expand(x: Array, sizes: Sequence[int], implicit: bool = False) -> Array:
    return xp.broadcast_to(x, [x.shape[at - len(sizes)] if size == -1 else size for at, size in enumerate(sizes)])


def _split(x: Array, size: int, axis: int = 0) -> list[Array]:
    return [along(x, axis, start, start + size) for start in range(0, x.shape[axis], size)]


def _repeat(x: Array, counts: Sequence[int]) -> Array:
    pairs = list(zip(counts, (1,) * (len(counts) - x.ndim) + x.shape, strict=True))
    spaced = x.reshape(*[size for _, length in pairs for size in (1, length)])
    return xp.broadcast_to(spaced, [size for pair in pairs for size in pair]).reshape(*map(math.prod, pairs))


def _flip(x: Array, axes: Sequence[int]) -> Array:
    for axis in axes:
        x = taken(x, axis, xp.asarray(np.arange(x.shape[axis])[::-1]))
    return x


def _gather(x: Array, axis: int, indices: Array, sparse_grad: bool = False) -> Array:
    for other, size in enumerate(indices.shape):
        if other != axis % x.ndim:
            x = along(x, other, 0, size)
    return xp.take_along_axis(x, indices, axis)


def _scatter_add(x: Array, axis: int, indices: Array, values: Array) -> Array:
    if with_size(indices.shape, axis % x.ndim, 1) != with_size(x.shape, axis % x.ndim, 1):
        raise Unsupported("with indices for only a part of the tensor")
    return x + xp.scatter_add(values[tuple(map(slice, indices.shape))], indices, x.shape, axis)


def _scatter(x: Array, axis: int, indices: Array, value: Array | float) -> Array:
    if isinstance(value, Array):
        raise Unsupported("with a tensor of values")
    ones = xp.broadcast_to(xp.asarray(1.0), indices.shape)
    return xp.where(_scatter_add(xp.zeros(x.shape), axis, indices, ones), value, x)


def _positions(index: Array | Mask, size: int) -> Array:
    if isinstance(index, Mask):
        if index.values.op != "constant" or index.values.ndim != 1:
            raise Unsupported("with a mask, whose values decide the shape")
        return xp.asarray(np.flatnonzero(index.values.options[0]))
    if index.op == "constant":
        return xp.asarray(np.asarray(index.options[0]) % size)
    return xp.where(index < 0, index + size, index)


def _index(x: Array, indices: Sequence[Array | Mask | None]) -> Array:
    given = {axis: _positions(index, x.shape[axis]) for axis, index in enumerate(indices) if index is not None}
    first, last = min(given), max(given)
    if last - first + 1 != len(given):
        raise Unsupported("with indices on axes that are apart")
    if list(given) == [0, 1] and _counts_rows(given[0], given[1], len(x)):
        # x[arange(rows), picks] keeps each row to itself, which one index into both axes would hide.
        picks = given[1].reshape(len(x), -1, *[1] * (x.ndim - 2))
        return xp.take_along_axis(x, picks, 1).reshape(*given[1].shape, *x.shape[2:])
    flat = given[first]
    for axis in range(first + 1, last + 1):
        flat = flat * x.shape[axis] + given[axis]
    return taken(reshaped(x, (*x.shape[:first], -1, *x.shape[last + 1 :])), first, flat)


def _counts_rows(rows: Array, picks: Array, count: int) -> bool:
    if rows.op != "constant" or rows.shape != (count, *[1] * (picks.ndim - 1)) or picks.shape[:1] != (count,):
        return False
    return np.array_equal(np.ravel(rows.options[0]), np.arange(count))


def _index_put(x: Array, indices: Sequence[Array | Mask | None], value: Array, accumulate: bool = False) -> Array:
    *skipped, index = indices
    if accumulate or value.size != 1 or index is None or any(other is not None for other in skipped):
        raise Unsupported("to assign other than one value, by one mask or index")
    if isinstance(index, Mask):
        mask = index.values
    else:
        size = x.shape[len(skipped)]
        mask = xp.max(xp.one_hot(_positions(index, size).reshape(-1), size), 0)
    return xp.where(mask.reshape(*mask.shape, *[1] * (x.ndim - len(skipped) - mask.ndim)), value.reshape(), x)


# Their results share memory with their first argument.
VIEWS: dict[str, Rule] = {
    "alias": lambda x: x,
    "detach": xp.stop_gradient,
    "view": reshaped,
    "_unsafe_view": reshaped,
    "_reshape_alias": lambda x, shape, strides: reshaped(x, shape),
    "squeeze": _squeeze,
    "unsqueeze": _unsqueeze,
    "expand": _expand,
    "permute": permuted,
    "transpose": transposed,
    "t": transposed,
    "slice": along,
    "select": selected,
    "unfold": xp.windows,
    "split": _split,
    "unsafe_split": _split,
    "split_with_sizes": lambda x, sizes, axis=0: xp.split(x, sizes, axis),
    "unbind": lambda x, axis=0: [selected(x, axis, at) for at in range(x.shape[axis])],
}

RULES: dict[str, Rule] = {
    "cat": lambda parts, axis=0: xp.concat([x for x in parts if x.shape != (0,)], axis),
    "stack": xp.stack,
    "repeat": _repeat,
    "flip": _flip,
    "constant_pad_nd": padded,
    "tril": lambda x, diagonal=0: xp.where(np.tril(np.ones(x.shape[-2:]), diagonal), x, 0),
    "triu": lambda x, diagonal=0: xp.where(np.triu(np.ones(x.shape[-2:]), diagonal), x, 0),
    "gather": _gather,
    "scatter": _scatter,
    "scatter_add": _scatter_add,
    "index_select": lambda x, axis, indices: taken(x, axis, indices.reshape(-1)),
    "index": _index,
    "index_put": _index_put,
}
