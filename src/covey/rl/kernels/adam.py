"""Adam over a flat parameter vector, with clipping by the global norm."""

import math

import numpy as np

from covey.common.arrays import Floats
from covey.rl.kernels.jit import inner
from covey.rl.kernels.layout import NORM_LANES
from covey.rl.kernels.simd import multiply_add

BETA1, BETA2 = 0.9, 0.999
ZERO = np.float32(0)
# A moment that decays for long would turn denormal, which some CPUs multiply very slowly.
NEGLIGIBLE = np.float32(1e-30)


@inner
def norm(gradient: Floats, scratch: Floats) -> float:
    """Summed in NORM_LANES separate lanes, which vectorises without reordering any sum."""
    for lane in range(NORM_LANES):
        scratch[lane] = ZERO
    for start in range(0, len(gradient), NORM_LANES):
        part = gradient[start : start + NORM_LANES]
        for lane in range(len(part)):
            scratch[lane] = multiply_add(part[lane], part[lane], scratch[lane])
    total = 0.0
    for lane in range(NORM_LANES):
        total += scratch[lane]
    return math.sqrt(total)


@inner
def adam_step(
    parameters: Floats,
    gradient: Floats,
    first: Floats,
    second: Floats,
    step: int,
    learning_rate: float,
    epsilon: float,
    gradient_scale: float,
) -> None:
    """Take step number `step`, counted from 1."""
    correction = math.sqrt(1 - math.pow(BETA2, float(step)))
    step_size = np.float32(-learning_rate * correction / (1 - math.pow(BETA1, float(step))))
    floor, scale = np.float32(epsilon * correction), np.float32(gradient_scale)
    for index in range(len(parameters)):
        slope = gradient[index] * scale
        mean = multiply_add(np.float32(1 - BETA1), slope - first[index], first[index])
        square = multiply_add(np.float32(1 - BETA2), slope * slope - second[index], second[index])
        first[index] = ZERO if abs(mean) < NEGLIGIBLE else mean
        second[index] = ZERO if square < NEGLIGIBLE else square
        parameters[index] = multiply_add(step_size, mean / (np.sqrt(square) + floor), parameters[index])
