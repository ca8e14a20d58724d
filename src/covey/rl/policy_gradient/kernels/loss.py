"""The loss for one row, and its slope at the networks' outputs.

A policy head holds the logits of each categorical choice, then the means, then the log-stds of the continuous
actions. An action row holds the index of each choice, then the continuous values.
"""

import math

import numpy as np

from covey.common.arrays import Doubles, Floats, Ints
from covey.rl.kernels.jit import inlined

# Slots of the array of settings that a call takes ...
CLIP, VF_CLIP, VF_WEIGHT, ENTROPY_WEIGHT, KL_WEIGHT, LOG_STD_CLIP, LEARNING_RATE, GRAD_CLIP, ADAM_EPSILON = range(9)
IS_RATIO, SETTINGS = 9, 10
# ... and of the array of sums that it adds to.
POLICY_LOSS, VF_LOSS, VF_LOSS_UNCLIPPED, ENTROPY, KL, CLIPPED, VF_CLIPPED, GRAD_NORM = range(8)
STATISTICS = 8

MASKED = -1e30  # the log-probability of a masked choice: its exp is 0, and 0 times it is not NaN
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
NEGLIGIBLE = 1e-20  # smaller slopes would become denormal numbers, which some CPUs multiply very slowly


@inlined
def distribution(
    head: Floats, mask: Floats, choices: Ints, log_std_clip: float, parameters: Doubles, probabilities: Doubles
) -> None:
    """Turn a head into log-probabilities, means and clipped log-stds, and give each choice's probability."""
    start = 0
    for size in choices:
        highest = MASKED
        for at in range(start, start + size):
            parameters[at] = MASKED if len(mask) and not mask[at] else head[at]
            highest = max(highest, parameters[at])
        total = 0.0
        for at in range(start, start + size):
            probabilities[at] = 1.0 if parameters[at] == highest else math.exp(parameters[at] - highest)
            total += probabilities[at]
        log_total = highest + math.log(total)
        for at in range(start, start + size):
            parameters[at] -= log_total
            probabilities[at] /= total
        start += size
    continuous = (len(parameters) - start) // 2
    for at in range(start, start + continuous):
        parameters[at] = head[at]
        parameters[at + continuous] = min(max(head[at + continuous], -log_std_clip), log_std_clip)
        # Beside the probabilities lie what the Gaussians need most often: 1 / std, and the variance.
        probabilities[at] = math.exp(-parameters[at + continuous])
        probabilities[at + continuous] = 1 / probabilities[at] ** 2


@inlined
def log_probability(action: Floats, choices: Ints, parameters: Doubles, probabilities: Doubles) -> float:
    total, start = 0.0, 0
    for index, size in enumerate(choices):
        total += parameters[start + int(action[index])]
        start += size
    continuous = len(action) - len(choices)
    for index in range(continuous):
        z = (action[len(choices) + index] - parameters[start + index]) * probabilities[start + index]
        total -= 0.5 * z * z + parameters[start + continuous + index] + HALF_LOG_TWO_PI
    return total


@inlined
def _rounded(slope: float) -> np.float32:
    return np.float32(0.0 if abs(slope) < NEGLIGIBLE else slope)


@inlined
def policy_loss(
    new: Doubles,
    old: Doubles,
    reference: float,
    action: Floats,
    advantage: float,
    choices: Ints,
    settings: Doubles,
    weight: float,
    slopes: Floats,
    sums: Doubles,
) -> None:
    """The surrogate, entropy and KL terms. `new` and `old` hold the two outputs of `distribution`."""
    now, now_p, then, then_p = new[0], new[1], old[0], old[1]
    log_p = log_probability(action, choices, now, now_p)
    if settings[IS_RATIO]:
        ratio = math.exp(log_p - reference)
        surrogate = ratio * advantage
        bounded = min(max(ratio, 1 - settings[CLIP]), 1 + settings[CLIP]) * advantage
        is_clipped = bounded < surrogate
        sums[POLICY_LOSS] -= weight * (bounded if is_clipped else surrogate)
        sums[CLIPPED] += weight * is_clipped
        by_log_probability = 0.0 if is_clipped else -surrogate
    else:
        sums[POLICY_LOSS] -= weight * log_p * advantage
        by_log_probability = -advantage
    entropy_weight, kl_weight = settings[ENTROPY_WEIGHT], settings[KL_WEIGHT]

    start = 0
    for index, size in enumerate(choices):
        entropy = kl = 0.0
        for at in range(start, start + size):
            entropy -= now_p[at] * now[at]
            kl += then_p[at] * (then[at] - now[at])
        for at in range(start, start + size):
            slope = by_log_probability * ((at == start + int(action[index])) - now_p[at])
            slope += entropy_weight * now_p[at] * (now[at] + entropy) + kl_weight * (now_p[at] - then_p[at])
            slopes[at] = _rounded(weight * slope)
        sums[ENTROPY] += weight * entropy
        sums[KL] += weight * kl
        start += size

    continuous = len(action) - len(choices)
    for index in range(continuous):
        mean, log_std = start + index, start + continuous + index
        precision = now_p[mean]
        z = (action[len(choices) + index] - now[mean]) * precision
        shift = (now[mean] - then[mean]) * precision
        spread = then_p[log_std] * precision * precision + shift * shift
        slopes[mean] = _rounded(weight * (by_log_probability * z + kl_weight * shift) * precision)
        slope = by_log_probability * (z * z - 1) - entropy_weight + kl_weight * (1 - spread)
        slopes[log_std] = _rounded(weight * slope if abs(now[log_std]) < settings[LOG_STD_CLIP] else 0.0)
        sums[ENTROPY] += weight * (now[log_std] + 0.5 + HALF_LOG_TWO_PI)
        sums[KL] += weight * (now[log_std] - then[log_std] + 0.5 * (spread - 1))


@inlined
def value_loss(value: float, target: float, settings: Doubles, weight: float, sums: Doubles) -> np.float32:
    """min(error², vf_clip_param), as in RLlib. Returns the slope, which is zero beyond the clip."""
    error = np.float64(value) - target
    is_clipped = error * error > settings[VF_CLIP]
    sums[VF_LOSS_UNCLIPPED] += weight * error * error
    sums[VF_LOSS] += weight * (settings[VF_CLIP] if is_clipped else error * error)
    sums[VF_CLIPPED] += weight * is_clipped
    return _rounded(0.0 if is_clipped else weight * settings[VF_WEIGHT] * 2 * error)
