"""Sums along trajectories. Rows are in time order within each span, one span after another.

`discounts` has one for each row: how much of the value that follows the row counts at its start.
"""

import math

import numpy as np

from covey.array.cpu.jit import entry
from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.envs.batch.protocol import CONTINUES, CUT, TERMINATED
from covey.rl.kernels.layout import LAST_ROW, PREVIOUS_ROW, RETURN, RETURN_DISCOUNT


@entry("void(f8[::1], f4[::1], u1[::1], f4[::1], f8[::1], f8, f8[::1])")
def generalised_advantages(
    rewards: Doubles,
    values: Floats,
    endings: Array,
    final_values: Floats,
    discounts: Doubles,
    lambda_: float,
    out: Doubles,
) -> None:
    """GAE. `final_values` has one value, in order, for each row that ends by a time limit or a cut."""
    remaining = len(final_values)
    next_value = advantage = 0.0
    for row in range(len(rewards) - 1, -1, -1):
        if endings[row] == TERMINATED:
            next_value = advantage = 0.0
        elif endings[row] != CONTINUES:
            remaining -= 1
            next_value, advantage = final_values[remaining], 0.0
        advantage = rewards[row] + discounts[row] * next_value - values[row] + discounts[row] * lambda_ * advantage
        out[row] = advantage
        next_value = values[row]


@entry("void(f8[::1], f4[::1], u1[::1], f4[::1], f8[::1], f8[::1], f8, f8, f8[::1], f8[::1])")
def vtrace(
    rewards: Doubles,
    values: Floats,
    endings: Array,
    final_values: Floats,
    log_ratios: Doubles,
    discounts: Doubles,
    rho_clip: float,
    pg_rho_clip: float,
    advantages: Doubles,
    targets: Doubles,
) -> None:
    """Espeholt et al. 2018, with traces cut at 1. A ratio is the learner's probability over the actor's."""
    remaining = len(final_values)
    next_value = next_target = 0.0
    for row in range(len(rewards) - 1, -1, -1):
        if endings[row] == TERMINATED:
            next_value = next_target = 0.0
        elif endings[row] != CONTINUES:
            remaining -= 1
            next_value = next_target = final_values[remaining]
        ratio, value, discount = math.exp(log_ratios[row]), np.float64(values[row]), discounts[row]
        error = min(ratio, rho_clip) * (rewards[row] + discount * next_value - value)
        advantages[row] = min(ratio, pg_rho_clip) * (rewards[row] + discount * next_target - value)
        targets[row] = value + error + discount * min(ratio, 1.0) * (next_target - next_value)
        next_value, next_target = value, targets[row]


@entry("void(f8[::1], u1[::1], i8[:, ::1], f8[::1], f8[::1], f8[::1])")
def running_returns(
    rewards: Doubles, endings: Array, spans: Ints, discounts: Doubles, carried: Doubles, out: Doubles
) -> None:
    """The discounted sum of each episode's rewards so far. `carried` holds each stream's sum between calls."""
    row = 0
    for span in spans:
        stream = span[2]
        if not span[1]:  # the episode before it may have been dropped
            carried[stream] = 0.0
        for _ in range(span[0]):
            out[row] = carried[stream] * discounts[row] + rewards[row]
            carried[stream] = out[row] if endings[row] == CONTINUES or endings[row] == CUT else 0.0
            row += 1


@entry("void(f8[:, ::1])")
def returns_to_go(facts: Doubles) -> None:
    """Each step of a data set comes with its own reward and discount, which is 0 if it is terminal."""
    for row in range(len(facts) - 1, -1, -1):
        before = int(facts[row, PREVIOUS_ROW])
        if before >= 0:
            facts[before, RETURN] += facts[before, RETURN_DISCOUNT] * facts[row, RETURN]
            facts[before, RETURN_DISCOUNT] *= facts[row, RETURN_DISCOUNT]
            facts[before, LAST_ROW] = facts[row, LAST_ROW]
