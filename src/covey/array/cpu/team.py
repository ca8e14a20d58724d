"""Sharing a kernel's work among threads. Its first two arguments say which of how many parts it is to do.

Each thread has a row in an array, and a team is some of those rows. The first is its leader's, who posts a call in
each of the others, does its own part, and then takes back those that no helper has begun. So it never waits for one
to wake.
"""

import ctypes
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.types.containers import StarArgTuple
from numba.extending import intrinsic

from covey.array.cpu.calls import call, emit_unpacker
from covey.array.cpu.jit import Kernel, entry, shared
from covey.array.cpu.layout import CALL, IS_ASLEEP, LOCK, PARTS, TEAM_COLUMNS
from covey.array.cpu.simd import FLUSH_DENORMALS, IS_ARM, WORD, swap_float_mode
from covey.common.arrays import Ints

DONE, POSTED, TAKEN = range(3)  # the states of a part
ROW_BYTES = 8 * TEAM_COLUMNS

Team = tuple[int, int, int]  # the address of its first row, its size, and the bytes from one member's row to the next
TEAM, THREADS = "UniTuple(i8, 3)", "i8[:, ::1]"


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
        name, hints = ("llvm.aarch64.hint", [ir.IntType(32)(1)]) if IS_ARM else ("llvm.x86.sse2.pause", [])
        kind = ir.FunctionType(ir.VoidType(), [hint.type for hint in hints])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), hints)
        return context.get_dummy_value()

    return types.void(), generate


@shared(f"{TEAM}({TEAM}, i8, i8)")
def subteam(team: Team, part: int, parts: int) -> Team:
    """One of `parts` that `team` is divided into. With a `part` of -1, the team of their leaders."""
    address, size, step = team
    each = size // parts
    if part < 0:
        return address, parts, each * step
    return address + part * each * step, size - part * each if part == parts - 1 else each, step


@shared("b1(i8)")
def _do_if_posted(row: int) -> bool:
    if _read(row) != POSTED or not _replace(row, POSTED, TAKEN):
        return False
    call(row + 8 * CALL)
    _replace(row, TAKEN, DONE)
    return True


@shared(f"void({TEAM})")
def _finish(team: Team) -> None:
    address, size, step = team
    for part in range(1, size):
        _do_if_posted(address + part * step)
    for part in range(1, size):
        while _read(address + part * step) != DONE:
            _pause()


def _from_python(name: str, signature: Any) -> Any:
    binding.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
    return types.ExternalFunction(name, signature)


# Python's own locks work on every system, and without the GIL. Handing that over can cost the learner a millisecond.
_new_lock = _from_python("PyThread_allocate_lock", types.int64())
_acquire = _from_python("PyThread_acquire_lock_timed", types.int32(types.int64, types.int64, types.int32))
_release = _from_python("PyThread_release_lock", types.void(types.int64))


@entry(f"void({THREADS}, i8, i8, i8)")
def serve(threads: Ints, thread: int, patience: int, idle_microseconds: int) -> None:
    """A helper's life. It sleeps once it has looked `patience` times in vain, and ends if nobody wakes it."""
    swap_float_mode(FLUSH_DENORMALS)  # as its leader has it. The thread ends when this returns
    row = threads.ctypes.data + thread * ROW_BYTES
    if not threads[thread, LOCK]:
        threads[thread, LOCK] = _new_lock()
        _acquire(threads[thread, LOCK], 0, 0)
    while True:
        looks = 0
        while looks < patience:
            looks = 0 if _do_if_posted(row) else looks + 1
            _pause()
        _replace(row + 8 * IS_ASLEEP, 0, 1)
        while not _acquire(threads[thread, LOCK], idle_microseconds, 0):
            if _replace(row + 8 * IS_ASLEEP, 1, 0):
                return


@entry(f"void({THREADS})")
def wake(threads: Ints) -> None:
    for thread in range(1, threads[0, PARTS]):
        if _replace(threads.ctypes.data + thread * ROW_BYTES + 8 * IS_ASLEEP, 1, 0):
            _release(threads[thread, LOCK])


def in_parts(kernel: Any) -> Any:
    """For other kernels to call, with a team in the place of the part and the number of parts."""
    own: Kernel = kernel

    def define(typing_context: Any, *given_types: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            team, *given = cgutils.unpack_tuple(builder, packed[0])
            (address, size, step), function = cgutils.unpack_tuple(builder, team), own.emit_address(context, builder)
            others = [size, *own.emit_arguments(context, builder, given_types[1:], given, skipped=2)]
            with cgutils.for_range(builder, size, start=WORD(1)) as loop:
                row = _word_at(builder, builder.add(address, builder.mul(loop.index, step)))
                _emit_post(context, builder, own, function, [loop.index, *others], row)
            context.call_conv.call_function(builder, function, types.void, own.argument_types, [WORD(0), *others])
            with builder.if_then(builder.icmp_signed(">", size, WORD(1))):
                finish = _finish.emit_address(context, builder)  # type: ignore[attr-defined]
                context.call_conv.call_function(builder, finish, types.void, given_types[:1], [team])
            return context.get_dummy_value()

        return types.void(StarArgTuple.from_types(given_types)), generate

    return intrinsic(define)


def _emit_post(context: Any, builder: Any, kernel: Kernel, function: Any, arguments: list[Any], row: Any) -> None:
    unpacker = emit_unpacker(context, builder.module, function.type.pointee, builder.module.get_unique_name("unpack"))
    unpacker.linkage = "internal"
    words = [unpacker, function, *context.get_arg_packer(kernel.argument_types).as_arguments(builder, arguments)]
    assert CALL + len(words) <= TEAM_COLUMNS, kernel.name
    for column, word in enumerate(words, CALL):
        builder.store(word, builder.bitcast(builder.gep(row, [WORD(column)]), word.type.as_pointer()))
    builder.store_atomic(WORD(POSTED), row, "release", 8)


@shared("UniTuple(i8, 2)(i8, i8, i8, i8)")
def share_of(total: int, grain: int, part: int, parts: int) -> tuple[int, int]:
    """The start and the length of a part of `total`, cut at multiples of `grain`."""
    if parts == 1:
        return 0, total
    grains = (total + grain - 1) // grain
    start = min(total, grains * part // parts * grain)
    return start, min(total, grains * (part + 1) // parts * grain) - start
