"""All epochs of a PPO update in one call, and the forward passes that prepare it."""

import math

import numpy as np

from covey.common.arrays import Doubles, Floats, Ints
from covey.rl.algorithms.ppo.kernels import loss
from covey.rl.kernels.adam import adam_step, norm
from covey.rl.kernels.jit import entry, inner
from covey.rl.kernels.layout import CHUNK_ROWS, INPUT_STEP, INPUTS, OUTPUT, STRIDE, UNIT_STEP, UNITS, WEIGHTS
from covey.rl.kernels.mlp import backward, forward

FINITE, POLICY_NOT_FINITE, VALUE_NOT_FINITE, GRADIENT_NOT_FINITE = range(4)

Model = tuple[Ints, Ints, Ints, int]  # policy layers, value layers (none if shared), choices, free log-std units
Rows = tuple[Floats, Floats, Floats, Doubles, Floats, Floats]  # observations, masks, actions, old, advantages, targets
Buffers = tuple[
    Floats, Floats, Floats, Floats, Floats, Doubles, Floats
]  # inputs, activations, deltas, gradient, scratch, new distribution, constants

_MODEL = "Tuple((i8[:, ::1], i8[:, ::1], i8[::1], i8))"
_ROWS = "Tuple((f4[:, ::1], f4[:, ::1], f4[:, ::1], f8[:, :, ::1], f4[::1], f4[::1]))"
_BUFFERS = "Tuple((f4[::1], f4[::1], f4[::1], f4[::1], f4[::1], f8[:, ::1], f4[::1]))"


@entry("void(i8[:, ::1], f4[::1], f4[::1], f4[::1], f4[:, ::1])")
def predict(layers: Ints, parameters: Floats, inputs: Floats, activations: Floats, heads: Floats) -> None:
    """One tower's head for any number of rows."""
    size = len(inputs) // max(len(heads), 1)
    for start in range(0, len(heads), CHUNK_ROWS):
        rows = min(CHUNK_ROWS, len(heads) - start)
        forward(layers, parameters, inputs[start * size :], rows, activations)
        for row in range(rows):
            for unit in range(layers[-1, UNITS]):
                heads[start + row, unit] = activations[layers[-1, OUTPUT] + row * layers[-1, STRIDE] + unit]


@entry("void(f4[:, ::1], f4[:, ::1], i8[::1], f8, f8[:, :, ::1])")
def distributions(heads: Floats, masks: Floats, choices: Ints, log_std_clip: float, out: Doubles) -> None:
    for row in range(len(heads)):
        loss.distribution(heads[row], masks[row], choices, log_std_clip, out[row, 0], out[row, 1])


@inner
def _gather(observations: Floats, chunk: Ints, size: int, inputs: Floats) -> None:
    for row in range(len(chunk)):
        source, target = observations[chunk[row]], inputs[row * size :]
        for column in range(size):
            target[column] = source[column]


@inner
def _chunk_gradient(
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
    policy, value, choices, _ = model
    observations, masks, actions, old, advantages, targets = data
    inputs, activations, deltas, gradient, scratch, new, constants = buffers
    rows = len(chunk)
    _gather(observations, chunk, policy[0, INPUTS], inputs)
    forward(policy, parameters, inputs, rows, activations)
    for row in range(rows):
        sample, at = chunk[row], policy[-1, OUTPUT] + row * policy[-1, STRIDE]
        advantage = (advantages[sample] - advantage_scaling[0]) * advantage_scaling[1]
        loss.distribution(activations[at:], masks[sample], choices, settings[loss.LOG_STD_CLIP], new[0], new[1])
        loss.policy_loss(new, old[sample], actions[sample], advantage, choices, settings, weight, deltas[at:], sums)
    critic = policy
    if len(value):
        backward(policy, parameters, inputs, rows, activations, deltas, gradient, adds, constants, scratch)
        if value[0, INPUTS] != policy[0, INPUTS]:  # a centralised critic sees more
            _gather(observations, chunk, value[0, INPUTS], inputs)
        forward(value, parameters, inputs, rows, activations)
        critic = value
    for row in range(rows):
        at = critic[-1, OUTPUT] + row * critic[-1, STRIDE] + critic[-1, UNITS] - 1
        deltas[at] = loss.value_loss(activations[at], targets[chunk[row]], settings, weight, sums)
    backward(critic, parameters, inputs, rows, activations, deltas, gradient, adds, constants, scratch)


@inner
def _standardising(advantages: Floats, minibatch: Ints) -> tuple[float, float]:
    mean = variance = 0.0
    for sample in minibatch:
        mean += advantages[sample] / len(minibatch)
    for sample in minibatch:
        variance += (advantages[sample] - mean) ** 2 / len(minibatch)
    return mean, 1 / max(1e-4, math.sqrt(variance))


@entry(
    f"UniTuple(i8, 2)({_MODEL}, UniTuple(f4[::1], 3), i8, {_ROWS}, i8[:, ::1], i8, b1, f8[::1], {_BUFFERS}, f8[::1])"
)
def train_epochs(
    model: Model,
    state: tuple[Floats, Floats, Floats],
    steps_taken: int,
    data: Rows,
    orders: Ints,
    minibatch_size: int,
    standardise_minibatches: bool,
    settings: Doubles,
    buffers: Buffers,
    sums: Doubles,
) -> tuple[int, int]:
    """Take an Adam step per minibatch of each row of `orders`. Returns the steps taken in all, and a status.

    It stops before a step that would spoil the parameters. `sums` gains each minibatch's mean statistics.
    """
    parameters, first_moment, second_moment = state
    gradient, scratch, head, free_units = buffers[3], buffers[4], model[0][-1], model[3]
    outputs = buffers[5].shape[1]
    for order in orders:
        for start in range(0, len(order), minibatch_size):
            minibatch = order[start : start + minibatch_size]
            scaling = _standardising(data[4], minibatch) if standardise_minibatches else (0.0, 1.0)
            for offset in range(0, len(minibatch), CHUNK_ROWS):
                chunk = minibatch[offset : offset + CHUNK_ROWS]
                _chunk_gradient(
                    model, parameters, data, chunk, offset > 0, 1 / len(minibatch), scaling, settings, buffers, sums
                )
            for unit in range(outputs - free_units, outputs):
                for index in range(head[INPUTS]):
                    gradient[head[WEIGHTS] + index * head[INPUT_STEP] + unit * head[UNIT_STEP]] = np.float32(0)

            length = norm(gradient, scratch)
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
            adam_step(parameters, gradient, first_moment, second_moment, steps_taken, rate, epsilon, scale)
    return steps_taken, FINITE
