"""Checks of operators, of `math`, and of conversions to integers."""

import math
import operator
from typing import Any

import numpy as np
from numba.core import cgutils, types

from covey.rl.env_checks.line import DOUBLE, WORD, Line, Operand

SMALLEST = -(2**63)
_OVERFLOW = (
    "an integer has grown past the size of its type, which is 64 bits at most. Use floats, or np.uint64 for every "
    "operand if it is meant to wrap around."
)
_WITH_OVERFLOW = {
    operator.add: "sadd_with_overflow",
    operator.sub: "ssub_with_overflow",
    operator.mul: "smul_with_overflow",
}
_INTEGER_OPERATORS = (
    *_WITH_OVERFLOW,
    *(operator.floordiv, operator.mod, operator.pow, operator.lshift, operator.rshift),
)
_WITH_POLES = ("log", "log2", "log10", "log1p", "atanh", "gamma", "lgamma")
TO_INTEGER = (int, round, math.floor, math.ceil, math.trunc)


def check_operator(line: Line, operation: Any, left: Operand, right: Operand) -> None:
    """Before a binary operator."""
    if operation is operator.pow:
        check_exponent(line, left, right)
    if not (left.is_integer and right.is_integer and operation in _INTEGER_OPERATORS):
        return
    if operation is operator.add and _are_all(types.Boolean, left, right):
        line.refuse_if(
            line.all(left.value, right.value),
            "two truth values were added, which gives 2 for Python's and True for NumPy's. Write int(a) + int(b).",
        )
        return
    if left.kind == right.kind == types.uint64:  # these wrap around in NumPy as they do here
        if operation in (operator.lshift, operator.rshift):
            _check_shift(line, right)
        return
    for operand in (left, right):
        if operand.kind == types.uint64 or getattr(operand.kind, "literal_value", 0) >= 2**63:
            line.refuse_if(line.builder.icmp_signed("<", operand.value, WORD(0)), _OVERFLOW)
    _check_overflow(line, operation, left, right)


def _are_all(kind: type, *operands: Operand) -> bool:
    return all(isinstance(operand.kind, kind) for operand in operands)


def _check_overflow(line: Line, operation: Any, left: Operand, right: Operand) -> None:
    builder = line.builder
    a, b = line.as_word(left), line.as_word(right)
    if operation in _WITH_OVERFLOW:
        result, has_overflowed = cgutils.unpack_tuple(builder, getattr(builder, _WITH_OVERFLOW[operation])(a, b), 2)
        line.refuse_if(has_overflowed, _OVERFLOW)
        narrow = _narrow_result(left, right)
        if narrow is not None:
            line.refuse_if(_is_outside(line, result, narrow), _OVERFLOW)
    elif operation is operator.pow:
        power = builder.module.declare_intrinsic("llvm.pow", [DOUBLE])
        size = builder.call(power, [line.as_double(left), line.as_double(right)])
        line.refuse_if(builder.not_(_fits(line, size, types.int64)), _OVERFLOW)
    elif operation is operator.floordiv:
        is_smallest = builder.icmp_signed("==", a, WORD(SMALLEST))
        line.refuse_if(line.all(is_smallest, builder.icmp_signed("==", b, WORD(-1))), _OVERFLOW)
    elif operation is operator.rshift:
        _check_shift(line, right)
    elif operation is operator.lshift:
        _check_shift(line, right)
        line.refuse_if(builder.icmp_signed("!=", builder.ashr(builder.shl(a, b), b), a), _OVERFLOW)


def _narrow_result(left: Operand, right: Operand) -> Any:
    """The type under 64 bits that NumPy would give the result, or None. Numba widens it, so only NumPy's would wrap."""
    kinds = [operand.kind for operand in (left, right) if not isinstance(operand.kind, types.Literal | types.Boolean)]
    if not kinds:
        return None
    dtype = np.result_type(*(kind.name for kind in kinds))
    if dtype.itemsize == 8:
        return None
    return types.Integer(dtype.name)


def _check_shift(line: Line, count: Operand) -> None:
    is_beyond = line.builder.icmp_unsigned(">", line.as_word(count), WORD(63))
    line.refuse_if(is_beyond, "a shift must be by 0 to 63 bits.")


def _is_outside(line: Line, word: Any, kind: Any) -> Any:
    is_below = line.builder.icmp_signed("<", word, WORD(kind.minval))
    return line.builder.or_(is_below, line.builder.icmp_signed(">", word, WORD(kind.maxval)))


def _fits(line: Line, double: Any, kind: Any) -> Any:
    """Whether the whole part of a float is in the range of an integer type."""
    is_above = line.builder.fcmp_ordered(">", double, DOUBLE(float(kind.minval - 1)))
    return line.all(is_above, line.builder.fcmp_ordered("<", double, DOUBLE(float(kind.maxval + 1))))


def _has_negative(exponents: Any) -> bool:
    for exponent in exponents.flat:  # noqa: SIM110 (Numba compiles no generator expression)
        if exponent < 0:
            return True
    return False


def check_exponent(line: Line, base: Operand, exponent: Operand) -> None:
    """Before a power, of numbers or of arrays. Numba gives 0 for an integer to a negative power."""
    if not all(
        isinstance(getattr(one.kind, "dtype", one.kind), types.Integer | types.Boolean) for one in (base, exponent)
    ):
        return
    if exponent.is_array:
        is_negative = line.call(_has_negative, types.boolean, exponent)
    elif exponent.is_integer:
        is_negative = line.builder.fcmp_ordered("<", line.as_double(exponent), DOUBLE(0))
    else:
        return
    line.refuse_if(is_negative, "an integer cannot be raised to a negative power. Make it a float, as in 2.0 ** -n.")


def check_float_power(line: Line, base: Operand, exponent: Operand, result: Operand) -> None:
    """After a power of numbers. Without a finite result, Python's floats raise or turn complex, and NumPy's go on."""
    if not (base.is_number and exponent.is_number and result.is_float):
        return
    had_numbers = line.all(line.is_finite(line.as_double(base)), line.is_finite(line.as_double(exponent)))
    line.refuse_if(
        line.all(had_numbers, line.builder.not_(line.is_finite(line.as_double(result)))),
        "a power has no finite result: it is too large, or a root of a negative number, or a negative power of 0. "
        "Bound the operands, or use np.power to get inf or nan.",
    )


def check_negation(line: Line, number: Operand) -> None:
    """Before -x or abs(x)."""
    if isinstance(number.kind, types.Integer) and number.kind.signed:
        line.refuse_if(line.builder.icmp_signed("==", line.as_word(number), WORD(number.kind.minval)), _OVERFLOW)


def check_conversion(line: Line, number: Operand, kind: Any) -> None:
    """Before a float is converted to the integer type `kind`."""
    if not number.is_float:
        return
    double = line.as_double(number)
    with cgutils.if_unlikely(line.builder, line.builder.not_(_fits(line, double, kind))):
        line.raise_if(line.is_nan(double), ValueError, "cannot convert float NaN to integer")
        is_infinite = line.builder.not_(line.is_finite(double))
        line.raise_if(is_infinite, OverflowError, "cannot convert float infinity to integer")
        line.refuse_if(cgutils.true_bit, f"a float is out of range for {kind}. Keep it as a float, or bound it first.")


def check_stored(line: Line, number: Operand, kind: Any) -> None:
    """Before a number is stored in an array or a field whose values are of type `kind`."""
    if not isinstance(kind, types.Integer):
        return
    check_conversion(line, number, kind)
    if number.is_integer and kind.bitwidth < 64:
        line.raise_if(_is_outside(line, line.as_word(number), kind), OverflowError, f"integer out of bounds for {kind}")


def check_math(line: Line, name: str, arguments: list[Operand], result: Operand) -> None:
    """After a function of `math`, which raises in Python where C gives NaN or an infinity."""
    if not (result.is_float and all(argument.is_number for argument in arguments)):
        return
    builder = line.builder
    value = line.as_double(result)
    given = [line.as_double(argument) for argument in arguments]
    with cgutils.if_unlikely(builder, builder.not_(line.is_finite(value))):
        had_no_nan = line.all(*(builder.not_(line.is_nan(one)) for one in given))
        line.raise_if(line.all(had_no_nan, line.is_nan(value)), ValueError, "math domain error")
        were_finite = line.all(*map(line.is_finite, given))
        if name in _WITH_POLES:
            line.raise_if(were_finite, ValueError, "math domain error")
        elif name not in ("hypot", "degrees"):  # those give infinity in Python too
            line.raise_if(were_finite, OverflowError, "math range error")
