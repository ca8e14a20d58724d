"""Rules for torch's elementwise ops, by their ATen names. At ties and kinks, the gradients are torch's too."""

import math
import operator
from collections.abc import Callable

import numpy as np

from covey import array as xp
from covey.array import Array, Operand
from covey.nn.reading.errors import Unsupported

Rule = Callable[..., object]  # takes an op's arguments, with arrays for its tensors

_LARGEST = float(np.finfo(np.float32).max)
# The logit of the normal CDF is x times this polynomial in x squared. A fit, whose CDF is off by less than 1e-7.
_NORMAL_LOGIT = (
    1.59576834,
    0.0726715923,
    -7.03350855e-05,
    -0.000108681148,
    7.60564879e-06,
    -2.40545054e-07,
    2.88210054e-09,
)


def truncated(x: Array) -> Array:
    return xp.where(x < 0, -xp.floor(-x), xp.floor(x))


def safe_sqrt(x: Array) -> Array:
    """A square root whose gradient at 0 is 0, as that of torch's norms is."""
    return xp.where(x == 0, 0, xp.sqrt(xp.where(x == 0, 1, x)))


def _divide(a: Operand, b: Operand, rounding_mode: str | None = None) -> Array:
    quotient = xp.asarray(a) / b
    if rounding_mode is None:
        return quotient
    return xp.floor(quotient) if rounding_mode == "floor" else truncated(quotient)


def _power(base: Operand, exponent: Operand) -> Array:
    if isinstance(exponent, Array) and exponent.op == "constant" and not exponent.shape:
        exponent = exponent.options[0]
    if not isinstance(exponent, int | float):
        if not (isinstance(base, int | float) and base > 0):
            raise Unsupported("with a tensor as the exponent")
        return xp.exp(exponent * math.log(base))
    x = xp.asarray(base)
    if exponent == int(exponent) or exponent < 1:
        return x**exponent
    return xp.where(x == 0, 0, xp.where(x == 0, 1, x) ** exponent)  # log(0) would make the gradient NaN


def _round(x: Array) -> Array:
    """To the nearest whole number, and halves to the even one."""
    below = xp.floor(x)
    is_odd = below != 2 * xp.floor(below / 2)
    return below + xp.where(x - below == 0.5, is_odd, x - below > 0.5)


def _nan_to_num(x: Array, nan: float | None = None, posinf: float | None = None, neginf: float | None = None) -> Array:
    x = xp.where(x == x, x, nan or 0.0)
    x = xp.where(x == math.inf, _LARGEST if posinf is None else posinf, x)
    return xp.where(x == -math.inf, -_LARGEST if neginf is None else neginf, x)


def _normal_cdf(x: Array) -> Array:
    squared = xp.minimum(xp.square(x), 36)  # the fit ends there, where the CDF is 0 or 1 in float32
    polynomial = xp.asarray(_NORMAL_LOGIT[-1])
    for coefficient in reversed(_NORMAL_LOGIT[:-1]):
        polynomial = polynomial * squared + coefficient
    return xp.sigmoid(x * polynomial)


def _gelu(x: Array, approximate: str = "none") -> Array:
    if approximate == "none":
        return x * _normal_cdf(x)
    scale = math.sqrt(8 / math.pi)
    return x * xp.sigmoid(x * (scale + scale * 0.044715 * xp.square(x)))


def _elu(x: Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Array:
    return xp.where(x > 0, x, xp.expm1(xp.minimum(x, 0) * input_scale) * alpha) * scale


def _softplus(x: Array, beta: float = 1, threshold: float = 20) -> Array:
    smooth = xp.softplus(x * beta) * (1 / beta)
    if threshold >= 20:  # the two sides agree in float32
        return smooth
    return xp.where(x * beta > threshold, x, smooth)


def _hardtanh(x: Array, low: float = -1, high: float = 1) -> Array:
    return xp.minimum(high, xp.maximum(low, x))  # in this order, the limits take the gradient of a tie


def _leaky_relu(x: Array, slope: Operand = 0.01) -> Array:
    return xp.where(x > 0, x, x * slope)


RULES: dict[str, Rule] = {
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": operator.mul,
    "div": _divide,
    "floor_divide": lambda a, b: _divide(a, b, "floor"),
    "remainder": lambda a, b: a - b * _divide(a, b, "floor"),
    "addcmul": lambda x, a, b, value=1: x + a * b * value,
    "addcdiv": lambda x, a, b, value=1: x + a / b * value,
    "lerp": xp.lerp,
    "neg": operator.neg,
    "abs": abs,
    "sign": xp.sign,
    "sgn": xp.sign,
    "reciprocal": lambda x: 1 / x,
    "pow": _power,
    "sqrt": xp.sqrt,
    "rsqrt": lambda x: 1 / xp.sqrt(x),
    "exp": xp.exp,
    "expm1": xp.expm1,
    "log": xp.log,
    "log1p": lambda x: xp.log(1 + x),
    "log2": lambda x: xp.log(x) / math.log(2),
    "log10": lambda x: xp.log(x) / math.log(10),
    "erf": lambda x: 2 * _normal_cdf(x * math.sqrt(2)) - 1,
    "floor": xp.floor,
    "ceil": lambda x: -xp.floor(-x),
    "trunc": truncated,
    "round": _round,
    # Choices
    "where": xp.where,
    "masked_fill": lambda x, mask, value: xp.where(mask, value, x),
    "clamp": xp.clip,
    "clamp_min": xp.maximum,
    "clamp_max": xp.minimum,
    "maximum": lambda a, b: 0.5 * xp.maximum(a, b) + 0.5 * xp.maximum(b, a),  # a tie shares its gradient
    "minimum": lambda a, b: 0.5 * xp.minimum(a, b) + 0.5 * xp.minimum(b, a),
    "nan_to_num": _nan_to_num,
    # Truth values
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isneginf": lambda x: x == -math.inf,
    **dict.fromkeys(("logical_not", "bitwise_not"), operator.invert),
    **dict.fromkeys(("logical_and", "bitwise_and"), operator.and_),
    **dict.fromkeys(("logical_or", "bitwise_or"), operator.or_),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), lambda a, b: (a != 0) != (b != 0)),
    # Activations
    "relu": xp.relu,
    "tanh": xp.tanh,
    "sigmoid": xp.sigmoid,
    "elu": _elu,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "leaky_relu": _leaky_relu,
    "_prelu_kernel": _leaky_relu,
    "gelu": _gelu,
    "silu": lambda x: x * xp.sigmoid(x),
    "softplus": _softplus,
    "mish": lambda x: x * xp.tanh(xp.softplus(x)),
    "log_sigmoid_forward": lambda x: [-xp.softplus(-x)],
    "hardtanh": _hardtanh,
    "hardsigmoid": lambda x: _hardtanh(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * _hardtanh(x + 3, 0, 6) / 6,
    "threshold": lambda x, threshold, value: xp.where(x <= threshold, value, x),
    # Copies. The recorder broadcasts each result to its tensor's shape, and rounds it as its type requires.
    "clone": lambda x, **_: x,
    "_to_copy": lambda x, **_: x,
    "copy": lambda x, source, non_blocking=False: source,
    "fill": lambda x, value: xp.asarray(value),
    "zero": lambda x: xp.asarray(0.0),
}
