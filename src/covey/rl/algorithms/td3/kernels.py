"""One update of DDPG or TD3. As in RLlib, both losses are taken before any weight changes."""

import math

import numpy as np

from covey.common.arrays import Doubles, Floats, Ints
from covey.rl.algorithms.td3.settings import ADAM_EPSILON
from covey.rl.kernels.adam import norm
from covey.rl.kernels.jit import shared
from covey.rl.kernels.layout import BIASES, CHUNK_ROWS, DISCOUNT, ERROR, INPUTS, REWARD, WEIGHT, WEIGHTS
from covey.rl.kernels.simd import multiply_add
from covey.rl.kernels.team import everyone
from covey.rl.off_policy.kernels import (
    ACTIVATIONS,
    BATCH,
    CRITIC_INPUTS,
    DELTAS,
    GRADIENT,
    LEARNER,
    OWN,
    PARAMETERS,
    SCRATCH,
    STEPS,
    TARGETS,
    Own,
    add_action_slopes,
    backward,
    forward,
    head_at,
    huber,
    lay_out_for_critics,
    optimise,
    pull_to_taken,
    slope,
    squashed,
    total_norm,
)

ACTOR_LOSS, CRITIC_LOSS, MEAN_Q, MIN_Q, MAX_Q, MEAN_ERROR, LENGTH = range(7)  # in the order of their names
ACTION, SLOPE = range(2)


@shared(f"f8({OWN}, i8[:, ::1], f8)")
def _decay(own: Own, layers: Ints, l2: float) -> float:
    """Add the gradient of half the weights' squares, times `l2`, and return that penalty. Biases are left out."""
    (threads, state, work, _), penalty = own, 0.0
    for layer in layers:
        weights, gradient = state[PARAMETERS, layer[WEIGHTS] : layer[BIASES]], state[GRADIENT, layer[WEIGHTS] :]
        penalty += 0.5 * l2 * norm(everyone(threads), weights, len(weights), work[SCRATCH]) ** 2
        for index in range(len(weights)):
            # The decay alone would take an unused weight down among the denormal numbers.
            weight = weights[index] if abs(weights[index]) > np.float32(1e-10) else np.float32(0)
            gradient[index] = multiply_add(np.float32(l2), weight, gradient[index])
    return penalty


@shared(
    f"b1({LEARNER}, {BATCH}, i8[:, ::1], i8[:, :, ::1], f4[:, ::1], f4[:, :, ::1], f8[::1], f8[::1], "
    "i8, f8, f8, f8, f8, f8)"
)
def update(
    own: Own,
    groups: Ints,
    numbers: Doubles,
    sums: Doubles,
    observations: Floats,
    masks: Floats,
    actions: Floats,
    facts: Floats,
    policy: Ints,
    critics: Ints,
    noise: Floats,
    drawn: Floats,
    targets: Doubles,
    pull: Doubles,
    policy_delay: int,
    deviation: float,
    noise_clip: float,
    threshold: float,
    l2: float,
    grad_clip: float,
) -> bool:
    """Returns whether all was finite."""
    _, _, work, _ = own
    size, (total, count), share = policy[0, INPUTS], actions.shape, 1 / len(actions)
    outputs, deltas, inputs = work[ACTIVATIONS], work[DELTAS], work[CRITIC_INPUTS]
    first_group = 1 if groups[1, STEPS] % policy_delay else 0  # the actor is group 0
    for index in range(first_group, len(sums)):
        sums[index] = 0
    sums[MIN_Q], sums[MAX_Q] = math.inf, -math.inf
    for start in range(0, total, CHUNK_ROWS):
        rows, now, after = (
            min(CHUNK_ROWS, total - start),
            observations[0, start * size :],
            observations[1, start * size :],
        )

        forward(own, policy, TARGETS, after, rows)
        for row in range(rows):
            for column in range(count):
                shift = min(max(deviation * noise[start + row, column], -noise_clip), noise_clip)
                drawn[ACTION, row, column] = min(max(squashed(outputs[head_at(policy, row) + column]) + shift, -1), 1)
        lay_out_for_critics(after, size, rows, drawn[ACTION], inputs)
        for number in range(len(critics)):
            forward(own, critics[number], TARGETS, inputs, rows)
        for row in range(rows):
            later = min(outputs[head_at(critics[0], row)], outputs[head_at(critics[-1], row)])
            targets[row] = facts[REWARD, start + row] + facts[DISCOUNT, start + row] * float(later)

        lay_out_for_critics(now, size, rows, actions[start:], inputs)
        for number in range(len(critics)):
            forward(own, critics[number], PARAMETERS, inputs, rows)
            for row in range(rows):
                at, weight = head_at(critics[number], row), share * facts[WEIGHT, start + row]
                q_value = float(outputs[at])
                amount, by_q = huber(q_value - targets[row], threshold)
                deltas[at] = slope(weight * by_q)
                sums[CRITIC_LOSS] += weight * amount
                if not number:
                    facts[ERROR, start + row] = q_value - targets[row]
                    sums[MEAN_ERROR] += share * abs(q_value - targets[row])
                    sums[MEAN_Q] += share * q_value
                    sums[MIN_Q], sums[MAX_Q] = min(sums[MIN_Q], q_value), max(sums[MAX_Q], q_value)
            backward(own, critics[number], inputs, rows, start > 0)
        if first_group:
            continue

        forward(own, policy, PARAMETERS, now, rows)
        for row in range(rows):
            for column in range(count):
                drawn[ACTION, row, column], drawn[SLOPE, row, column] = (
                    squashed(outputs[head_at(policy, row) + column]),
                    0,
                )
        lay_out_for_critics(now, size, rows, drawn[ACTION], inputs)
        forward(own, critics[0], PARAMETERS, inputs, rows)
        for row in range(rows):
            deltas[head_at(critics[0], row)] = -share
            sums[ACTOR_LOSS] -= share * outputs[head_at(critics[0], row)]
        add_action_slopes(own, critics[0], rows, drawn[SLOPE])
        for row in range(rows):
            for column in range(count):
                flatness = 1 - float(drawn[ACTION, row, column]) ** 2
                deltas[head_at(policy, row) + column] = slope(drawn[SLOPE, row, column] * flatness)
        if pull[0]:
            pull_to_taken(
                policy, critics[0], work, actions[start:], rows, share * pull[0] / (pull[1] + groups[1, STEPS])
            )
        backward(own, policy, now, rows, start > 0)

    if l2:
        for number in range(len(critics)):
            sums[CRITIC_LOSS] += _decay(own, critics[number], l2)
        if not first_group:
            sums[ACTOR_LOSS] += _decay(own, policy, l2)
    if not (sums[MEAN_ERROR] * total < 1e38 and optimise(own, groups, numbers, first_group, grad_clip, ADAM_EPSILON)):
        return False
    sums[LENGTH] = total_norm(numbers, first_group)
    return True
