"""Forward and backward passes through one tower of dense layers, for at most CHUNK_ROWS rows."""

from typing import cast

import numpy as np
from numpy.polynomial import Polynomial

from covey.common.arrays import Floats, Ints
from covey.rl.kernels.jit import inner
from covey.rl.kernels.matrix import product, transpose
from covey.rl.kernels.simd import multiply_add
from covey.rl.network import ACTIVATION, BIASES, INPUTS, OUTPUT, RELU, STRIDE, TANH, UNITS, WEIGHTS, WIDTH

ZERO, ONE = np.float32(0), np.float32(1)
FEW_UNITS = 4
# Strides. As literals, Numba would compile `product` once for each mix of them.
SAME, NEXT = cast(int, np.int64(0)), cast(int, np.int64(1))


def _tanh_fraction(terms: int) -> tuple[tuple[np.float32, ...], tuple[np.float32, ...]]:
    """tanh(x) = x P(x²) / Q(x²), from Lambert's continued fraction. Highest power first."""
    square = Polynomial([0, 1])
    tail, rest = Polynomial([2 * terms - 1]), Polynomial([1])
    for odd in range(2 * terms - 3, 0, -2):
        tail, rest = odd * tail + square * rest, tail
    return tuple(np.float32(rest.coef[::-1] / tail.coef[0])), tuple(np.float32(tail.coef[::-1] / tail.coef[0]))  # type: ignore[arg-type]


NUMERATOR, DENOMINATOR = _tanh_fraction(13)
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
def _activate(values: Floats, activation: int) -> None:
    if activation == TANH:
        for index in range(len(values)):
            x = _clamp(values[index], SATURATION)
            values[index] = _clamp(x * _polynomial(NUMERATOR, x * x) / _polynomial(DENOMINATOR, x * x), ONE)
    elif activation == RELU:
        for index in range(len(values)):
            values[index] = ZERO if values[index] < ZERO else values[index]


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
    source, source_stride = inputs, layers[0, INPUTS]
    for layer in layers:
        stride = layer[STRIDE]
        out = activations[layer[OUTPUT] : layer[OUTPUT] + rows * stride]
        weights, biases = parameters[layer[WEIGHTS] :], parameters[layer[BIASES] :]
        product(out, source, source_stride, NEXT, weights, biases, SAME, rows, layer[INPUTS], layer[WIDTH], stride)
        _activate(out, layer[ACTIVATION])
        source, source_stride = out, stride


@inner
def backward(
    layers: Ints,
    parameters: Floats,
    inputs: Floats,
    rows: int,
    activations: Floats,
    deltas: Floats,
    gradient: Floats,
    scratch: Floats,
) -> None:
    """Add to `gradient`, given the loss's slope at the head in `deltas`, which is laid out like `activations`."""
    for depth in range(len(layers) - 1, -1, -1):
        layer = layers[depth]
        width, stride, delta = layer[WIDTH], layer[STRIDE], deltas[layer[OUTPUT] :]
        below = layers[max(depth - 1, 0)]
        source, source_stride = (activations[below[OUTPUT] :], below[STRIDE]) if depth else (inputs, layer[INPUTS])

        weights, biases = gradient[layer[WEIGHTS] :], gradient[layer[BIASES] :]
        scratch[0] = ONE
        product(biases, scratch, SAME, SAME, delta, biases, SAME, NEXT, rows, width, stride)
        zeros, transposed = scratch[:source_stride], scratch[source_stride:]
        if depth:
            for index in range(source_stride):
                zeros[index] = ZERO
        if depth and layer[UNITS] <= FEW_UNITS:
            # Most of a narrow head's vector is padding. Turned on its side, the product has none.
            product(
                transposed, delta, NEXT, stride, source, zeros, SAME, layer[UNITS], rows, below[WIDTH], source_stride
            )
            for unit in range(layer[UNITS]):
                for index in range(layer[INPUTS]):
                    weights[index * stride + unit] += transposed[unit * source_stride + index]
        else:
            product(weights, source, NEXT, source_stride, delta, weights, stride, layer[INPUTS], rows, width, stride)
        if depth:
            transpose(transposed, source_stride, parameters[layer[WEIGHTS] :], stride, below[WIDTH], layer[UNITS])
            out = deltas[below[OUTPUT] : below[OUTPUT] + rows * source_stride]
            product(out, delta, stride, NEXT, transposed, zeros, SAME, rows, layer[UNITS], below[WIDTH], source_stride)
            _through_activation(out, source, below[ACTIVATION])
