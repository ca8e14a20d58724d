"""What the compiled updates of DQN, SAC and TD3 share.

A learner's `state` has a row for each of the parameters, their targets, the gradient and Adam's moments. Its `work`
has the rows that passes through a network need. A group is a range of parameters with an optimiser of its own.
"""

import math

import numpy as np

from covey.common.arrays import Doubles, Floats, Ints
from covey.rl.kernels import mlp
from covey.rl.kernels.adam import adam_step, norm
from covey.rl.kernels.jit import entry, inlined, inner
from covey.rl.kernels.layout import OUTPUT, STRIDE
from covey.rl.kernels.simd import multiply_add

PARAMETERS, TARGETS, GRADIENT, FIRST_MOMENT, SECOND_MOMENT = range(5)
ACTIVATIONS, DELTAS, SCRATCH, CRITIC_INPUTS = range(4)
START, STOP, STEPS = range(3)  # of a group
RATE, NORM = range(2)  # of a group too
NEGLIGIBLE = 1e-20  # smaller slopes would become denormal numbers, which some CPUs multiply very slowly

LEARNER = "f4[:, ::1], f4[:, ::1], f4[::1], i8[:, ::1], f8[:, ::1], f8[::1]"  # the arguments of `NativeLearner._bound`
BATCH = "f4[:, ::1], f4[:, :, ::1], f4[:, ::1], f4[:, ::1]"  # its observations are flat on each side


@inlined
def head_at(layers: Ints, row: int) -> int:
    """Where a row's outputs lie among the activations, and their slopes among the deltas."""
    return int(layers[-1, OUTPUT] + row * layers[-1, STRIDE])


@inlined
def slope(value: float) -> np.float32:
    return np.float32(0.0 if abs(value) < NEGLIGIBLE else value)


@inlined
def huber(error: float, threshold: float) -> tuple[float, float]:
    """The loss and its slope. An infinite threshold gives half the square."""
    clipped = min(max(error, -threshold), threshold)
    return clipped * (error - 0.5 * clipped), clipped


@inner
def forward(layers: Ints, parameters: Floats, inputs: Floats, rows: int, work: Floats) -> None:
    mlp.forward(layers, parameters, inputs, rows, work[ACTIVATIONS])


@inner
def backward(
    layers: Ints, inputs: Floats, rows: int, adds: bool, state: Floats, work: Floats, constants: Floats
) -> None:
    activations, deltas, scratch = work[ACTIVATIONS], work[DELTAS], work[SCRATCH]
    mlp.backward(
        layers, state[PARAMETERS], inputs, rows, activations, deltas, state[GRADIENT], adds, constants, scratch
    )


@inner
def add_action_slopes(layers: Ints, rows: int, state: Floats, work: Floats, constants: Floats, slopes: Floats) -> None:
    activations, deltas = work[ACTIVATIONS], work[DELTAS]
    mlp.add_input_slopes(layers, state[PARAMETERS], rows, activations, deltas, constants, work[SCRATCH], slopes)


@inner
def lay_out_for_critics(observations: Floats, size: int, rows: int, actions: Floats, inputs: Floats) -> None:
    """Each row of `inputs` gets an observation, and then an action."""
    count = actions.shape[1]
    for row in range(rows):
        source, target = observations[row * size :], inputs[row * (size + count) :]
        for column in range(size):
            target[column] = source[column]
        for column in range(count):
            target[size + column] = actions[row, column]


@inner
def optimise(
    state: Floats, work: Floats, groups: Ints, numbers: Doubles, first: int, grad_clip: float, epsilon: float
) -> bool:
    """An Adam step for each group from `first` on. Returns False, and takes none, if a gradient is not finite."""
    for group in range(first, len(groups)):
        numbers[group, NORM] = norm(state[GRADIENT, groups[group, START] : groups[group, STOP]], work[SCRATCH])
        if not math.isfinite(numbers[group, NORM]):
            return False
    for group in range(first, len(groups)):
        start, stop = groups[group, START], groups[group, STOP]
        groups[group, STEPS] += 1
        adam_step(
            state[PARAMETERS, start:stop],
            state[GRADIENT, start:stop],
            state[FIRST_MOMENT, start:stop],
            state[SECOND_MOMENT, start:stop],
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


@entry("void(f4[::1], f4[::1], f8)")
def blend(targets: Floats, parameters: Floats, tau: float) -> None:
    share = np.float32(tau)
    if tau == 1:
        for index in range(len(targets)):
            targets[index] = parameters[index]
    else:
        for index in range(len(targets)):
            targets[index] = multiply_add(share, parameters[index] - targets[index], targets[index])
