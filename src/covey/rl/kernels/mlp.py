"""Forward and backward passes through one tower of dense layers, for at most CHUNK_ROWS rows."""

from typing import cast

import numpy as np

from covey.common.arrays import Floats, Ints
from covey.rl.kernels.jit import inner
from covey.rl.kernels.layout import (
    ACTIVATION,
    BIASES,
    INPUT_STEP,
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
from covey.rl.kernels.simd import dot, multiply_add

ZERO, ONE = np.float32(0), np.float32(1)
# Strides and switches. As literals, Numba would compile `product` once for each mix of them.
SAME, NEXT = cast(int, np.int64(0)), cast(int, np.int64(1))
PLAIN, RECTIFIED = SAME, NEXT

# tanh(x) = x P(x²) / Q(x²), highest power first. A minimax fit on [0, 9], with a relative error of 2e-8.
NUMERATOR = tuple(map(np.float32, (1.34198249e-08, 2.06612647e-05, 0.0034989962, 0.133839804, 1.0)))
DENOMINATOR = tuple(map(np.float32, (7.80473059e-07, 0.000329103858, 0.0258902068, 0.467173019, 1.0)))
SATURATION = np.float32(9)  # tanh(9) rounds to 1 in float32


@inner
def _polynomial(coefficients: tuple[np.float32, ...], x: np.float32) -> np.float32:
    total = coefficients[0]
    for index in range(1, len(coefficients)):
        total = multiply_add(total, x, coefficients[index])
    return total


@inner
def _clamp(x: np.float32, limit: np.float32) -> np.float32:
    x = limit if x > limit else x  # written so that NaN passes through
    return -limit if x < -limit else x


@inner
def _tanh(values: Floats) -> None:
    for index in range(len(values)):
        x = _clamp(values[index], SATURATION)
        values[index] = _clamp(x * _polynomial(NUMERATOR, x * x) / _polynomial(DENOMINATOR, x * x), ONE)


@inner
def _through_activation(deltas: Floats, outputs: Floats, activation: int) -> None:
    if activation == TANH:
        for index in range(len(deltas)):
            deltas[index] *= multiply_add(-outputs[index], outputs[index], ONE)
    elif activation == RELU:
        for index in range(len(deltas)):
            deltas[index] = deltas[index] if outputs[index] > ZERO else ZERO


@inner
def forward(layers: Ints, parameters: Floats, inputs: Floats, rows: int, activations: Floats) -> None:
    """Leave each layer's output in `activations`, at its OUTPUT offset."""
    source, source_stride, source_width = inputs, layers[0, INPUTS], layers[0, INPUTS]
    for layer in layers:
        width, stride = layer[WIDTH], layer[STRIDE]
        out = activations[layer[OUTPUT] : layer[OUTPUT] + rows * stride]
        weights, biases = parameters[layer[WEIGHTS] :], parameters[layer[BIASES] :]
        if layer[UNIT_STEP] == 1:
            relu = RECTIFIED if layer[ACTIVATION] == RELU else PLAIN
            product(out, source, source_stride, NEXT, weights, biases, SAME, rows, layer[INPUTS], width, stride, relu)
        else:
            for unit in range(layer[UNITS]):
                bias, unit_weights = biases[unit:], weights[unit * source_stride :]
                for row in range(rows):
                    dot(out, row * stride + unit, bias, source, row * source_stride, unit_weights, source_width)
        if layer[ACTIVATION] == TANH:
            _tanh(out)
        source, source_stride, source_width = out, stride, width


@inner
def backward(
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
    zeros, one = constants, constants[len(constants) - 1 :]
    for depth in range(len(layers) - 1, -1, -1):
        layer, below = layers[depth], layers[max(depth - 1, 0)]
        units, width, stride, delta = layer[UNITS], layer[WIDTH], layer[STRIDE], deltas[layer[OUTPUT] :]
        source, source_stride = (activations[below[OUTPUT] :], below[STRIDE]) if depth else (inputs, layer[INPUTS])

        biases, weights = gradient[layer[BIASES] :], gradient[layer[WEIGHTS] :]
        product(biases, one, SAME, SAME, delta, biases if adds else zeros, SAME, NEXT, rows, width, stride, PLAIN)
        start, start_row = (weights, max(layer[INPUT_STEP], layer[UNIT_STEP])) if adds else (zeros, SAME)
        if layer[UNIT_STEP] == 1:
            product(
                weights, source, NEXT, source_stride, delta, start, start_row, layer[INPUTS], rows, width, stride, PLAIN
            )
        else:
            product(
                weights, delta, NEXT, stride, source, start, start_row, units, rows, below[WIDTH], source_stride, PLAIN
            )

        if depth:
            _pass_down(layer, below, parameters, rows, activations, deltas, zeros, scratch)


@inner
def _pass_down(
    layer: Ints,
    below: Ints,
    parameters: Floats,
    rows: int,
    activations: Floats,
    deltas: Floats,
    zeros: Floats,
    scratch: Floats,
) -> None:
    """From the slope at one layer's sums to that at the sums of the layer below."""
    units, stride, below_stride, by_unit = layer[UNITS], layer[STRIDE], below[STRIDE], parameters[layer[WEIGHTS] :]
    if layer[UNIT_STEP] == 1:
        transpose(scratch, below_stride, by_unit, stride, below[WIDTH], units)
        by_unit = scratch
    out = deltas[below[OUTPUT] : below[OUTPUT] + rows * below_stride]
    product(
        out, deltas[layer[OUTPUT] :], stride, NEXT, by_unit, zeros, SAME, rows, units, below[WIDTH], below_stride, PLAIN
    )
    _through_activation(out, activations[below[OUTPUT] :], below[ACTIVATION])


@inner
def add_input_slopes(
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
        _pass_down(layers[depth], layers[depth - 1], parameters, rows, activations, deltas, constants, scratch)
    first, count = layers[0], slopes.shape[1]
    for column in range(count):
        weights = parameters[first[WEIGHTS] + (first[INPUTS] - count + column) * first[STRIDE] :]
        for row in range(rows):
            slope = slopes[row, column:]
            dot(slope, 0, slope, deltas, first[OUTPUT] + row * first[STRIDE], weights, first[WIDTH])
