"""One update of DQN. A dueling head holds each option's advantage, and then the state's value."""

import math

from covey.common.arrays import Doubles, Floats, Ints
from covey.rl.kernels.jit import inlined, shared
from covey.rl.kernels.layout import CHUNK_ROWS, DISCOUNT, ERROR, INPUTS, REWARD, UNITS, WEIGHT
from covey.rl.off_policy.kernels import (
    ACTIVATIONS,
    BATCH,
    DELTAS,
    GRADIENT,
    LEARNER,
    NORM,
    PARAMETERS,
    TARGETS,
    Own,
    backward,
    forward,
    head_at,
    huber,
    optimise,
    slope,
)


@inlined
def _q_value(head: Floats, option: int, options: int, is_dueling: bool) -> float:
    value = float(head[option])
    if is_dueling:
        total = 0.0
        for at in range(options):
            total += head[at]
        value += head[options] - total / options
    return value


@inlined
def _best_allowed(head: Floats, options: int, mask: Floats) -> int:
    best = -1
    for at in range(options):
        if (not len(mask) or mask[at]) and (best < 0 or head[at] > head[best]):
            best = at
    return max(best, 0)  # an episode's last observation may allow nothing


@shared(f"b1({LEARNER}, {BATCH}, i8[:, ::1], i8[::1], f8[::1], b1, b1, f8, f8, f8, f8)")
def update(
    own: Own,
    groups: Ints,
    numbers: Doubles,
    measured: Doubles,
    observations: Floats,
    masks: Floats,
    actions: Floats,
    facts: Floats,
    layers: Ints,
    held_at_zero: Ints,
    later: Doubles,
    is_dueling: bool,
    is_double: bool,
    threshold: float,
    row_weight: float,
    grad_clip: float,
    epsilon: float,
) -> bool:
    """`later` is room for a chunk's next options, and then their values. Returns whether all was finite."""
    _, state, work, _ = own
    size, options, total = layers[0, INPUTS], layers[-1, UNITS] - is_dueling, len(actions)
    outputs, deltas = work[ACTIVATIONS], work[DELTAS]
    loss = q_sum = error_sum = absolute_sum = 0.0
    least, most = math.inf, -math.inf
    for start in range(0, total, CHUNK_ROWS):
        rows, inputs = min(CHUNK_ROWS, total - start), observations[0, start * size :]
        forward(own, layers, PARAMETERS if is_double else TARGETS, observations[1, start * size :], rows)
        for row in range(rows):
            later[row] = _best_allowed(outputs[head_at(layers, row) :], options, masks[1, start + row])
        if is_double:
            forward(own, layers, TARGETS, observations[1, start * size :], rows)
        for row in range(rows):
            later[row] = _q_value(outputs[head_at(layers, row) :], int(later[row]), options, is_dueling)

        forward(own, layers, PARAMETERS, inputs, rows)
        for row in range(rows):
            sample, at = start + row, head_at(layers, row)
            action = int(actions[sample, 0])
            q_value = _q_value(outputs[at:], action, options, is_dueling)
            error = q_value - (facts[REWARD, sample] + facts[DISCOUNT, sample] * later[row])
            facts[ERROR, sample], weight = error, row_weight * facts[WEIGHT, sample]
            amount, by_q = huber(error, threshold)
            by_q *= weight
            by_others = -by_q / options if is_dueling else 0.0
            for option in range(options):
                deltas[at + option] = slope(by_others + by_q if option == action else by_others)
            if is_dueling:
                deltas[at + options] = slope(by_q)
            loss, q_sum, least, most = loss + weight * amount, q_sum + q_value, min(least, q_value), max(most, q_value)
            error_sum, absolute_sum = error_sum + error, absolute_sum + abs(error)
        backward(own, layers, inputs, rows, start > 0)

    for index in held_at_zero:
        state[GRADIENT, index] = 0
    if not (absolute_sum < 1e38 and optimise(own, groups, numbers, 0, grad_clip, epsilon)):
        return False
    figures = loss, q_sum / total, least, most, error_sum / total, absolute_sum / total, numbers[0, NORM]
    for index, figure in enumerate(figures):
        measured[index] = figure
    return True
