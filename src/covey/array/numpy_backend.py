"""Evaluates arrays with NumPy alone, so that a loaded policy acts at once and without a compiler.

Every row of a product or a sum is computed by itself, so a row gets the same bits alone and in a batch.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from covey.array.core import Array, Input, with_size
from covey.array.graph import in_order
from covey.array.hashing import uniform_bits, uniform_from

Values = NDArray[Any]


def _truth(compare: np.ufunc) -> Callable[[Values, Values], Values]:
    return lambda a, b: compare(a, b).astype(a.dtype)


def _hashed_uniform(seed: Values, index: Values) -> Values:
    result: Values = uniform_from(uniform_bits(seed.astype(np.int64), index.astype(np.int64)).astype(seed.dtype))
    return result


_ELEMENTWISE: dict[str, Callable[..., Values]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide", "minimum", "maximum")},
    **{name: getattr(np, name) for name in ("negative", "abs", "square", "sqrt", "floor")},
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "tanh")},
    **{name: _truth(getattr(np, name)) for name in ("less", "less_equal", "equal")},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "relu": lambda x: np.maximum(x, 0),
    "where": np.where,
    "lerp": lambda start, end, share: start + share * (end - start),
    "tanh_gradient": lambda g, y: g * (1 - y * y),
    "sigmoid_gradient": lambda g, y: g * y * (1 - y),
    "relu_gradient": lambda g, y: np.where(y > 0, g, 0),
    "hashed_uniform": _hashed_uniform,
    "stop_gradient": lambda x: x,
    "gradient": lambda x: x,
}


def _product(y: Array) -> Callable[[Values, Values], Values]:
    """As a stack of matrix products, with one for each row of the result. BLAS sums otherwise in a larger one."""
    a_labels, b_labels, labels = y.options
    sizes = dict(zip(a_labels + b_labels, y.inputs[0].shape + y.inputs[1].shape, strict=True))
    stacked = [label for label in labels if label == labels[0] or (label in a_labels and label in b_labels)]
    rows = [label for label in labels if label in a_labels and label not in stacked]
    columns = [label for label in labels if label in b_labels and label not in stacked]
    summed = [label for label in a_labels if label not in labels]

    def arranged(own: str, first: list[str], second: list[str]) -> tuple[list[int], list[int]]:
        order = [own.index(label) for label in stacked + first + second if label in own]
        stack = [sizes[label] if label in own else 1 for label in stacked]
        return order, stack + [math.prod(sizes[label] for label in group) for group in (first, second)]

    (a_order, a_shape), (b_order, b_shape) = arranged(a_labels, rows, summed), arranged(b_labels, columns, summed)
    found = stacked + rows + columns
    shape, order = [sizes[label] for label in found], [found.index(label) for label in labels]

    def product(a: Values, b: Values) -> Values:
        left = np.ascontiguousarray(a.transpose(a_order)).reshape(a_shape)
        right = np.ascontiguousarray(b.transpose(b_order)).reshape(b_shape)
        result: Values = (left @ right.swapaxes(-1, -2)).reshape(shape).transpose(order)
        return result

    return product


def _sum(y: Array) -> Callable[[Values], Values]:
    order = [axis for axis in range(y.inputs[0].ndim) if axis not in y.options] + list(y.options)
    count = math.prod(y.inputs[0].shape[axis] for axis in y.options)
    return lambda x: np.ascontiguousarray(x.transpose(order)).reshape(*y.shape, count).sum(-1)


def _overlap_add(y: Array, parts: Values) -> Values:
    axis, size, step = y.options
    total = np.zeros(y.shape, parts.dtype)
    for offset in range(size):
        total[(*[slice(None)] * axis, slice(offset, offset + step * parts.shape[axis], step))] += parts[..., offset]
    return total


def _places(indices: Values, shape: Sequence[int], axis: int) -> tuple[tuple[Values, ...], Values]:
    """An index into an array of `shape`, and where it is valid."""
    is_valid = (indices >= 0) & (indices < shape[axis])
    places = list(np.indices(with_size(tuple(shape), axis, 1), sparse=True))
    places[axis] = np.where(is_valid, indices, 0).astype(np.int64)
    return tuple(places), is_valid


def _gather(y: Array, x: Values, indices: Values) -> Values:
    places, is_valid = _places(indices, x.shape, *y.options)
    return np.where(is_valid, x[places], math.nan)


def _scatter_add(y: Array, values: Values, indices: Values) -> Values:
    places, is_valid = _places(indices, y.shape, *y.options)
    total = np.zeros(y.shape, values.dtype)
    np.add.at(total, places, np.where(is_valid, values, math.nan))
    return total


def _function_for(y: Array, dtype: Any) -> Callable[..., Values]:
    """What computes `y` from the values of its inputs."""
    if y.op in _ELEMENTWISE:
        return _ELEMENTWISE[y.op]
    match y.op:
        case "constant":
            constant = np.asarray(y.options[0], dtype)
            return lambda: constant
        case "reshape":
            return lambda x: x.reshape(y.shape)
        case "permute":
            return lambda x: x.transpose(y.options)
        case "broadcast":
            return lambda x: np.broadcast_to(x, y.shape)
        case "slice":
            index = (*[slice(None)] * y.options[0], slice(*y.options[1:]))
            return lambda x: x[index]
        case "windows":
            axis, size, step = y.options
            return lambda x: sliding_window_view(x, size, axis)[(*[slice(None)] * axis, slice(None, None, step))]
        case "overlap_add":
            return lambda x: _overlap_add(y, x)
        case "concat":
            return lambda *parts: np.concatenate(parts, y.options[0])
        case "sum":
            return _sum(y)
        case "max":
            return lambda x: x.max(y.options)
        case "contract":
            return _product(y)
        case "gather":
            return lambda x, indices: _gather(y, x, indices)
        case "scatter_add":
            return lambda values, indices: _scatter_add(y, values, indices)
        case "unpack_bytes" if np.dtype(dtype) != np.float32:
            raise ValueError("Bytes can be unpacked only in float32.")
        case "unpack_bytes":
            return lambda words: np.ascontiguousarray(words).view(np.uint8)[..., : y.shape[-1]].astype(dtype)
    raise NotImplementedError(f"Only the torch back end can run the op {y.op}.")


class Evaluator:
    """Computes `results` at each call, from their variables' values. An input that is not given reads its source."""

    def __init__(self, results: Sequence[Array], dtype: Any = np.float32) -> None:
        self._results, self._dtype = results, dtype
        with np.errstate(over="ignore"):
            arrays = in_order(results)
            self._leaves = [x for x in arrays if x.op in ("input", "variable")]
            self._steps = [(x, _function_for(x, dtype)) for x in arrays if x.op not in ("input", "variable")]

    def __call__(self, given: Mapping[Any, Values]) -> list[Values]:
        values: dict[Array, Values] = {}
        for leaf in self._leaves:
            found = leaf.source if isinstance(leaf, Input) and leaf not in given else given[leaf]
            values[leaf] = np.asarray(found, self._dtype)
        with np.errstate(all="ignore"):
            for x, function in self._steps:
                values[x] = function(*[values[source] for source in x.inputs])
        return [np.asarray(values[x]) for x in self._results]
