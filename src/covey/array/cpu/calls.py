"""A kernel with all its arguments, as words in memory. Python, another kernel or another thread can make that call.

The words are the address of an unpacker, the kernel's own, and the arguments as Numba passes them. An unpacker loads
those and calls the kernel. It hands on an exception, and a result that is a whole number or a truth value.
"""

import functools
import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from covey.array.cpu.jit import Kernel, address_of, bound, entry, fits
from covey.array.cpu.simd import IS_ARM, WORD

UNPACKER, FUNCTION, FIRST_ARGUMENT = range(3)


def _unpacker_type(context: Any) -> Any:
    return context.call_conv.get_function_type(types.int64, [types.int64])


def emit_unpacker(context: Any, module: Any, kernel_type: Any, name: str) -> Any:
    function = ir.Function(module, _unpacker_type(context), name)
    builder, (result, exception, address) = ir.IRBuilder(function.append_basic_block()), function.args
    words = builder.inttoptr(address, WORD.as_pointer())

    def word(at: int, kind: Any) -> Any:
        return builder.load(builder.bitcast(builder.gep(words, [WORD(at)]), kind.as_pointer()))

    arguments = [word(at, kind) for at, kind in enumerate(kernel_type.args[2:], FIRST_ARGUMENT)]
    builder.store(WORD(0), result)  # a narrower result fills its low end
    own_result = builder.bitcast(result, kernel_type.args[0])
    builder.ret(builder.call(word(FUNCTION, kernel_type.as_pointer()), [own_result, exception, *arguments]))
    return function


_engines: list[Any] = []  # they own the unpackers' code


@functools.cache
def _unpacker(argument_types: tuple[Any, ...]) -> int:
    """Straight from LLVM, which takes a few milliseconds, and so needs no cache."""
    context, module = cpu_target.target_context, ir.Module()
    emit_unpacker(context, module, context.call_conv.get_function_type(types.int64, argument_types), "unpack")
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(opt=1, jit=True)
    _engines.append(engine := binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine))
    engine.finalize_object()
    return int(engine.get_function_address("unpack"))


@intrinsic  # type: ignore[untyped-decorator]
def call(typing_context: Any, address: Any) -> Any:
    """Make the call whose words lie at `address`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        unpacker = builder.load(builder.inttoptr(arguments[0], _unpacker_type(context).as_pointer().as_pointer()))
        status, result = context.call_conv.call_function(builder, unpacker, types.int64, [types.int64], arguments)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    return types.int64(types.int64), generate


def _pointer_maker(kind: Any) -> Any:
    def define(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(kind)(types.int64), generate

    return intrinsic(define)


doubles_at, floats_at = _pointer_maker(types.float64), _pointer_maker(types.float32)
ints_at, bytes_at = _pointer_maker(types.int64), _pointer_maker(types.uint8)


@intrinsic  # type: ignore[untyped-decorator]
def ticks(typing_context: Any) -> Any:
    """A clock in no particular unit, to divide a time that Python has measured."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if IS_ARM:  # older LLVMs read a privileged counter
            binding.initialize_native_asmparser()
            return builder.asm(ir.FunctionType(WORD, []), "mrs $0, cntvct_el0", "=r", [], side_effect=True)
        return builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(WORD, []), "llvm.readcyclecounter"), []
        )

    return types.int64(), generate


@entry("i8(i8)")
def _call(address: int) -> int:
    return call(address)  # type: ignore[no-any-return]


def _words(value: Any, kind: Any) -> Iterator[int]:
    """Nothing here is counted as a reference, so owners and parents are null."""
    if isinstance(kind, types.Array):
        assert fits(value, kind), kind
        yield from (0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides)
    elif isinstance(kind, types.BaseTuple):
        for pair in zip(value, kind, strict=True):
            yield from _words(*pair)
    elif isinstance(kind, types.NumPyRandomGeneratorType):
        own = value.bit_generator.ctypes
        pointers = own.state, own.next_uint64, own.next_uint32, own.next_double, own.bit_generator
        yield from (0, own.state_address, *(struct.unpack("q", bytes(pointer))[0] for pointer in pointers), 0, 0)
    elif isinstance(value, Call):
        yield value.address
    elif isinstance(kind, types.Record):
        yield value.ctypes.data  # of an array that holds only it
    else:
        yield struct.unpack("q", struct.pack("d", value))[0] if kind == types.float64 else int(value)


class Call(functools.partial[int]):
    """Calling it costs a tenth of passing the arguments anew. It keeps them alive; arrays may change in place."""

    address: int
    _kept: object

    @classmethod
    def of(cls, kernel: Callable[..., Any], *arguments: Any) -> "Call":
        return cls.of_compiled(cast(Kernel, kernel).compiled, arguments)

    @classmethod
    def of_compiled(cls, compiled: Any, arguments: Sequence[Any]) -> "Call":
        kinds = tuple(compiled.signature.args)
        words = np.array([_unpacker(kinds), address_of(compiled), *_words(arguments, types.Tuple(kinds))], np.int64)
        made = cls(bound(_call), words.ctypes.data)
        made.address, made._kept = words.ctypes.data, (words, compiled, arguments)
        return made


class Calls:
    """Keeps each kernel's last call, for as long as it is asked for with the very same arguments."""

    def __init__(self) -> None:
        self._last: dict[Any, tuple[tuple[Any, ...], Call]] = {}

    def of(self, kernel: Callable[..., Any], *arguments: Any) -> Call:
        if not (last := self._last.get(kernel)) or not all(map(operator.is_, last[0], arguments)):
            last = self._last[kernel] = arguments, Call.of(kernel, *arguments)
        return last[1]
