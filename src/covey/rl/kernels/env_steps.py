"""The sampling loop for compiled envs. It leaves to Python only what goes wrong, and can then go on."""

import math

import numpy as np

from covey.array.cpu.calls import call, doubles_at, ints_at, ticks
from covey.array.cpu.jit import POINTER, shared
from covey.array.cpu.simd import at
from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.envs.batch.compiled_batch import (
    ACTION,
    BEGUN,
    INFO,
    IS_FLOAT,
    LENGTH,
    LIMIT,
    OBSERVATION,
    OUTCOME,
    REDUCTION,
    RESET,
    RETURN,
    STATE,
    STEP,
)
from covey.envs.batch.protocol import CONTINUES, TERMINATED, TRUNCATED
from covey.envs.compiled import buffers
from covey.rl.kernels.acting import ALL_WELL, EARLIER_STEPS, ENDING, EPISODE_START, FILLED, REWARD, normalise

# Slots of the loop's progress. SLOT is the env that steps next, or ACTING.
FIRST, LAST, STEPS_LEFT, SLOT, STOPS_AT_END, INFERENCE_TICKS, TICKS, FINISHED, TRUNCATIONS = range(9)
ACTING, BAD_VALUE = -1, -2
_LAST, _MEAN, _SUM, _MIN, _MAX = range(5)  # in the order of REDUCTIONS


@shared(f"void({POINTER}, f8[:, ::1], i8)")
def _decode(chosen: Floats, table: Doubles, address: int) -> None:
    for column in range(len(table)):
        word = int(table[column, buffers.WORD])
        if table[column, buffers.IS_CHOICE]:
            ints_at(address)[word] = int(chosen[column] + table[column, buffers.CENTRE])
            continue
        value = chosen[column] * table[column, buffers.SCALE]
        if table[column, buffers.IS_SINGLE]:
            value = np.float64(np.float32(value) + np.float32(table[column, buffers.CENTRE]))
        else:
            value += table[column, buffers.CENTRE]
        low, high = table[column, buffers.LOW], table[column, buffers.HIGH]
        doubles_at(address)[word] = low if value < low else high if value > high else value  # NaN passes


@shared(f"b1(i8, f8[:, ::1], {POINTER})")
def _encode(address: int, table: Doubles, row: Floats) -> bool:
    """Returns whether all its values belong there."""
    for word in range(len(table)):
        value, column, lowest = doubles_at(address)[word], int(table[word, buffers.COLUMN]), table[word, buffers.LOWEST]
        if not lowest <= value <= table[word, buffers.HIGHEST] or (
            table[word, buffers.IS_WHOLE] and value != int(value)
        ):
            return False
        row[column] = value
        for option in range(int(table[word, buffers.OPTIONS])):
            row[column + option] = option == value - lowest
    return True


@shared("void(i8, i8)")
def _clear(address: int, words: int) -> None:
    for word in range(words):
        doubles_at(address)[word] = math.nan


@shared("void(i8, i8[:, ::1], f8[:, ::1], i8)")
def _tally_info(state: int, table: Ints, tallies: Doubles, slot: int) -> None:
    for index in range(len(table)):
        word, reduction, old = table[index, buffers.WORD], table[index, REDUCTION], tallies[slot, INFO + index]
        new = doubles_at(state)[word] if table[index, IS_FLOAT] else float(ints_at(state)[word])
        if tallies[slot, LENGTH] > 1 and reduction != _LAST:
            is_beaten = new < old if reduction == _MIN else new > old
            if reduction <= _SUM:
                new += old
            elif not (is_beaten or math.isnan(new)):
                new = old
        tallies[slot, INFO + index] = new


@shared(
    "i8(i8[::1], i8, i8[:, ::1], f8[:, ::1], f8[:, ::1], i8[:, ::1], f8[:, ::1], f4[:, ::1], f8[::1], f4[:, ::1], "
    "i8[:, ::1], f8[:, :, ::1], u8[::1], f8[:, ::1], f8, f4[:, :, ::1], f8[:, :, ::1])"
)
def advance(
    progress: Ints,
    act: int,
    envs: Ints,
    action_table: Doubles,
    observation_table: Doubles,
    info_table: Ints,
    tallies: Doubles,
    current: Floats,
    rewards: Doubles,
    chosen: Floats,
    cursors: Ints,
    outcomes: Doubles,
    digests: Array,
    moments: Doubles,
    clip: float,
    finals: Floats,
    ended: Doubles,
) -> int:
    """Take the steps that are left. Returns ALL_WELL, a suspect, or BAD_VALUE; or raises what an env raises.

    A row that ends an episode gets the env's tallies in `ended`, and the observation that followed in `finals`. That
    is filtered by `moments`, if they have any columns.
    """
    width, words, started = current.shape[1], len(observation_table), ticks()
    while progress[STEPS_LEFT] > 0:
        if progress[SLOT] == ACTING:
            before = ticks()
            suspect = call(act)
            progress[INFERENCE_TICKS] += ticks() - before
            if suspect != ALL_WELL:
                return int(suspect)
            progress[SLOT] = progress[FIRST]
        for slot in range(progress[SLOT], progress[LAST]):
            progress[SLOT], observation, seen = slot, envs[slot, OBSERVATION], at(current, slot * width)
            _decode(at(chosen, slot * chosen.shape[1]), action_table, envs[slot, ACTION])
            _clear(observation, words)
            call(envs[slot, STEP])
            outcome = doubles_at(envs[slot, OUTCOME])
            tallies[slot, LENGTH] += 1
            if not (math.isfinite(outcome[0]) and _encode(observation, observation_table, seen)):
                return BAD_VALUE
            rewards[slot] = outcome[0]
            tallies[slot, RETURN] += outcome[0]
            if len(info_table):
                _tally_info(envs[slot, STATE], info_table, tallies, slot)
            if outcome[1] or outcome[2] or tallies[slot, LENGTH] == envs[slot, LIMIT]:
                row = cursors[slot, FILLED] - 1
                outcomes[slot, row, REWARD] = outcome[0]
                outcomes[slot, row, ENDING] = TERMINATED if outcome[1] else TRUNCATED
                cursors[slot, EPISODE_START], cursors[slot, EARLIER_STEPS], digests[slot] = row + 1, 0, 0
                for column in range(width):
                    finals[slot, row, column] = seen[column]
                normalise(moments, clip, seen, at(finals, (slot * finals.shape[1] + row) * width))
                for column in range(tallies.shape[1]):
                    ended[slot, row, column] = tallies[slot, column]
                tallies[slot, LENGTH] = tallies[slot, RETURN] = 0
                tallies[slot, BEGUN] += 1
                if progress[STOPS_AT_END]:
                    progress[STEPS_LEFT] = 1
                _clear(observation, words)
                call(envs[slot, RESET])
                if not _encode(observation, observation_table, seen):
                    return BAD_VALUE
        progress[STEPS_LEFT] -= 1
        progress[SLOT] = ACTING
    progress[TICKS] += ticks() - started
    return ALL_WELL


@shared("void(i8[::1], i8[:, ::1], f8[:, :, ::1], f4[:, :, ::1], f8[:, :, ::1], f4[:, ::1], f8[:, ::1])")
def collect(
    progress: Ints,
    cursors: Ints,
    outcomes: Doubles,
    finals: Floats,
    ended: Doubles,
    truncated: Floats,
    finished: Doubles,
) -> None:
    """Slot by slot, fill `truncated` with the fragment's final observations, and add its episodes to `finished`."""
    progress[TRUNCATIONS] = 0
    for slot in range(len(cursors)):
        for row in range(cursors[slot, EPISODE_START]):
            if outcomes[slot, row, ENDING] == TRUNCATED:
                for column in range(finals.shape[2]):
                    truncated[progress[TRUNCATIONS], column] = finals[slot, row, column]
                progress[TRUNCATIONS] += 1
            if outcomes[slot, row, ENDING] != CONTINUES:
                for column in range(ended.shape[2]):
                    finished[progress[FINISHED], column] = ended[slot, row, column]
                progress[FINISHED] += 1
