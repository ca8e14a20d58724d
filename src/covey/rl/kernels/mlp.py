"""Forward and backward passes through one tower of dense layers, for at most CHUNK_ROWS rows.

Threads share the forward pass by rows, and the backward pass by a layer's columns. So none adds to another's sums.
"""

from covey.common.arrays import Floats, Ints
from covey.rl.kernels.jit import POINTER, shared
from covey.rl.kernels.layout import (
    ACTIVATION,
    BIASES,
    INPUTS,
    OUTPUT,
    RELU,
    STRIDE,
    TANH,
    UNIT_STEP,
    UNITS,
    WEIGHTS,
    WIDTH,
)
from covey.rl.kernels.matrix import product, transpose
from covey.rl.kernels.simd import Lanes, at, dot, lanewise
from covey.rl.kernels.team import TEAM, Team, column_share, in_parts, share_of

LAYERS = "i8[:, ::1]"

# tanh(x) = x P(x²) / Q(x²), highest power first. A minimax fit on [0, 9], with a relative error of 2e-8.
NUMERATOR = 1.34198249e-08, 2.06612647e-05, 0.0034989962, 0.133839804, 1.0
DENOMINATOR = 7.80473059e-07, 0.000329103858, 0.0258902068, 0.467173019, 1.0
SATURATION = 9  # tanh(9) rounds to 1 in float32


def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    total = x.multiply_add(*coefficients[:2])
    for coefficient in coefficients[2:]:
        total = total.multiply_add(x, coefficient)
    return total


def _clamp(x: Lanes, limit: float) -> Lanes:
    x = x.choose(">", limit, limit, x)  # written so that NaN passes through
    return x.choose("<", -limit, -limit, x)


@lanewise
def _tanh(values: Lanes) -> None:
    x = _clamp(values, SATURATION)
    values.set(_clamp(x * _polynomial(NUMERATOR, x * x) / _polynomial(DENOMINATOR, x * x), 1))


@lanewise
def _through_tanh(deltas: Lanes, outputs: Lanes) -> None:
    deltas.set(deltas * (-outputs).multiply_add(outputs, 1))


@lanewise
def _through_relu(deltas: Lanes, outputs: Lanes) -> None:
    deltas.set(outputs.choose(">", 0, deltas, 0))


@shared(f"void(i8, i8, {LAYERS}, {POINTER}, {POINTER}, i8, {POINTER})")
def forward_part(
    part: int, parts: int, layers: Ints, parameters: Floats, inputs: Floats, all_rows: int, activations: Floats
) -> None:
    """Leave each layer's output in `activations`, at its OUTPUT offset."""
    first, rows = share_of(all_rows, 2, part, parts)
    source_stride = source_width = layers[0, INPUTS]
    source = at(inputs, first * source_stride)
    for depth in range(len(layers)):
        width, stride, activation = layers[depth, WIDTH], layers[depth, STRIDE], layers[depth, ACTIVATION]
        out = at(activations, layers[depth, OUTPUT] + first * stride)
        weights, biases = at(parameters, layers[depth, WEIGHTS]), at(parameters, layers[depth, BIASES])
        if layers[depth, UNIT_STEP] == 1:
            terms, is_relu = layers[depth, INPUTS], activation == RELU
            product(out, source, source_stride, 1, weights, biases, 0, rows, terms, width, stride, is_relu)
        else:
            for unit in range(layers[depth, UNITS]):
                bias, own = at(biases, unit), at(weights, unit * source_stride)
                for row in range(rows):
                    dot(at(out, row * stride + unit), bias, at(source, row * source_stride), own, source_width)
        if activation == TANH:
            _tanh(rows * stride, out)
        source, source_stride, source_width = out, stride, width


forward = in_parts(forward_part)


@shared(f"void(i8, i8, {LAYERS}, i8, {POINTER}, i8, {POINTER}, {POINTER}, {POINTER}, {POINTER})")
def _pass_down_part(
    part: int,
    parts: int,
    layers: Ints,
    depth: int,
    parameters: Floats,
    rows: int,
    activations: Floats,
    deltas: Floats,
    constants: Floats,
    scratch: Floats,
) -> None:
    """From the slope at one layer's sums to that at the sums of the layer below."""
    first, width = column_share(layers[depth - 1, WIDTH], part, parts)
    units, stride, below_stride = layers[depth, UNITS], layers[depth, STRIDE], layers[depth - 1, STRIDE]
    weights, below = layers[depth, WEIGHTS], layers[depth - 1, OUTPUT] + first
    by_unit = at(parameters, weights + first)
    if layers[depth, UNIT_STEP] == 1:
        by_unit = at(scratch, first)
        transpose(by_unit, below_stride, at(parameters, weights + first * stride), stride, width, units)
    delta, activation = at(deltas, layers[depth, OUTPUT]), layers[depth - 1, ACTIVATION]
    product(at(deltas, below), delta, stride, 1, by_unit, constants, 0, rows, units, width, below_stride, False)
    for row in range(rows):
        place = below + row * below_stride
        if activation == TANH:
            _through_tanh(width, at(deltas, place), at(activations, place))
        elif activation == RELU:
            _through_relu(width, at(deltas, place), at(activations, place))


_BACKWARD = f"{POINTER}, {POINTER}, i8, {POINTER}, {POINTER}, {POINTER}, b1, f4[::1], {POINTER}"


@shared(f"void(i8, i8, {LAYERS}, i8, {_BACKWARD})")
def _backward_part(
    part: int,
    parts: int,
    layers: Ints,
    depth: int,
    parameters: Floats,
    inputs: Floats,
    rows: int,
    activations: Floats,
    deltas: Floats,
    gradient: Floats,
    adds: bool,
    constants: Floats,
    scratch: Floats,
) -> None:
    """All that belongs to some units of one layer: the weights that lead on from them, their slopes, their biases."""
    first, width = column_share(layers[depth, WIDTH], part, parts)
    stride, own, zeros = layers[depth, STRIDE], layers[depth, OUTPUT] + first, at(constants, 0)
    if depth + 1 < len(layers):
        outputs, above, step = at(activations, own), at(deltas, layers[depth + 1, OUTPUT]), layers[depth + 1, STRIDE]
        if layers[depth + 1, UNIT_STEP] == 1:
            out = at(gradient, layers[depth + 1, WEIGHTS] + first * step)
            units, start = max(0, min(width, layers[depth, UNITS] - first)), out if adds else zeros
            product(
                out, outputs, 1, stride, above, start, adds * step, units, rows, layers[depth + 1, WIDTH], step, False
            )
        else:
            out = at(gradient, layers[depth + 1, WEIGHTS] + first)
            units, start = layers[depth + 1, UNITS], out if adds else zeros
            product(out, above, 1, step, outputs, start, adds * stride, units, rows, width, stride, False)
        _pass_down_part(part, parts, layers, depth + 1, parameters, rows, activations, deltas, zeros, scratch)

    delta, out, one = at(deltas, own), at(gradient, layers[depth, BIASES] + first), at(constants, len(constants) - 1)
    product(out, one, 0, 0, delta, out if adds else zeros, 0, 1, rows, width, stride, False)
    if not depth:
        out, size = at(gradient, layers[0, WEIGHTS] + first), layers[0, INPUTS]
        product(out, inputs, 1, size, delta, out if adds else zeros, adds * stride, size, rows, width, stride, False)


_backward, _pass_down = in_parts(_backward_part), in_parts(_pass_down_part)


@shared(f"void({TEAM}, {LAYERS}, {_BACKWARD})")
def backward(
    team: Team,
    layers: Ints,
    parameters: Floats,
    inputs: Floats,
    rows: int,
    activations: Floats,
    deltas: Floats,
    gradient: Floats,
    adds: bool,
    constants: Floats,
    scratch: Floats,
) -> None:
    """Set `gradient`, or with `adds` add to it, from the loss's slope at the head.

    That slope is in `deltas`, which is laid out like `activations`. `constants` is a row of zeros followed by a one.
    """
    for top in range(len(layers) - 1, -1, -1):
        _backward(team, layers, top, parameters, inputs, rows, activations, deltas, gradient, adds, constants, scratch)


@shared(f"void({TEAM}, {LAYERS}, {POINTER}, i8, {POINTER}, {POINTER}, {POINTER}, {POINTER}, f4[:, ::1])")
def add_input_slopes(
    team: Team,
    layers: Ints,
    parameters: Floats,
    rows: int,
    activations: Floats,
    deltas: Floats,
    constants: Floats,
    scratch: Floats,
    slopes: Floats,
) -> None:
    """Like `backward`, but to the tower's last inputs, for each of which `slopes` has a column."""
    for depth in range(len(layers) - 1, 0, -1):
        _pass_down(team, layers, depth, parameters, rows, activations, deltas, constants, scratch)
    count, stride = slopes.shape[1], layers[0, STRIDE]
    for column in range(count):
        weights = at(parameters, layers[0, WEIGHTS] + (layers[0, INPUTS] - count + column) * stride)
        for row in range(rows):
            slope = at(slopes, row * count + column)
            dot(slope, slope, at(deltas, layers[0, OUTPUT] + row * stride), weights, layers[0, WIDTH])
