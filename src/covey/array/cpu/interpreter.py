"""The one function that runs any graph's instructions. `layout.py` has their format."""

import math
from typing import Any

from numba.core import cgutils, types

from covey.array.cpu.calls import floats_at, ints_at
from covey.array.cpu.copies import by_index, copy
from covey.array.cpu.elementwise import elementwise
from covey.array.cpu.jit import inlined, shared
from covey.array.cpu.layout import (
    ACCUMULATED,
    ACROSS,
    ADDRESS,
    CHECK,
    COUNT,
    FORK,
    GATHER,
    HEADER,
    IS_SHARED,
    LENGTH,
    MOST_OPERANDS,
    OP,
    OPERAND_WORDS,
    OPERANDS,
    OPTION,
    PARTS,
    PRODUCT,
    REPEATS,
    ROW_STRIDE,
    WORDS,
)
from covey.array.cpu.matrix import product
from covey.array.cpu.reductions import reduce
from covey.array.cpu.simd import FLUSH_DENORMALS, WORD, emitted, swap_float_mode
from covey.array.cpu.team import ROW_BYTES, TEAM, Team, in_parts, share_of, subteam


def _emit_room(builder: Any) -> Any:
    return builder.ptrtoint(cgutils.alloca_once(builder, WORD, size=MOST_OPERANDS * OPERAND_WORDS), WORD)


_room_for_addresses = emitted(_emit_room, result=types.int64)


@inlined
def _call_kernel(instruction: int, places: int, rows: int, resumes: bool, is_last: bool) -> None:
    op = ints_at(instruction)[OP]
    if op < ACROSS:
        elementwise(instruction, places, rows)
    elif op < PRODUCT:
        reduce(instruction, places, rows, resumes)
    elif op == PRODUCT:
        product(instruction, places, rows, resumes, is_last & (ints_at(instruction)[OPTION] != 0))
    elif op < GATHER:
        copy(instruction, places, rows)
    else:
        by_index(instruction, places, rows)


@shared("void(i8, i8, i8)")
def _execute(part: int, parts: int, instruction: int) -> None:
    """One thread's part of an instruction. Threads share its rows or its loops, and never a sum."""
    words, places = ints_at(instruction), _room_for_addresses()
    addresses, operands, accumulated = ints_at(places), words[OPERANDS], words[ACCUMULATED]
    first_row, rows, repeat, stop = 0, words[COUNT], 0, words[REPEATS]
    if parts > 1 and stop >= 2 * parts * accumulated:
        repeat, stop = share_of(stop, accumulated, part, parts)
        stop += repeat
    elif parts > 1:
        first_row, rows = share_of(rows, 2, part, parts)
    summed = 0
    while repeat < stop:
        for operand in range(operands):
            at = HEADER + OPERAND_WORDS * operand
            addresses[OPERAND_WORDS * operand] = words[at + ADDRESS] + first_row * words[at + ROW_STRIDE]
        rest, at = repeat, HEADER + OPERAND_WORDS * operands
        while rest:
            index = rest % words[at]
            for operand in range(operands):
                addresses[OPERAND_WORDS * operand] += index * words[at + 1 + operand]
            rest //= words[at]
            at += 1 + operands
        _call_kernel(instruction, places, rows, summed > 0, summed + 1 == accumulated)
        repeat += 1
        summed = summed + 1 if summed + 1 < accumulated else 0


_execute_in_parts = in_parts(_execute)


@shared(f"void(i8, i8, {TEAM}, i8)")
def _run_strands(part: int, parts: int, team: Team, fork: int) -> None:
    """Two strands of instructions that need nothing of each other follow a FORK. LENGTH has the first's words."""
    words, own = ints_at(fork), subteam(team, part, parts)
    start = fork + 8 * HEADER
    middle, stop = start + 8 * words[LENGTH], fork + 8 * words[WORDS]
    if parts > 1:
        start, stop = (middle, stop) if part else (start, middle)
    while start < stop:
        if ints_at(start)[IS_SHARED]:
            _execute_in_parts(own, start)
        else:
            _execute(0, 1, start)
        start += 8 * ints_at(start)[WORDS]


_run_strands_in_parts = in_parts(_run_strands)


@shared("i8(i8, i8, i8)")
def run(threads: int, start: int, stop: int) -> int:
    """The instructions between two addresses. Returns 0, or the number of the CHECK that has stopped it."""
    team, status = (threads, ints_at(threads)[PARTS], ROW_BYTES), 0
    callers_mode = swap_float_mode(FLUSH_DENORMALS)
    while start < stop and not status:
        words = ints_at(start)
        if words[OP] == CHECK:
            status = 0 if math.isfinite(floats_at(words[HEADER + ADDRESS])[0]) else words[OPTION]
        elif words[OP] == FORK:
            _run_strands_in_parts(subteam(team, -1, min(2, team[1])), team, start)
        elif words[IS_SHARED]:
            _execute_in_parts(team, start)
        elif words[REPEATS] == 1:
            _call_kernel(start, start + 8 * (HEADER + ADDRESS), words[COUNT], False, True)
        else:
            _execute(0, 1, start)
        start += 8 * words[WORDS]
    swap_float_mode(callers_mode)
    return status
