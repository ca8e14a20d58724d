"""Whole rounds of learning from replay on compiled envs: step, store, draw and update, with no Python between."""

import numpy as np
from numba.core import types

from covey.array.cpu.calls import call, ticks
from covey.array.cpu.jit import shared
from covey.array.cpu.simd import at
from covey.common.arrays import Doubles, Floats, Ints
from covey.rl.kernels import env_steps
from covey.rl.kernels.acting import ALL_WELL, RANDOM_SHARE
from covey.rl.kernels.layout import BETA, COUNT, MEAN, SQUARES

ADVANCE, COLLECT, CLOSE, ADD, DRAW, UPDATE, REPRIORITISE, BLEND = range(8)  # the addresses of their calls
# Columns of the plan, which has a row for each round. The fields of an `Exploration` come first.
UPDATES, BLENDS, PLANNED_BETA, RATES = range(5, 9)
ROUND, IS_SAMPLED, STEPS, EXPLORES, UPDATED, LEARNING_TICKS, TICKS = range(7)  # slots of the progress
DIVERGED = -3
RNG = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")


@shared(types.void(RNG, types.CPointer(types.float32), types.int64))
def _draw_normals(rng: np.random.Generator, out: Floats, count: int) -> None:
    for index in range(count):
        out[index] = rng.standard_normal(None, np.float32)


@shared(types.void(RNG, types.float64[::1]))
def _draw_uniforms(rng: np.random.Generator, out: Doubles) -> None:
    for index in range(len(out)):
        out[index] = rng.random()


@shared("void(f8[:, :, ::1])")
def _merge(moments: Doubles) -> None:
    """Row 1, which the round has gathered, into row 2, as `moments.merged` does. The next round starts from that."""
    for column in range(moments.shape[2]):
        count = moments[2, COUNT, column] + moments[1, COUNT, column]
        gap, share = moments[1, MEAN, column] - moments[2, MEAN, column], moments[1, COUNT, column] / max(count, 1.0)
        squares = moments[2, SQUARES, column] + moments[1, SQUARES, column]
        moments[2, SQUARES, column] = squares + gap * gap * moments[2, COUNT, column] * share
        moments[2, MEAN, column] += gap * share
        moments[2, COUNT, column] = count
        for row in range(3):
            moments[0, row, column], moments[1, row, column] = moments[2, row, column], 0


_F8, _I8, _F4 = types.float64, types.int64, types.float32


@shared(
    _I8(
        *(_I8[::1], _I8[::1], _F8[:, ::1], _I8[::1], _F8[::1], _F8[:, :, ::1], _F4[:, :, ::1], _F4[:, ::1], RNG),
        *(_F8[::1], _F8[::1], _F4[::1], _F4[::1], RNG),
    )
)
def run(
    progress: Ints,
    calls: Ints,
    plan: Doubles,
    sampling: Ints,
    limits: Doubles,
    moments: Doubles,
    records: Floats,
    chosen: Floats,
    acting_rng: np.random.Generator,
    uniforms: Doubles,
    of_buffer: Doubles,
    rates: Floats,
    noise: Floats,
    learning_rng: np.random.Generator,
) -> int:
    """Returns ALL_WELL, DIVERGED, or why sampling has stopped. Python then finishes that, and sets IS_SAMPLED."""
    rows, size, width = records.shape[1], records.shape[2], chosen.shape[1]
    for number in range(progress[ROUND], len(plan)):
        progress[ROUND], started = number, ticks()
        if not progress[IS_SAMPLED]:
            for column in range(UPDATES):
                limits[RANDOM_SHARE + column] = plan[number, column]
            for slot in range(len(records) if progress[EXPLORES] else 0):
                for row in range(progress[STEPS]):
                    _draw_normals(acting_rng, at(records, (slot * rows + row + 1) * size - width), width)
            sampling[env_steps.STEPS_LEFT] = progress[STEPS]
            status = call(calls[ADVANCE])
            if status != ALL_WELL:
                return int(status)
        progress[IS_SAMPLED], before = False, ticks()
        for step in range(COLLECT, DRAW):
            call(calls[step])
        _merge(moments)
        of_buffer[BETA] = plan[number, PLANNED_BETA]
        for update in range(int(plan[number, UPDATES])):
            for optimiser in range(len(rates)):
                rates[optimiser] = plan[number, RATES + optimiser]
            _draw_uniforms(learning_rng, uniforms)
            call(calls[DRAW])
            _draw_normals(learning_rng, noise, len(noise))
            if call(calls[UPDATE]):
                return DIVERGED
            progress[UPDATED] += 1
            if calls[REPRIORITISE]:
                call(calls[REPRIORITISE])
            if update < plan[number, BLENDS]:
                call(calls[BLEND])
        now = ticks()
        progress[LEARNING_TICKS] += now - before
        progress[TICKS] += now - started
    return ALL_WELL
