"""The minibatches of a PPO update, and the forward passes that prepare it."""

import math

import numpy as np

from covey.common.arrays import Doubles, Floats, Ints
from covey.rl.algorithms.ppo.kernels import loss
from covey.rl.kernels.adam import adam_step, norm
from covey.rl.kernels.jit import entry, shared
from covey.rl.kernels.layout import CHUNK_ROWS, INPUT_STEP, INPUTS, OUTPUT, STRIDE, UNIT_STEP, UNITS, WEIGHTS
from covey.rl.kernels.mlp import LAYERS, backward, forward
from covey.rl.kernels.simd import at
from covey.rl.kernels.team import TEAM

FINITE, POLICY_NOT_FINITE, VALUE_NOT_FINITE, GRADIENT_NOT_FINITE = range(4)

Model = tuple[Ints, Ints, Ints, int]  # policy layers, value layers (none if shared), choices, free log-std units
Rows = tuple[Floats, Floats, Floats, Doubles, Floats, Floats]  # observations, masks, actions, old, advantages, targets
Buffers = tuple[
    Floats, Floats, Floats, Floats, Floats, Doubles, Floats
]  # inputs, activations, deltas, gradient, scratch, new distribution, constants

_MODEL = "Tuple((i8[:, ::1], i8[:, ::1], i8[::1], i8))"
_ROWS = "Tuple((f4[:, ::1], f4[:, ::1], f4[:, ::1], f8[:, :, ::1], f4[::1], f4[::1]))"
_BUFFERS = "Tuple((f4[::1], f4[::1], f4[::1], f4[::1], f4[::1], f8[:, ::1], f4[::1]))"


@entry(f"void({TEAM}, {LAYERS}, f4[::1], f4[::1], f4[::1], f4[:, ::1])")
def predict(team: Ints, layers: Ints, parameters: Floats, inputs: Floats, activations: Floats, heads: Floats) -> None:
    """One tower's head for any number of rows."""
    output, stride = layers[-1, OUTPUT], layers[-1, STRIDE]
    for start in range(0, len(heads), CHUNK_ROWS):
        rows = min(CHUNK_ROWS, len(heads) - start)
        forward(team, layers, parameters, at(inputs, start * layers[0, INPUTS]), rows, activations)
        for row in range(rows):
            for unit in range(heads.shape[1]):
                heads[start + row, unit] = activations[output + row * stride + unit]


@entry("void(f4[:, ::1], f4[:, ::1], i8[::1], f8, f8[:, :, ::1])")
def distributions(heads: Floats, masks: Floats, choices: Ints, log_std_clip: float, out: Doubles) -> None:
    for row in range(len(heads)):
        loss.distribution(at(heads, row * heads.shape[1]), masks[row], choices, log_std_clip, out[row, 0], out[row, 1])


@shared("void(f4[:, ::1], i8[::1], i8, f4[::1])")
def _gather(observations: Floats, chunk: Ints, size: int, inputs: Floats) -> None:
    for row in range(len(chunk)):
        source, target = at(observations, chunk[row] * observations.shape[1]), at(inputs, row * size)
        for column in range(size):
            target[column] = source[column]


@shared(f"void({_MODEL}, {_ROWS}, i8[::1], f8, UniTuple(f8, 2), f8[::1], {_BUFFERS}, f8[::1])")
def _policy_slopes(
    model: Model,
    data: Rows,
    chunk: Ints,
    weight: float,
    advantage_scaling: tuple[float, float],
    settings: Doubles,
    buffers: Buffers,
    sums: Doubles,
) -> None:
    policy, _, choices, _ = model
    _, masks, actions, old, advantages, _ = data
    _, activations, deltas, _, _, new, _ = buffers
    output, stride, log_std_clip = policy[-1, OUTPUT], policy[-1, STRIDE], settings[loss.LOG_STD_CLIP]
    for row in range(len(chunk)):
        sample, head, slopes = chunk[row], at(activations, output + row * stride), at(deltas, output + row * stride)
        advantage = (advantages[sample] - advantage_scaling[0]) * advantage_scaling[1]
        loss.distribution(head, masks[sample], choices, log_std_clip, new[0], new[1])
        loss.policy_loss(new, old[sample], actions[sample], advantage, choices, settings, weight, slopes, sums)


@shared(f"void({TEAM}, {_MODEL}, f4[::1], {_ROWS}, i8[::1], b1, f8, UniTuple(f8, 2), f8[::1], {_BUFFERS}, f8[::1])")
def _chunk_gradient(
    team: Ints,
    model: Model,
    parameters: Floats,
    data: Rows,
    chunk: Ints,
    adds: bool,
    weight: float,
    advantage_scaling: tuple[float, float],
    settings: Doubles,
    buffers: Buffers,
    sums: Doubles,
) -> None:
    (policy, value, _, _), (observations, _, _, _, _, targets), rows = model, data, len(chunk)
    inputs, activations, deltas, gradient, scratch, _, constants = buffers
    _gather(observations, chunk, policy[0, INPUTS], inputs)
    forward(team, policy, parameters, inputs, rows, activations)
    _policy_slopes(model, data, chunk, weight, advantage_scaling, settings, buffers, sums)
    critic = policy
    if len(value):
        backward(team, policy, parameters, inputs, rows, activations, deltas, gradient, adds, constants, scratch)
        if value[0, INPUTS] != policy[0, INPUTS]:  # a centralised critic sees more
            _gather(observations, chunk, value[0, INPUTS], inputs)
        forward(team, value, parameters, inputs, rows, activations)
        critic = value
    output, stride = critic[-1, OUTPUT] + critic[-1, UNITS] - 1, critic[-1, STRIDE]
    for row in range(rows):
        place = output + row * stride
        deltas[place] = loss.value_loss(activations[place], targets[chunk[row]], settings, weight, sums)
    backward(team, critic, parameters, inputs, rows, activations, deltas, gradient, adds, constants, scratch)


@shared("UniTuple(f8, 2)(f4[::1], i8[::1])")
def _standardising(advantages: Floats, minibatch: Ints) -> tuple[float, float]:
    mean = variance = 0.0
    for sample in minibatch:
        mean += advantages[sample] / len(minibatch)
    for sample in minibatch:
        variance += (advantages[sample] - mean) ** 2 / len(minibatch)
    return mean, 1 / max(1e-4, math.sqrt(variance))


@entry(
    f"UniTuple(i8, 2)({TEAM}, {_MODEL}, UniTuple(f4[::1], 3), {_ROWS}, i8, b1, f8[::1], {_BUFFERS}, f8[::1], "
    "i8[::1], i8)"
)
def train(
    team: Ints,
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

    It stops before a step that would spoil the parameters. `sums` gains each minibatch's mean statistics.
    """
    parameters, first_moment, second_moment = state
    (policy, _, _, free_units), (_, _, _, _, advantages, _), (_, _, _, gradient, scratch, new, _) = model, data, buffers
    head, outputs, size = policy[-1], new.shape[1], len(parameters)
    for start in range(0, len(order), minibatch_size):
        minibatch = order[start : start + minibatch_size]
        scaling = _standardising(advantages, minibatch) if standardise_minibatches else (0.0, 1.0)
        for offset in range(0, len(minibatch), CHUNK_ROWS):
            chunk, weight = minibatch[offset : offset + CHUNK_ROWS], 1 / len(minibatch)
            _chunk_gradient(team, model, parameters, data, chunk, offset > 0, weight, scaling, settings, buffers, sums)
        for unit in range(outputs - free_units, outputs):
            for index in range(head[INPUTS]):
                gradient[head[WEIGHTS] + index * head[INPUT_STEP] + unit * head[UNIT_STEP]] = np.float32(0)

        length = norm(team, gradient, size, scratch)
        if not math.isfinite(sums[loss.POLICY_LOSS] + sums[loss.KL] + sums[loss.ENTROPY]):
            return steps_taken, POLICY_NOT_FINITE
        if not math.isfinite(sums[loss.VF_LOSS_UNCLIPPED]):
            return steps_taken, VALUE_NOT_FINITE
        if not math.isfinite(length):
            return steps_taken, GRADIENT_NOT_FINITE
        sums[loss.GRAD_NORM] += length
        steps_taken += 1
        scale = min(1.0, settings[loss.GRAD_CLIP] / (length + 1e-6))
        rate, epsilon = settings[loss.LEARNING_RATE], settings[loss.ADAM_EPSILON]
        adam_step(team, size, parameters, gradient, first_moment, second_moment, steps_taken, rate, epsilon, scale)
    return steps_taken, FINITE
