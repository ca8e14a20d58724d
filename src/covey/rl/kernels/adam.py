"""Adam over a flat parameter vector, with clipping by the global norm. Lengths are multiples of LANES."""

import math

from covey.common.arrays import Floats
from covey.rl.kernels.jit import POINTER, shared
from covey.rl.kernels.layout import LANES, NORM_LANES
from covey.rl.kernels.simd import Lanes, at, lanewise
from covey.rl.kernels.team import TEAM, Team, in_parts, share_of

BETA1, BETA2 = 0.9, 0.999
# A moment that decays for long would turn denormal, which some CPUs multiply very slowly.
NEGLIGIBLE = 1e-30


@lanewise
def _clear(sums: Lanes) -> None:
    sums.set(0)


@lanewise
def _add_squares(sums: Lanes, values: Lanes) -> None:
    sums.set(values.multiply_add(values, sums))


@shared(f"void(i8, i8, {POINTER}, i8, i8, {POINTER})")
def _squares_part(part: int, parts: int, gradient: Floats, start: int, stop: int, sums: Floats) -> None:
    """Summed in NORM_LANES separate lanes, which vectorises without reordering any sum. A start of 0 clears them."""
    first, lanes = share_of(NORM_LANES, LANES, part, parts)
    if not start:
        _clear(lanes, at(sums, first))
    for block in range(start - start % NORM_LANES + first, stop, NORM_LANES):
        skipped = max(0, start - block)
        _add_squares(min(lanes, stop - block) - skipped, at(sums, first + skipped), at(gradient, block + skipped))


add_squares = in_parts(_squares_part)


@shared(f"f8({POINTER})")
def root_of(sums: Floats) -> float:
    total = 0.0
    for lane in range(NORM_LANES):
        total += sums[lane]
    return math.sqrt(total)


@shared(f"f8({TEAM}, {POINTER}, i8, {POINTER})")
def norm(team: Team, gradient: Floats, length: int, scratch: Floats) -> float:
    add_squares(team, gradient, 0, length, scratch)
    return root_of(scratch)


@lanewise
def _step(weight: Lanes, gradient: Lanes, first: Lanes, second: Lanes, size: Lanes, floor: Lanes, scale: Lanes) -> None:
    slope = gradient * scale
    mean = (slope - first).multiply_add(1 - BETA1, first)
    square = (slope * slope - second).multiply_add(1 - BETA2, second)
    first.set(abs(mean).choose("<", NEGLIGIBLE, 0, mean))
    second.set(square.choose("<", NEGLIGIBLE, 0, square))
    weight.set(size.multiply_add(mean / (square.sqrt() + floor), weight))


@shared(f"void(i8, i8, i8, {POINTER}, {POINTER}, {POINTER}, {POINTER}, i8, f8, f8, f8)")
def _adam_part(
    part: int,
    parts: int,
    length: int,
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
    size, floor = -learning_rate * correction / (1 - math.pow(BETA1, float(step))), epsilon * correction
    start, own = share_of(length, LANES, part, parts)
    _step(
        own,
        at(parameters, start),
        at(gradient, start),
        at(first, start),
        at(second, start),
        size,
        floor,
        gradient_scale,
    )


adam_step = in_parts(_adam_part)
