"""The kernel for ops that work lane by lane. exp, log and tanh are covey's own, since C libraries round differently."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from numba.core import cgutils

from covey.array.cpu.jit import shared
from covey.array.cpu.layout import (
    ELEMENTWISE,
    FLOAT,
    HEADER,
    LANE_STRIDE,
    LANES,
    LENGTH,
    OP,
    OPERAND_WORDS,
    ROW_STRIDE,
)
from covey.array.cpu.simd import FLOATS, WORD, Address, Lanes, emitted, loop, switch
from covey.array.hashing import uniform_bits, uniform_from

# tanh(x) = x P(x²) / Q(x²), highest power first. A minimax fit on [0, 9], with a relative error of 2e-8.
TANH_NUMERATOR = 1.34198249e-08, 2.06612647e-05, 0.0034989962, 0.133839804, 1.0
TANH_DENOMINATOR = 7.80473059e-07, 0.000329103858, 0.0258902068, 0.467173019, 1.0
TANH_SATURATION = 9.25  # where the fit is just above 1, so that large values are clamped to exactly 1

LEAST_EXPONENT, MOST_EXPONENT = -86.5, 89.0  # below, exp is taken for 0. Above, it is infinite
LOG_TWO_HIGH, LOG_TWO_LOW = 0.693359375, math.log(2) - 0.693359375  # the first has few bits, so its multiples are exact
ROUNDER = 1.5 * 2**23  # adding it rounds to a whole number, which is then the sum's lowest bits
FRACTION_BITS, EXPONENT_BIAS = 23, 127
ROOT_OF_HALF_BITS, ONE_BITS = 0x3F3504F3, 0x3F800000
NEGLIGIBLE_MOMENT = 1e-30  # x86 and Arm differ in how they round at the edge of the denormal numbers


def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    total = x.multiply_add(*coefficients[:2])
    for coefficient in coefficients[2:]:
        total = total.multiply_add(x, coefficient)
    return total


def _clamped(x: Lanes, low: float, high: float) -> Lanes:
    x = x.choose(">", high, high, x)  # written so that NaN passes through
    return x.choose("<", low, low, x)


def _tanh(x: Lanes) -> Lanes:
    x = _clamped(x, -TANH_SATURATION, TANH_SATURATION)
    return _clamped(x * _polynomial(TANH_NUMERATOR, x * x) / _polynomial(TANH_DENOMINATOR, x * x), -1, 1)


def _exp_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """`half` and `rest`, so that exp(x) is 2 * half * (1 + rest). `half` is a power of two."""
    x = _clamped(x, LEAST_EXPONENT, MOST_EXPONENT)
    rounded = x.multiply_add(1 / math.log(2), ROUNDER)
    power = rounded - ROUNDER
    left = power.multiply_add(-LOG_TWO_LOW, power.multiply_add(-LOG_TWO_HIGH, x))
    series = _polynomial(tuple(1 / math.factorial(order) for order in range(7, 1, -1)), left)
    half = ((rounded.bits() + (EXPONENT_BIAS - 1)) << FRACTION_BITS).as_floats()
    return half, (left * left).multiply_add(series, left)


def _exp(x: Lanes) -> Lanes:
    half, rest = _exp_parts(x)
    return x.choose("<", LEAST_EXPONENT, 0, half.multiply_add(rest, half) * 2)


def _expm1(x: Lanes) -> Lanes:
    half, rest = _exp_parts(x)
    return half.multiply_add(rest, half - 0.5) * 2


def _log(x: Lanes) -> Lanes:
    """x is 2**power times a number near 1, whose logarithm is twice an inverse hyperbolic tangent."""
    exponent = (x.bits() + (ONE_BITS - ROOT_OF_HALF_BITS)) >> FRACTION_BITS
    near_one = (x.bits() - (exponent << FRACTION_BITS) + ONE_BITS).as_floats()
    ratio = (near_one - 1) / (near_one + 1)
    rest = ratio * _polynomial((2 / 9, 2 / 7, 2 / 5, 2 / 3, 2), ratio * ratio)
    power = (exponent - EXPONENT_BIAS).converted()
    finite = power.multiply_add(LOG_TWO_HIGH, power.multiply_add(LOG_TWO_LOW, rest))
    return x.choose(">", 0, x.choose("<", math.inf, finite, x), x.choose("==", 0, -math.inf, math.nan))


def _floor(x: Lanes) -> Lanes:
    toward_zero = x.truncated().converted()
    return abs(x).choose("<", 2**FRACTION_BITS, toward_zero.choose(">", x, toward_zero - 1, toward_zero), x)


def larger(a: Lanes, b: Lanes) -> Lanes:
    """NaN if either is."""
    return a.choose("==", a, a.choose(">", b, a, b), a)


def _adam(
    weight: Lanes,
    first: Lanes,
    second: Lanes,
    gradient: Lanes,
    step_size: Lanes,
    gradient_scale: Lanes,
    epsilon: Lanes,
    first_rate: Lanes,
    second_rate: Lanes,
    kept: Lanes,
) -> tuple[Lanes, Lanes, Lanes]:
    """The new weight and moments. `step_size` and `epsilon` include the corrections for the moments' bias."""
    gradient = gradient * gradient_scale
    first = (gradient - first).multiply_add(first_rate, first)
    second = (gradient * gradient - second).multiply_add(second_rate, second)
    weight = step_size.multiply_add(first / (second.sqrt() + epsilon), weight * kept)
    return weight, abs(first).choose("<", NEGLIGIBLE_MOMENT, 0, first), second.choose("<", NEGLIGIBLE_MOMENT, 0, second)


def _adam_root(step: Lanes, log_second_beta: Lanes) -> Lanes:
    return (-_expm1(step * log_second_beta)).sqrt()


_FUNCTIONS: dict[str, Callable[..., Lanes]] = {
    "identity": lambda x: x,
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "minimum": lambda a, b: a.choose("==", a, a.choose("<", b, a, b), a),
    "maximum": larger,
    "where": lambda condition, a, b: condition.choose("==", 0, b, a),
    "lerp": lambda start, end, share: share.multiply_add(end - start, start),
    "product_plus": lambda a, b, c: a * b + c,  # with two roundings, so that fusing them changes no bit
    "less": lambda a, b: a.choose("<", b, 1, 0),
    "less_equal": lambda a, b: a.choose("<=", b, 1, 0),
    "equal": lambda a, b: a.choose("==", b, 1, 0),
    "negative": lambda x: -x,
    "abs": lambda x: abs(x),
    "square": lambda x: x * x,
    "sqrt": Lanes.sqrt,
    "floor": _floor,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "tanh": _tanh,
    "sigmoid": lambda x: x.filled(1) / (_exp(-x) + 1),
    "relu": lambda x: x.choose("<", 0, 0, x),
    "tanh_gradient": lambda g, y: g * (-y).multiply_add(y, 1),
    "sigmoid_gradient": lambda g, y: g * (-y).multiply_add(y, y),
    "relu_gradient": lambda g, y: y.choose(">", 0, g, 0),
    "adam_step_size": lambda rate, step, log_first, log_second: (
        rate * _adam_root(step, log_second) / _expm1(step * log_first)
    ),
    "adam_epsilon": lambda epsilon, step, log_second: epsilon * _adam_root(step, log_second),
    "hashed_uniform": lambda seed, index: uniform_from(uniform_bits(seed.truncated(), index.truncated()).converted()),
}
ADAM_RESULTS, ADAM_VECTORS = 3, 5  # of its first operands. The others are scalars


def _emit_op(builder: Any, op: str, words: Address, places: Address, rows: Any, spares: list[Address]) -> None:
    if op == "adam":
        operands, results, vectors = len(inspect.signature(_adam).parameters), ADAM_RESULTS, ADAM_VECTORS
    else:
        operands = vectors = 1 + len(inspect.signature(_FUNCTIONS[op]).parameters)
        results = 1
    starts = [Address(builder, places.word(OPERAND_WORDS * operand)) for operand in range(operands)]
    row_strides = [words.word(HEADER + OPERAND_WORDS * operand + ROW_STRIDE) for operand in range(vectors)]
    lane_strides = [words.word(HEADER + OPERAND_WORDS * operand + LANE_STRIDE) for operand in range(vectors)]
    scalars, length = [start.spread() for start in starts[vectors:]], words.word(LENGTH)

    with loop(builder, 0, rows) as row:
        sources = [start.step(row, stride) for start, stride in zip(starts, row_strides, strict=False)]
        for operand in range(results, vectors):
            # One that is the same in all lanes is read from a spare vector, so that a single loop serves every case.
            is_spread = builder.icmp_signed("==", lane_strides[operand], WORD(0))
            with builder.if_then(is_spread):
                spares[operand].store(sources[operand].spread().vector)
            sources[operand] = Address(
                builder, builder.select(is_spread, spares[operand].pointer, sources[operand].pointer)
            )
        with loop(builder, 0, length, LANES) as lane:
            outputs = [source.step(lane, FLOAT) for source in sources[:results]]
            values = [sources[at].step(lane, lane_strides[at]).vector() for at in range(results, vectors)]
            if op == "adam":
                found: tuple[Lanes, ...] = _adam(*(output.vector() for output in outputs), *values, *scalars)
            else:
                found = (_FUNCTIONS[op](*values),)
            for output, value in zip(outputs, found, strict=True):
                output.store(value.vector)


def _emit_elementwise(builder: Any, instruction: Any, places: Any, rows: Any) -> None:
    words, addresses = Address(builder, instruction), Address(builder, places)
    spares = [Address(builder, cgutils.alloca_once(builder, FLOATS)) for _ in range(ADAM_VECTORS)]
    for op in switch(builder, words.word(OP), len(ELEMENTWISE)):
        _emit_op(builder, ELEMENTWISE[op], words, addresses, rows, spares)


_elementwise = emitted(_emit_elementwise)


@shared("void(i8, i8, i8)")
def elementwise(instruction: int, places: int, rows: int) -> None:
    """As for every kernel of the interpreter, the operands' addresses lie OPERAND_WORDS apart from `places` on."""
    _elementwise(instruction, places, rows)
