"""Sharing a kernel's work among threads. Its first two arguments say which of how many parts it is to do.

A team is an array with a row for each thread, and one more that holds the call. The learner's thread posts a part for
each helper, does its own, and then takes back those that no helper has begun. So it never waits for one to wake.
"""

import platform
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import StarArgTuple
from numba.extending import intrinsic

from covey.common.arrays import Ints
from covey.rl.kernels.calls import FIRST_ARGUMENT, WORD, call, emit_unpacker
from covey.rl.kernels.jit import Kernel, entry, inlined, inner, shared
from covey.rl.kernels.layout import CALL, CALL_WORDS, LANES, PANEL, PARTS, STATE, TEAM_COLUMNS

DONE, POSTED, TAKEN = range(3)  # the states of a part
TEAM = "i8[:, ::1]"


def _word_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, WORD.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def _read(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_word_at(builder, arguments[0]), "acquire", 8)

    return types.int64(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _replace(typing_context: Any, address: Any, old: Any, new: Any) -> Any:
    """Returns whether the word was `old`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = builder.cmpxchg(_word_at(builder, arguments[0]), *arguments[1:], "acq_rel", "acquire")
        return builder.extract_value(pair, 1)

    return types.boolean(types.int64, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _pause(typing_context: Any) -> Any:
    """Leaves the core to its other hardware thread for a moment."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_x86 = platform.machine().lower() in ("x86_64", "amd64")
        name, hints = ("llvm.x86.sse2.pause", []) if is_x86 else ("llvm.aarch64.hint", [ir.IntType(32)(1)])
        kind = ir.FunctionType(ir.VoidType(), [hint.type for hint in hints])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), hints)
        return context.get_dummy_value()

    return types.void(), generate


@inlined
def _address(team: Ints, row: int, column: int) -> int:
    return int(team.ctypes.data) + 8 * (row * team.shape[1] + column)


@inner
def _do_part(team: Ints, thread: int, part: int) -> None:
    for column in range(CALL, CALL + team[-1, CALL_WORDS]):
        team[thread, column] = team[-1, column]
    team[thread, CALL + FIRST_ARGUMENT] = part
    call(_address(team, thread, CALL))
    _replace(_address(team, part, STATE), TAKEN, DONE)


@shared(f"void({TEAM})")
def _do_all_parts(team: Ints) -> None:
    for part in range(1, team[-1, PARTS]):
        _replace(_address(team, part, STATE), DONE, POSTED)
    call(_address(team, len(team) - 1, CALL))
    for part in range(1, team[-1, PARTS]):
        if _replace(_address(team, part, STATE), POSTED, TAKEN):
            _do_part(team, 0, part)
    for part in range(1, team[-1, PARTS]):
        while _read(_address(team, part, STATE)) != DONE:
            _pause()


@entry(f"void({TEAM}, i8, i8)")
def serve(team: Ints, thread: int, patience: int) -> None:
    """A helper's loop. It returns once it has looked `patience` times in vain."""
    state, looks = _address(team, thread, STATE), 0
    while looks < patience:
        looks += 1
        if _read(state) == POSTED and _replace(state, POSTED, TAKEN):
            _do_part(team, thread, thread)
            looks = 0
        _pause()


def in_parts(kernel: Any) -> Any:
    """For other kernels to call, with a team in the place of the part and the number of parts."""
    own: Kernel = kernel

    def define(typing_context: Any, *given_types: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            team, *given = cgutils.unpack_tuple(builder, packed[0])
            array = context.make_array(given_types[0])(context, builder, team)
            rows, columns = cgutils.unpack_tuple(builder, array.shape)
            last_row = builder.gep(array.data, [builder.mul(builder.sub(rows, WORD(1)), columns)])
            parts, function = builder.load(builder.gep(last_row, [WORD(PARTS)])), own.emit_address(context, builder)
            arguments = [WORD(0), parts, *own.emit_arguments(context, builder, given_types[1:], given, skipped=2)]
            with builder.if_else(builder.icmp_signed("==", parts, WORD(1))) as (alone, together):
                with alone:
                    context.call_conv.call_function(builder, function, types.void, own.argument_types, arguments)
                with together:
                    _emit_post(context, builder, own, function, arguments, last_row)
                    everyone = _do_all_parts.emit_address(context, builder)  # type: ignore[attr-defined]
                    context.call_conv.call_function(builder, everyone, types.void, given_types[:1], [team])
            return context.get_dummy_value()

        return types.void(StarArgTuple.from_types(given_types)), generate

    return intrinsic(define)


def _emit_post(context: Any, builder: Any, kernel: Kernel, function: Any, arguments: list[Any], row: Any) -> None:
    name = builder.module.get_unique_name("unpack")
    unpacker = emit_unpacker(context, builder.module, function.type.pointee, name)
    unpacker.linkage = "internal"
    words = [unpacker, function, *context.get_arg_packer(kernel.argument_types).as_arguments(builder, arguments)]
    assert CALL + len(words) <= TEAM_COLUMNS, kernel.name
    for column, word in [(CALL_WORDS, WORD(len(words))), *enumerate(words, CALL)]:
        builder.store(word, builder.bitcast(builder.gep(row, [WORD(column)]), word.type.as_pointer()))


@shared("UniTuple(i8, 2)(i8, i8, i8, i8)")
def share_of(total: int, grain: int, part: int, parts: int) -> tuple[int, int]:
    """The start and the length of a part of `total`, cut at multiples of `grain`."""
    if parts == 1:
        return 0, total
    grains = (total + grain - 1) // grain
    start = min(total, grains * part // parts * grain)
    return start, min(total, grains * (part + 1) // parts * grain) - start


@shared("UniTuple(i8, 2)(i8, i8, i8)")
def column_share(width: int, part: int, parts: int) -> tuple[int, int]:
    """In whole panels, if there is one for each part."""
    return share_of(width, PANEL if width >= PANEL * parts else LANES, part, parts)
