"""One update of SAC. As in RLlib, all of its losses are taken before any weight changes."""

import math

import numpy as np

from covey.common.arrays import Doubles, Floats, Ints
from covey.rl.algorithms.sac.settings import ADAM_EPSILON, LOG_STD_RANGE, SQUASH_EPSILON
from covey.rl.kernels.jit import inlined, shared
from covey.rl.kernels.layout import CHUNK_ROWS, DISCOUNT, ERROR, INPUTS, REWARD, UNITS, WEIGHT
from covey.rl.off_policy.kernels import (
    ACTIVATIONS,
    BATCH,
    CRITIC_INPUTS,
    DELTAS,
    GRADIENT,
    LEARNER,
    PARAMETERS,
    START,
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
    total_norm,
)

# Slots of the statistics, in the order of their names.
ACTOR_LOSS, CRITIC_LOSS, FIRST_LOSS, TWIN_LOSS, ALPHA_LOSS, ALPHA = range(6)
LOG_P, MEAN_Q, MIN_Q, MAX_Q, MEAN_ERROR, TARGET_ENTROPY, LENGTH = range(6, 13)
ACTION, SPREAD, SLOPE = range(3)  # of what is kept of each drawn action
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
LEAST_LOG_STD, MOST_LOG_STD = LOG_STD_RANGE


@shared("void(i8[:, ::1], f4[::1], f4[:, ::1], f4[:, :, ::1], f8[::1])")
def _draw_actions(policy: Ints, outputs: Floats, noise: Floats, drawn: Floats, log_probabilities: Doubles) -> None:
    count = noise.shape[1]
    for row in range(len(noise)):
        head, total = outputs[head_at(policy, row) :], 0.0
        for column in range(count):
            log_std = min(max(float(head[count + column]), LEAST_LOG_STD), MOST_LOG_STD)
            spread = math.exp(log_std) * noise[row, column]
            action = 1 - 2 / (math.exp(2 * (head[column] + spread)) + 1)  # tanh, at half the cost of the library's
            drawn[ACTION, row, column], drawn[SPREAD, row, column], drawn[SLOPE, row, column] = action, spread, 0
            total -= (
                0.5 * noise[row, column] ** 2 + log_std + HALF_LOG_TWO_PI + math.log(1 - action**2 + SQUASH_EPSILON)
            )
        log_probabilities[row] = total


@shared("void(f4[::1], f4[::1], f8[::1])")
def _log_softmax(logits: Floats, mask: Floats, out: Doubles) -> None:
    """A masked option gets -1e30, whose exp is 0."""
    highest, total = -1e30, 0.0
    for option in range(len(logits)):
        out[option] = -1e30 if len(mask) and not mask[option] else logits[option]
        highest = max(highest, out[option])
    for option in range(len(logits)):
        total += math.exp(out[option] - highest)
    for option in range(len(logits)):
        out[option] = out[option] - highest - math.log(total)


@inlined
def _log_of_allowed_share(mask: Floats) -> float:
    allowed = 0
    for entry in mask:
        allowed += entry != 0
    return math.log(max(allowed, 1) / len(mask))


@inlined
def _least_q(critics: Ints, outputs: Floats, row: int, option: int) -> float:
    return float(min(outputs[head_at(critics[0], row) + option], outputs[head_at(critics[-1], row) + option]))


@shared("void(i8[:, :, ::1], f4[:, ::1], i8, f8[::1], f4[:, ::1], f4[:, ::1], b1, f8, f8[::1])")
def _critic_slopes(
    critics: Ints,
    work: Floats,
    start: int,
    later: Doubles,
    actions: Floats,
    facts: Floats,
    is_discrete: bool,
    threshold: float,
    sums: Doubles,
) -> None:
    """`later` holds the soft value of each next observation of the chunk."""
    outputs, deltas, share = work[ACTIVATIONS], work[DELTAS], 1 / len(actions)
    for row in range(len(later)):
        sample, errors = start + row, 0.0
        target = facts[REWARD, sample] + facts[DISCOUNT, sample] * later[row]
        option, weight = int(actions[sample, 0]) if is_discrete else 0, share * facts[WEIGHT, sample]
        for number in range(len(critics)):
            at = head_at(critics[number], row)
            q_value = float(outputs[at + option])
            amount, by_q = huber(q_value - target, threshold)
            for unit in range(critics[number, -1, UNITS]):
                deltas[at + unit] = slope(weight * by_q if unit == option else 0.0)
            sums[FIRST_LOSS + number] += weight * amount
            errors += abs(q_value - target) / len(critics)
            if not number:
                sums[MEAN_Q] += share * q_value
                sums[MIN_Q], sums[MAX_Q] = min(sums[MIN_Q], q_value), max(sums[MAX_Q], q_value)
        facts[ERROR, sample] = errors
        sums[MEAN_ERROR] += share * errors


@shared("void(i8[:, ::1], f4[:, ::1], i8, f4[:, :, ::1], f8)")
def _squashed_slopes(policy: Ints, work: Floats, rows: int, drawn: Floats, by_log_probability: float) -> None:
    count = drawn.shape[2]
    for row in range(rows):
        at = head_at(policy, row)
        for column in range(count):
            action = float(drawn[ACTION, row, column])
            flatness = 1 - action**2
            by_sum = flatness * (
                drawn[SLOPE, row, column] + by_log_probability * 2 * action / (flatness + SQUASH_EPSILON)
            )
            is_free = LEAST_LOG_STD <= work[ACTIVATIONS, at + count + column] <= MOST_LOG_STD
            work[DELTAS, at + column] = slope(by_sum)
            by_log_std = by_sum * drawn[SPREAD, row, column] - by_log_probability
            work[DELTAS, at + count + column] = slope(by_log_std if is_free else 0.0)


@shared("void(i8[:, ::1], i8[:, :, ::1], f4[:, ::1], i8, f8[::1], f8, f8, f8[::1])")
def _choice_slopes(
    policy: Ints, critics: Ints, work: Floats, row: int, logs: Doubles, alpha: float, share: float, sums: Doubles
) -> None:
    """The exact expectation over the options, against the first critic."""
    at, q_values, expected = head_at(policy, row), work[ACTIVATIONS, head_at(critics[0], row) :], 0.0
    for option in range(len(logs)):
        expected += math.exp(logs[option]) * (alpha * logs[option] - q_values[option])
        sums[LOG_P] += share * math.exp(logs[option]) * logs[option]
    for option in range(len(logs)):
        work[DELTAS, at + option] = slope(
            share * math.exp(logs[option]) * (alpha * logs[option] - q_values[option] - expected)
        )
    sums[ACTOR_LOSS] += share * expected


@shared(
    f"b1({LEARNER}, {BATCH}, i8[:, ::1], i8[:, :, ::1], f4[:, :, ::1], f4[:, :, ::1], f8[:, ::1], f8[::1], "
    "f8, f8, f8, f8)"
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
    room: Doubles,
    pull: Doubles,
    target_entropy: float,
    mask_share: float,
    grad_clip: float,
    threshold: float,
) -> bool:
    """`noise` has no columns if the action is discrete. Returns whether all was finite."""
    _, state, work, _ = own
    size, total, options, is_discrete = policy[0, INPUTS], len(actions), policy[-1, UNITS], noise.shape[2] == 0
    outputs, log_alpha, share = work[ACTIVATIONS], float(state[PARAMETERS, groups[-1, START]]), 1 / len(actions)
    alpha, logs = math.exp(log_alpha), room[1, :options] if is_discrete else room[1]
    for index in range(len(sums)):
        sums[index] = 0
    sums[MIN_Q], sums[MAX_Q] = math.inf, -math.inf
    for start in range(0, total, CHUNK_ROWS):
        rows = min(CHUNK_ROWS, total - start)
        now, after, later = observations[0, start * size :], observations[1, start * size :], room[0, :rows]

        forward(own, policy, PARAMETERS, after, rows)
        if not is_discrete:
            _draw_actions(policy, outputs, noise[1, start : start + rows], drawn, logs)
            lay_out_for_critics(after, size, rows, drawn[ACTION], work[CRITIC_INPUTS])
        for number in range(len(critics)):
            forward(own, critics[number], TARGETS, after if is_discrete else work[CRITIC_INPUTS], rows)
        for row in range(rows):
            if is_discrete:
                _log_softmax(outputs[head_at(policy, row) :][:options], masks[1, start + row], logs)
                later[row] = 0
                for option in range(options):
                    later[row] += math.exp(logs[option]) * (
                        _least_q(critics, outputs, row, option) - alpha * logs[option]
                    )
            else:
                later[row] = _least_q(critics, outputs, row, 0) - alpha * logs[row]

        inputs = now if is_discrete else work[CRITIC_INPUTS]
        if not is_discrete:
            lay_out_for_critics(now, size, rows, actions[start:], inputs)
        for number in range(len(critics)):
            forward(own, critics[number], PARAMETERS, inputs, rows)
        _critic_slopes(critics, work, start, later, actions, facts, is_discrete, threshold, sums)
        for number in range(len(critics)):
            backward(own, critics[number], inputs, rows, start > 0)

        forward(own, policy, PARAMETERS, now, rows)
        if is_discrete:
            for row in range(rows):
                _log_softmax(outputs[head_at(policy, row) :][:options], masks[0, start + row], logs)
                _choice_slopes(policy, critics, work, row, logs, alpha, share, sums)
                if masks.shape[2]:
                    target_entropy += share * mask_share * _log_of_allowed_share(masks[0, start + row])
        else:
            _draw_actions(policy, outputs, noise[0, start : start + rows], drawn, logs)
            lay_out_for_critics(now, size, rows, drawn[ACTION], inputs)
            for number in range(len(critics)):
                forward(own, critics[number], PARAMETERS, inputs, rows)
            for row in range(rows):
                first, last = head_at(critics[0], row), head_at(critics[-1], row)
                work[DELTAS, first] = work[DELTAS, last] = 0
                work[DELTAS, last if outputs[last] < outputs[first] else first] = -share
                sums[ACTOR_LOSS] += share * (alpha * logs[row] - _least_q(critics, outputs, row, 0))
                sums[LOG_P] += share * logs[row]
            for number in range(len(critics)):
                add_action_slopes(own, critics[number], rows, drawn[SLOPE])
            _squashed_slopes(policy, work, rows, drawn, share * alpha)
            if pull[0]:
                pull_to_taken(
                    policy, critics[0], work, actions[start:], rows, share * pull[0] / (pull[1] + groups[1, STEPS])
                )
        backward(own, policy, now, rows, start > 0)

    state[GRADIENT, groups[-1, START]] = np.float32(-(sums[LOG_P] + target_entropy))
    sums[ALPHA_LOSS], sums[ALPHA] = -log_alpha * (sums[LOG_P] + target_entropy), alpha
    sums[TARGET_ENTROPY] = target_entropy
    sums[CRITIC_LOSS] = (sums[FIRST_LOSS] + sums[TWIN_LOSS]) / len(critics)
    if not (sums[MEAN_ERROR] * total < 1e38 and optimise(own, groups, numbers, 0, grad_clip, ADAM_EPSILON)):
        return False
    sums[LENGTH] = total_norm(numbers, 0)
    return True
