"""Whether a graph keeps the rows of a batch apart, found by following the batch axis through its ops."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from covey.array import Array
from covey.array.graph import in_order


class _Place(NamedTuple):
    """Index i of `axis` belongs to row i // stride % rows. A reshape may have merged the batch with other axes."""

    axis: int
    stride: int


_MIXED = _Place(-1, 0)


def couples_rows(inputs: Sequence[Array], outputs: Sequence[Array], updates: Sequence[Array]) -> bool:
    """Whether a row of the outputs may depend on other rows of the inputs, or an update of a buffer on any row."""
    rows = min((len(x) for x in inputs if x.shape), default=1)
    if rows < 2:
        return False
    places = {x: _Place(0, len(x) // rows) for x in inputs if x.shape}
    first = min(x.number for x in inputs)
    for y in in_order([*outputs, *updates], lambda x: () if x in places or x.number < first else x.inputs):
        found = {_moved(y, at, places[x], rows) for at, x in enumerate(y.inputs) if x in places}
        if len(found) > 1 or _MIXED in found:
            return True
        if found:
            places[y] = found.pop()
    if any(x in places for x in updates):
        return True
    return any(y in places and places[y] != (0, len(y) / rows) for y in outputs)


def _moved(y: Array, position: int, place: _Place, rows: int) -> _Place:
    """Where the rows are in `y`, given their place in one of its inputs."""
    x, (axis, stride) = y.inputs[position], place
    period = stride * rows
    match y.op:
        case "reshape":
            return _reshaped(stride * math.prod(x.shape[axis + 1 :]), y, rows)
        case "permute":
            return _Place(y.options.index(axis), stride)
        case "slice":
            is_cut = y.options[0] == axis and (y.options[1] % period or y.options[2] % period)
            return _MIXED if is_cut else place
        case "concat":
            is_shifted = y.options[0] == axis and any(part.shape[axis] % period for part in y.inputs)
            return _MIXED if is_shifted else place
        case "windows" | "scatter_add":
            return _MIXED if y.options[0] == axis else place
        case "gather":
            return _MIXED if y.options[0] == axis and position == 0 else place
        case "sum" | "max":
            return _MIXED if axis in y.options else _Place(axis - sum(other < axis for other in y.options), stride)
        case "contract":
            label, labels = y.options[position][axis], y.options[2]
            return _Place(labels.index(label), stride) if label in labels else _MIXED
    return _Place(axis + y.ndim - x.ndim, stride)  # an elementwise op, which may broadcast


def _reshaped(flat_stride: int, y: Array, rows: int) -> _Place:
    for axis, size in enumerate(y.shape):
        stride, rest = divmod(flat_stride, max(math.prod(y.shape[axis + 1 :]), 1))
        if stride and not rest and size % (stride * rows) == 0:
            return _Place(axis, stride)
    return _MIXED
