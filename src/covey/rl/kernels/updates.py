"""The loops around a learner's compiled graphs: counting its steps, and filling in one minibatch after another."""

from covey.array.cpu.calls import call
from covey.array.cpu.jit import entry, shared
from covey.array.cpu.simd import at
from covey.common.arrays import Doubles, Floats, Ints
from covey.nn.traces import SEEDS


@entry("void(i8[::1], f4[::1], i8)")
def set_clock(steps: Ints, clock: Floats, seed: int) -> None:
    """For each optimiser, the number of its next step. The seed of that step's random numbers follows them."""
    for optimiser in range(len(steps)):
        clock[optimiser] = steps[optimiser] + 1
    clock[len(steps)] = (seed + steps[len(steps) - 1]) % SEEDS


@shared("i8(i8[::1], f4[::1], i8, i8[:, ::1], i8)")
def take_step(steps: Ints, clock: Floats, seed: int, turns: Ints, period: int) -> int:
    """Run the first turn once in every `period` steps, and else the second. Returns what its program does.

    A turn is the address of a program's call, and then a 1 for each optimiser that takes a step in it.
    """
    turn = 1 if steps[len(steps) - 1] % period else 0
    set_clock(steps, clock, seed)
    status = call(turns[turn, 0])
    if not status:
        for optimiser in range(len(steps)):
            steps[optimiser] += turns[turn, 1 + optimiser]
    return status  # type: ignore[no-any-return]


@shared("void(f4[:, ::1], i8[:, ::1], i8, f4[:, ::1])")
def _gather(table: Floats, orders: Ints, minibatch: int, rows: Floats) -> None:
    width = table.shape[1]
    for row in range(len(rows)):
        index = orders[minibatch, row]
        source, target = at(table, max(index, ~index) * width), at(rows, row * width)
        for column in range(width):
            target[column] = source[column]


@entry("void(f4[:, ::1], f4[:, ::1], f4[::1], f4[:, ::1], f4[:, ::1], i8[:, ::1], i8)")
def fill(
    observations: Floats,
    facts: Floats,
    shares: Floats,
    all_observations: Floats,
    all_facts: Floats,
    orders: Ints,
    minibatch: int,
) -> None:
    """With the rows that one row of `orders` names. An index ~n is padding: it takes row n, with a share of 0."""
    _gather(all_observations, orders, minibatch, observations)
    _gather(all_facts, orders, minibatch, facts)
    real = 0
    for row in range(len(shares)):
        real += orders[minibatch, row] >= 0
    share = 1 / real
    for row in range(len(shares)):
        shares[row] = share if orders[minibatch, row] >= 0 else 0.0


@entry("i8(i8, f4[::1], f4[:, ::1], f4[:, ::1], f4[::1], f4[:, ::1], f4[:, ::1], i8[:, ::1], f8[::1])")
def train(
    step: int,
    statistics: Floats,
    observations: Floats,
    facts: Floats,
    shares: Floats,
    all_observations: Floats,
    all_facts: Floats,
    orders: Ints,
    sums: Doubles,
) -> int:
    """Call `step` on each minibatch, and add its statistics to `sums`. Returns how many were finite."""
    for minibatch in range(len(orders)):
        fill(observations, facts, shares, all_observations, all_facts, orders, minibatch)
        if call(step):
            return minibatch
        for index in range(len(sums)):
            sums[index] += statistics[index]
    return len(orders)
