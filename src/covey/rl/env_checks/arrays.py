"""Checks of the indices and shapes that Numba's own bounds checking leaves out."""

from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import register_jitable

from covey.rl.env_checks.line import WORD, Line, Operand

_OUT_OF_BOUNDS = "index is out of bounds"


def _shape(line: Line, array: Operand) -> list[Any]:
    parts = line.context.make_array(array.kind)(line.context, line.builder, array.value)
    return list(cgutils.unpack_tuple(line.builder, parts.shape, array.kind.ndim))


def _is_mask(index: Operand) -> bool:
    return index.is_array and isinstance(index.kind.dtype, types.Boolean)


def _axes_taken(index: Operand) -> int:
    if _is_mask(index):
        return int(index.kind.ndim)
    if isinstance(index.kind, types.NoneType | types.EllipsisType):
        return 0
    return 1


def _has_stray_index(indices: Any, size: int) -> bool:
    for index in indices.flat:  # noqa: SIM110 (Numba compiles no generator expression)
        if index < -size or index >= size:
            return True
    return False


def _is_outside(line: Line, position: Any, size: Any) -> Any:
    is_below = line.builder.icmp_signed("<", position, line.builder.neg(size))
    return line.builder.or_(is_below, line.builder.icmp_signed(">=", position, size))


def check_index(line: Line, indexed: Operand, index: Operand) -> None:
    """Before an item is read or written. Numba checks plain indices, but not lists, `flat`, masks or arrays."""
    if isinstance(indexed.kind, types.NumpyFlatType) and index.is_integer:
        size = line.context.get_function(len, types.intp(indexed.kind))(line.builder, [indexed.value])
        position = line.as_word(index)
        line.raise_if(_is_outside(line, position, size), IndexError, _OUT_OF_BOUNDS)
        is_negative = line.builder.icmp_signed("<", position, WORD(0))
        line.refuse_if(is_negative, "an index of `flat` cannot be negative. Add the array's size to it.")
        return
    if isinstance(indexed.kind, types.List) and index.is_integer:
        size = line.context.get_function(len, types.intp(indexed.kind))(line.builder, [indexed.value])
        line.raise_if(_is_outside(line, line.as_word(index), size), IndexError, "list index out of range")
    if not indexed.is_array:
        return
    indices = line.items(index) if isinstance(index.kind, types.BaseTuple) else [index]
    if not any(one.is_array for one in indices):
        return
    sizes = _shape(line, indexed)
    for one in indices:
        if isinstance(one.kind, types.EllipsisType):
            taken = indexed.kind.ndim - sum(map(_axes_taken, indices))
        else:
            taken = _axes_taken(one)
        _check_axes(line, one, sizes[:taken])
        sizes = sizes[taken:]


def _check_axes(line: Line, index: Operand, sizes: list[Any]) -> None:
    if _is_mask(index):
        for size, expected in zip(_shape(line, index), sizes, strict=False):
            differs = line.builder.icmp_signed("!=", size, expected)
            line.raise_if(differs, IndexError, "boolean index did not match the indexed array")
    elif index.is_array:
        is_stray = line.call(_has_stray_index, types.boolean, index, Operand(types.intp, sizes[0]))
        line.raise_if(is_stray, IndexError, _OUT_OF_BOUNDS)
    elif index.is_integer:
        line.raise_if(_is_outside(line, line.as_word(index), sizes[0]), IndexError, _OUT_OF_BOUNDS)


def check_broadcast(line: Line, target: Operand, source: Operand) -> None:
    """Before an operation that writes its result into the array `target`."""
    builder = line.builder
    for size, wanted in zip(reversed(_shape(line, source)), reversed(_shape(line, target)), strict=False):
        differs = line.all(builder.icmp_signed("!=", size, wanted), builder.icmp_signed("!=", size, WORD(1)))
        line.raise_if(differs, ValueError, "operands could not be broadcast together")


def without_overlap(line: Line, target: Operand, source: Operand) -> Any:
    """A new reference to `source`, or to a copy of it if it may share memory with `target`.

    In `target += source`, NumPy reads all of the source first, and Numba reads as it writes.
    """
    if source.kind.layout == "F":
        return line.call(_apart_by_columns, types.Array(source.kind.dtype, source.kind.ndim, "F"), target, source)
    return line.call(_apart, types.Array(source.kind.dtype, source.kind.ndim, "A"), target, source)


@register_jitable  # type: ignore[untyped-decorator]
def _extent(array: Any) -> tuple[int, int]:
    """The lowest and the highest address of its values."""
    low = high = np.int64(array.ctypes.data)
    for axis in range(array.ndim):
        reach = array.strides[axis] * (array.shape[axis] - 1)
        low, high = low + min(reach, 0), high + max(reach, 0)
    return int(low), int(high)


@register_jitable  # type: ignore[untyped-decorator]
def _may_overlap(first: Any, second: Any) -> bool:
    (first_low, first_high), (second_low, second_high) = _extent(first), _extent(second)
    return bool(first_low <= second_high and second_low <= first_high)


def _apart(target: Any, source: Any) -> Any:
    if _may_overlap(target, source):
        return source.copy()
    return source


def _apart_by_columns(target: Any, source: Any) -> Any:
    if _may_overlap(target, source):
        return source.T.copy().T
    return source


def _fill(field: Any, value: Any) -> None:
    field[:] = value


def assign_field(line: Line, record: Operand, name: str, value: Operand) -> None:
    """Do `record.name = value` for a field that is an array. Numba would copy the bytes, whatever they mean."""
    getter = line.context.get_getattr(record.kind, name)
    field = Operand(record.kind.typeof(name), getter(line.context, line.builder, record.kind, record.value, name))
    if value.is_array:
        check_broadcast(line, field, value)
    line.call(_fill, types.none, field, value)
