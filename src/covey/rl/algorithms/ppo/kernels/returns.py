"""Sums along trajectories. Rows are in time order within each span, one span after another."""

from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.envs.batch.protocol import CONTINUES, CUT, TERMINATED
from covey.rl.kernels.jit import entry


@entry("void(f8[::1], f4[::1], u1[::1], f4[::1], f8, f8, f8[::1])")
def generalised_advantages(
    rewards: Doubles, values: Floats, endings: Array, final_values: Floats, gamma: float, lambda_: float, out: Doubles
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
        advantage = rewards[row] + gamma * next_value - values[row] + gamma * lambda_ * advantage
        out[row] = advantage
        next_value = values[row]


@entry("void(f8[::1], u1[::1], i8[:, ::1], f8, f8[::1], f8[::1])")
def running_returns(
    rewards: Doubles, endings: Array, spans: Ints, gamma: float, carried: Doubles, out: Doubles
) -> None:
    """The discounted sum of each episode's rewards so far. `carried` holds each stream's sum between calls."""
    row = 0
    for span in spans:
        stream = span[2]
        if not span[1]:  # the episode before it may have been dropped
            carried[stream] = 0.0
        for _ in range(span[0]):
            out[row] = carried[stream] * gamma + rewards[row]
            carried[stream] = out[row] if endings[row] == CONTINUES or endings[row] == CUT else 0.0
            row += 1
