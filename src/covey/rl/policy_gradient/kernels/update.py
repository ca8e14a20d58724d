"""The minibatches of an update, and the forward passes that prepare it."""

import math

import numpy as np

from covey.common.arrays import Doubles, Floats, Ints
from covey.rl.kernels.adam import adam_step, add_squares, root_of
from covey.rl.kernels.jit import POINTER, entry, shared
from covey.rl.kernels.layout import (
    BIASES,
    CHUNK_ROWS,
    INPUT_STEP,
    INPUTS,
    OUTPUT,
    PARTS,
    STRIDE,
    UNIT_STEP,
    UNITS,
    WEIGHTS,
)
from covey.rl.kernels.mlp import LAYERS, backward, forward
from covey.rl.kernels.simd import at
from covey.rl.kernels.team import TEAM, THREADS, Team, everyone, in_parts, signal, subteam, wait_for
from covey.rl.policy_gradient.kernels import loss

FINITE, POLICY_NOT_FINITE, VALUE_NOT_FINITE, GRADIENT_NOT_FINITE = range(4)

Model = tuple[Ints, Ints, Ints, int]  # policy layers, value layers (none if shared), choices, free log-std units
# Observations, masks, actions, old distributions (none without a ratio), references, advantages, targets.
Rows = tuple[Floats, Floats, Floats, Doubles, Doubles, Floats, Floats]
Buffers = tuple[Floats, Floats, Doubles, Floats]  # work, gradient, new distribution, constants
OBSERVED, ACTIVATIONS, DELTAS, SCRATCH, SQUARES = range(5)  # rows of the work, of which each tower has its own

_MODEL = "Tuple((i8[:, ::1], i8[:, ::1], i8[::1], i8))"
_ROWS = "Tuple((f4[:, ::1], f4[:, ::1], f4[:, ::1], f8[:, :, ::1], f8[::1], f4[::1], f4[::1]))"
_BUFFERS = "Tuple((f4[:, :, ::1], f4[::1], f8[:, ::1], f4[::1]))"


@entry(f"void({THREADS}, {LAYERS}, f4[::1], f4[::1], f4[::1], f4[:, ::1])")
def predict(
    threads: Ints, layers: Ints, parameters: Floats, inputs: Floats, activations: Floats, heads: Floats
) -> None:
    """One tower's head for any number of rows."""
    output, stride = layers[-1, OUTPUT], layers[-1, STRIDE]
    for start in range(0, len(heads), CHUNK_ROWS):
        rows = min(CHUNK_ROWS, len(heads) - start)
        forward(everyone(threads), layers, parameters, at(inputs, start * layers[0, INPUTS]), rows, activations)
        for row in range(rows):
            for unit in range(heads.shape[1]):
                heads[start + row, unit] = activations[output + row * stride + unit]


@entry("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], i8[::1], f8, f8[:, :, ::1], f8[::1])")
def distributions(
    heads: Floats, masks: Floats, actions: Floats, choices: Ints, log_std_clip: float, out: Doubles, logs: Doubles
) -> None:
    """`logs` gets the actions' log-probabilities."""
    for row in range(len(heads)):
        loss.distribution(at(heads, row * heads.shape[1]), masks[row], choices, log_std_clip, out[row, 0], out[row, 1])
        logs[row] = loss.log_probability(actions[row], choices, out[row, 0], out[row, 1])


@shared(f"void(f4[:, ::1], i8[::1], i8, {POINTER})")
def _gather(observations: Floats, chunk: Ints, size: int, inputs: Floats) -> None:
    for row in range(len(chunk)):
        source, target = at(observations, chunk[row] * observations.shape[1]), at(inputs, row * size)
        for column in range(size):
            target[column] = source[column]


@shared(f"void({_MODEL}, {_ROWS}, i8[::1], f8, UniTuple(f8, 2), f8[::1], {POINTER}, {POINTER}, f8[:, ::1], f8[::1])")
def _policy_slopes(
    model: Model,
    data: Rows,
    chunk: Ints,
    weight: float,
    advantage_scaling: tuple[float, float],
    settings: Doubles,
    activations: Floats,
    deltas: Floats,
    new: Doubles,
    sums: Doubles,
) -> None:
    policy, _, choices, _ = model
    _, masks, actions, old, references, advantages, _ = data
    output, stride, log_std_clip = policy[-1, OUTPUT], policy[-1, STRIDE], settings[loss.LOG_STD_CLIP]
    for row in range(len(chunk)):
        sample, head, slopes = chunk[row], at(activations, output + row * stride), at(deltas, output + row * stride)
        advantage = (advantages[sample] - advantage_scaling[0]) * advantage_scaling[1]
        loss.distribution(head, masks[sample], choices, log_std_clip, new[0], new[1])
        then, reference = (old[sample], references[sample]) if len(old) else (new, 0.0)
        loss.policy_loss(new, then, reference, actions[sample], advantage, choices, settings, weight, slopes, sums)


@shared(f"void({LAYERS}, f4[::1], i8[::1], f8, f8[::1], {POINTER}, {POINTER}, f8[::1])")
def _value_slopes(
    critic: Ints,
    targets: Floats,
    chunk: Ints,
    weight: float,
    settings: Doubles,
    activations: Floats,
    deltas: Floats,
    sums: Doubles,
) -> None:
    for row in range(len(chunk)):
        place = critic[-1, OUTPUT] + critic[-1, UNITS] - 1 + row * critic[-1, STRIDE]
        deltas[place] = loss.value_loss(activations[place], targets[chunk[row]], settings, weight, sums)


@shared(f"void({LAYERS}, i8, i8, {POINTER})")
def _hold_free_units(policy: Ints, outputs: int, free_units: int, gradient: Floats) -> None:
    """A free log-std is a bias alone."""
    head = policy[-1]
    for unit in range(outputs - free_units, outputs):
        for index in range(head[INPUTS]):
            gradient[head[WEIGHTS] + index * head[INPUT_STEP] + unit * head[UNIT_STEP]] = np.float32(0)


@shared(
    f"void(i8, i8, {TEAM}, {_MODEL}, {POINTER}, {_ROWS}, i8[::1], UniTuple(f8, 2), f8[::1], {_BUFFERS}, f8[:, ::1], i8)"
)
def _gradient_part(
    part: int,
    parts: int,
    whole: Team,
    model: Model,
    parameters: Floats,
    data: Rows,
    minibatch: Ints,
    scaling: tuple[float, float],
    settings: Doubles,
    buffers: Buffers,
    all_sums: Doubles,
    turn: int,
) -> None:
    """A part is a tower, so that its weights stay in one core's cache. The squares must still be summed in order."""
    (policy, value, _, free_units), (observations, _, _, _, _, _, targets) = model, data
    (works, gradient, new, constants), team, weight = buffers, subteam(whole, part, parts), 1 / len(minibatch)
    inputs, activations = at(works[part, OBSERVED], 0), at(works[part, ACTIVATIONS], 0)
    deltas, scratch = at(works[part, DELTAS], 0), at(works[part, SCRATCH], 0)
    for tower in range(part, 2 if len(value) else 1, parts):
        layers, sums = value if tower else policy, all_sums[tower]
        for offset in range(0, len(minibatch), CHUNK_ROWS):
            chunk, adds = minibatch[offset : offset + CHUNK_ROWS], offset > 0
            rows = len(chunk)
            _gather(observations, chunk, layers[0, INPUTS], inputs)  # a centralised critic sees more
            forward(team, layers, parameters, inputs, rows, activations)
            if not tower:
                _policy_slopes(model, data, chunk, weight, scaling, settings, activations, deltas, new, sums)
            if tower or not len(value):
                _value_slopes(layers, targets, chunk, weight, settings, activations, deltas, sums)
            backward(team, layers, parameters, inputs, rows, activations, deltas, gradient, adds, constants, scratch)
        if not tower:
            _hold_free_units(policy, new.shape[1], free_units, gradient)
        wait_for(turn, tower)
        add_squares(team, gradient, layers[0, WEIGHTS], layers[-1, BIASES] + layers[-1, STRIDE], works[0, SQUARES])
        signal(turn, tower, 1 - tower if len(value) else 0)


_gradient = in_parts(_gradient_part)


@shared("UniTuple(f8, 2)(f4[::1], i8[::1])")
def _standardising(advantages: Floats, minibatch: Ints) -> tuple[float, float]:
    mean = variance = 0.0
    for sample in minibatch:
        mean += advantages[sample] / len(minibatch)
    for sample in minibatch:
        variance += (advantages[sample] - mean) ** 2 / len(minibatch)
    return mean, 1 / max(1e-4, math.sqrt(variance))


@entry(
    f"UniTuple(i8, 2)({THREADS}, {_MODEL}, UniTuple(f4[::1], 3), {_ROWS}, i8, b1, f8[::1], {_BUFFERS}, f8[:, ::1], "
    "i8[::1], i8)"
)
def train(
    threads: Ints,
    model: Model,
    state: tuple[Floats, Floats, Floats],
    data: Rows,
    minibatch_size: int,
    standardise_minibatches: bool,
    settings: Doubles,
    buffers: Buffers,
    sums: Doubles,
    order: Ints,
    steps_taken: int,
) -> tuple[int, int]:
    """Take an Adam step per minibatch of `order`. Returns the steps taken in all, and a status.

    It stops before a step that would spoil the parameters. `sums` gains each minibatch's mean statistics, in a row
    for each tower. Its third row is for them to take turns by.
    """
    (parameters, first_moment, second_moment), (works, gradient, _, _) = state, buffers
    (_, value, _, _), (_, _, _, _, _, advantages, _), team = model, data, everyone(threads)
    leaders = subteam(team, -1, 2 if len(value) and threads[0, PARTS] > 1 else 1)
    size, turn = len(parameters), sums[2].ctypes.data
    for start in range(0, len(order), minibatch_size):
        minibatch = order[start : start + minibatch_size]
        scaling = _standardising(advantages, minibatch) if standardise_minibatches else (0.0, 1.0)
        _gradient(leaders, team, model, parameters, data, minibatch, scaling, settings, buffers, sums, turn)
        length = root_of(works[0, SQUARES])
        if not math.isfinite(sums[0, loss.POLICY_LOSS] + sums[0, loss.KL] + sums[0, loss.ENTROPY]):
            return steps_taken, POLICY_NOT_FINITE
        if not math.isfinite(sums[0, loss.VF_LOSS_UNCLIPPED] + sums[1, loss.VF_LOSS_UNCLIPPED]):
            return steps_taken, VALUE_NOT_FINITE
        if not math.isfinite(length):
            return steps_taken, GRADIENT_NOT_FINITE
        sums[0, loss.GRAD_NORM] += length
        steps_taken += 1
        scale = min(1.0, settings[loss.GRAD_CLIP] / (length + 1e-6))
        rate, epsilon = settings[loss.LEARNING_RATE], settings[loss.ADAM_EPSILON]
        adam_step(team, size, parameters, gradient, first_moment, second_moment, steps_taken, rate, epsilon, scale)
    return steps_taken, FINITE
