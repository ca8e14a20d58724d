"""What the compiled updates of DQN, SAC and TD3 share.

A learner's `state` has a row for each of the parameters, their targets, the gradient and Adam's moments. Its `work`
has the rows that passes through a network need. A group is a range of parameters with an optimiser of its own.
"""

import math

import numpy as np

from covey.common.arrays import Doubles, Floats, Ints
from covey.rl.kernels import mlp
from covey.rl.kernels.adam import adam_step, norm
from covey.rl.kernels.jit import POINTER, inlined, shared
from covey.rl.kernels.layout import LANES, OUTPUT, STRIDE
from covey.rl.kernels.mlp import LAYERS
from covey.rl.kernels.simd import Lanes, at, lanewise
from covey.rl.kernels.team import THREADS, everyone, in_parts, share_of

PARAMETERS, TARGETS, GRADIENT, FIRST_MOMENT, SECOND_MOMENT = range(5)
ACTIVATIONS, DELTAS, SCRATCH, CRITIC_INPUTS = range(4)
START, STOP, STEPS = range(3)  # of a group
RATE, NORM = range(2)  # of a group too
NEGLIGIBLE = 1e-20  # smaller slopes would become denormal numbers, which some CPUs multiply very slowly

Own = tuple[Ints, Floats, Floats, Floats]  # the threads, the state, the work, the constants
OWN = f"Tuple(({THREADS}, f4[:, ::1], f4[:, ::1], f4[::1]))"
LEARNER = f"{OWN}, i8[:, ::1], f8[:, ::1], f8[::1]"  # the first arguments of `NativeLearner._call`
BATCH = "f4[:, ::1], f4[:, :, ::1], f4[:, ::1], f4[:, ::1]"  # its observations are flat on each side


@inlined
def head_at(layers: Ints, row: int) -> int:
    """Where a row's outputs lie among the activations, and their slopes among the deltas."""
    return int(layers[-1, OUTPUT] + row * layers[-1, STRIDE])


@inlined
def squashed(output: float) -> float:
    """The C library's tanh in single precision rounds differently on Arm and on x86-64."""
    return np.float32(math.tanh(np.float64(output)))  # type: ignore[return-value]


@inlined
def slope(value: float) -> np.float32:
    return np.float32(0.0 if abs(value) < NEGLIGIBLE else value)


@inlined
def huber(error: float, threshold: float) -> tuple[float, float]:
    """The loss and its slope. An infinite threshold gives half the square."""
    clipped = min(max(error, -threshold), threshold)
    return clipped * (error - 0.5 * clipped), clipped


@shared(f"void({OWN}, {LAYERS}, i8, {POINTER}, i8)")
def forward(own: Own, layers: Ints, weights: int, inputs: Floats, rows: int) -> None:
    """`weights` is PARAMETERS or TARGETS."""
    threads, state, work, _ = own
    mlp.forward(everyone(threads), layers, state[weights], inputs, rows, work[ACTIVATIONS])


@shared(f"void({OWN}, {LAYERS}, {POINTER}, i8, b1)")
def backward(own: Own, layers: Ints, inputs: Floats, rows: int, adds: bool) -> None:
    threads, state, work, constants = own
    activations, deltas, scratch, gradient = work[ACTIVATIONS], work[DELTAS], work[SCRATCH], state[GRADIENT]
    mlp.backward(
        everyone(threads),
        layers,
        state[PARAMETERS],
        inputs,
        rows,
        activations,
        deltas,
        gradient,
        adds,
        constants,
        scratch,
    )


@shared(f"void({OWN}, {LAYERS}, i8, f4[:, ::1])")
def add_action_slopes(own: Own, layers: Ints, rows: int, slopes: Floats) -> None:
    threads, state, work, constants = own
    activations, deltas = work[ACTIVATIONS], work[DELTAS]
    mlp.add_input_slopes(
        everyone(threads), layers, state[PARAMETERS], rows, activations, deltas, constants, work[SCRATCH], slopes
    )


@shared(f"void({POINTER}, i8, i8, f4[:, ::1], {POINTER})")
def lay_out_for_critics(observations: Floats, size: int, rows: int, actions: Floats, inputs: Floats) -> None:
    """Each row of `inputs` gets an observation, and then an action."""
    count = actions.shape[1]
    for row in range(rows):
        source, target = at(observations, row * size), at(inputs, row * (size + count))
        for column in range(size):
            target[column] = source[column]
        for column in range(count):
            target[size + column] = actions[row, column]


@shared("void(i8[:, ::1], i8[:, ::1], f4[:, ::1], f4[:, ::1], i8, f8)")
def pull_to_taken(policy: Ints, critic: Ints, work: Floats, taken: Floats, rows: int, weight: float) -> None:
    """Add slopes towards the actions in the batch, in the unit of the Q values (Fujimoto and Gu 2021)."""
    size = 0.0
    for row in range(rows):
        size += abs(work[ACTIVATIONS, head_at(critic, row)]) / rows
    for row in range(rows):
        for column in range(taken.shape[1]):
            place = head_at(policy, row) + column
            gap = squashed(work[ACTIVATIONS, place]) - taken[row, column]
            work[DELTAS, place] = slope(work[DELTAS, place] + weight * size * gap)


@shared(f"b1({OWN}, i8[:, ::1], f8[:, ::1], i8, f8, f8)")
def optimise(own: Own, groups: Ints, numbers: Doubles, first: int, grad_clip: float, epsilon: float) -> bool:
    """An Adam step for each group from `first` on. Returns False, and takes none, if a gradient is not finite."""
    threads, state, work, _ = own
    for group in range(first, len(groups)):
        start = groups[group, START]
        numbers[group, NORM] = norm(
            everyone(threads), at(state[GRADIENT], start), groups[group, STOP] - start, work[SCRATCH]
        )
        if not math.isfinite(numbers[group, NORM]):
            return False
    for group in range(first, len(groups)):
        start = groups[group, START]
        groups[group, STEPS] += 1
        adam_step(
            everyone(threads),
            groups[group, STOP] - start,
            at(state[PARAMETERS], start),
            at(state[GRADIENT], start),
            at(state[FIRST_MOMENT], start),
            at(state[SECOND_MOMENT], start),
            groups[group, STEPS],
            numbers[group, RATE],
            epsilon,
            min(1.0, grad_clip / (numbers[group, NORM] + 1e-6)),
        )
    return True


@inlined
def total_norm(numbers: Doubles, first: int) -> float:
    total = 0.0
    for group in range(first, len(numbers)):
        total += numbers[group, NORM] ** 2
    return math.sqrt(total)


@lanewise
def _copy(target: Lanes, weight: Lanes) -> None:
    target.set(weight)


@lanewise
def _move(target: Lanes, weight: Lanes, share: Lanes) -> None:
    target.set(share.multiply_add(weight - target, target))


@shared(f"void(i8, i8, i8, {POINTER}, {POINTER}, f8)")
def _blend_part(part: int, parts: int, length: int, targets: Floats, parameters: Floats, tau: float) -> None:
    start, own = share_of(length, LANES, part, parts)
    if tau == 1:
        _copy(own, at(targets, start), at(parameters, start))
    else:
        _move(own, at(targets, start), at(parameters, start), tau)


_blend = in_parts(_blend_part)


@shared(f"void({THREADS}, f4[::1], f4[::1], f8)")
def blend(threads: Ints, targets: Floats, parameters: Floats, tau: float) -> None:
    _blend(everyone(threads), len(targets), targets, parameters, tau)
