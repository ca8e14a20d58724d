"""Vectors as LLVM IR, since Numba's vectoriser neither keeps a matrix tile in registers nor promises an order of sums.

The vectors have a fixed length. LLVM splits them to fit AVX-512, AVX2 or NEON, and all three give the same bits.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, codegen, types
from numba.core.types.containers import StarArgTuple
from numba.extending import intrinsic

from covey.array.cpu.jit import data_of
from covey.array.cpu.layout import LANES

SINGLE, WORD, HALF_WORD = ir.FloatType(), ir.IntType(64), ir.IntType(32)
FLOATS, INTEGERS = ir.VectorType(SINGLE, LANES), ir.VectorType(HALF_WORD, LANES)

_features = codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
HAS_AVX512 = "+avx512f" in _features
# What LLVM compiles for. The machine may be another: Windows on Arm also runs an x86-64 Python.
IS_ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))
# Without the instruction, a fused multiply-add would be a slow call to the C library.
_MULTIPLY_ADD = "fma" if IS_ARM or "+fma" in _features.split(",") else "fmuladd"


def emitted(emit: Callable[..., Any], name: str = "", result: Any = types.void) -> Any:
    """Make `emit(builder, *arguments)` callable from kernels. Every argument is a whole number, such as an address."""

    def define(typing_context: Any, *argument_types: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            pairs = zip(cgutils.unpack_tuple(builder, packed[0]), argument_types, strict=True)
            returned = emit(builder, *(context.cast(builder, value, kind, types.int64) for value, kind in pairs))
            return context.get_dummy_value() if result == types.void else returned

        return result(StarArgTuple.from_types(argument_types)), generate

    define.__name__ = name or emit.__name__
    return intrinsic(define)


@intrinsic  # type: ignore[untyped-decorator]
def at(typing_context: Any, floats: Any, index: Any) -> Any:
    """A pointer to floats[index]. Unlike a slice, it is one word to pass on, and next to nothing to compile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(data_of(context, builder, floats, arguments[0]), [arguments[1]])

    return types.CPointer(types.float32)(floats, types.int64), generate


class Address:
    """A place in memory while code is written. Adding a number of bytes to it writes that addition."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        bytes_pointer = ir.IntType(8).as_pointer()
        self.pointer = (
            builder.inttoptr(value, bytes_pointer) if value.type == WORD else builder.bitcast(value, bytes_pointer)
        )

    def __add__(self, offset: Any) -> "Address":
        return Address(self.builder, self.builder.gep(self.pointer, [_as_word(offset)]))

    def step(self, index: Any, stride: Any) -> "Address":
        return self.__add__(self.builder.mul(_as_word(index), _as_word(stride)))

    def load(self, kind: Any) -> Any:
        return self.builder.load(self.builder.bitcast(self.pointer, kind.as_pointer()), align=4)

    def store(self, value: Any) -> None:
        self.builder.store(value, self.builder.bitcast(self.pointer, value.type.as_pointer()), align=4)

    def word(self, index: int) -> Any:
        return (self + 8 * index).load(WORD)

    def vector(self) -> "Lanes":
        return Lanes(self.builder, self.load(FLOATS))

    def spread(self) -> "Lanes":
        """Its one float, in every lane."""
        first = self.builder.insert_element(FLOATS(ir.Undefined), self.load(SINGLE), HALF_WORD(0))
        return Lanes(self.builder, shuffled(self.builder, first, first, [0] * LANES))


def _as_word(value: Any) -> Any:
    return WORD(value) if isinstance(value, int) else value


def shuffled(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(HALF_WORD, len(lanes)), lanes))


def call_llvm(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), operands)


@contextlib.contextmanager
def loop(builder: Any, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
    with cgutils.for_range_slice(builder, _as_word(start), _as_word(stop), WORD(step)) as (index, _):
        yield index


def switch(builder: Any, number: Any, count: int) -> Iterator[int]:
    """Yields each case of `number` from 0 up, while the code for it is written."""
    end = builder.append_basic_block()
    cases = builder.switch(number, end)
    for case in range(count):
        block = builder.append_basic_block()
        cases.add_case(WORD(case), block)
        builder.position_at_end(block)
        yield case
        builder.branch(end)
    builder.position_at_end(end)


class Lanes:
    """A vector of floats. Arithmetic on it writes the code that will do it."""

    def __init__(self, builder: Any, vector: Any) -> None:
        self.builder, self.vector = builder, vector

    def _code(self, value: "Lanes | float") -> Any:
        return value.vector if isinstance(value, Lanes) else FLOATS([float(np.float32(value))] * LANES)

    def filled(self, value: float) -> "Lanes":
        return Lanes(self.builder, self._code(value))

    def _with(self, instruction: str, *others: "Lanes | float") -> "Lanes":
        return Lanes(self.builder, getattr(self.builder, instruction)(self.vector, *map(self._code, others)))

    def _function(self, name: str, *others: "Lanes | float") -> "Lanes":
        operands = map(self._code, (self, *others))
        return Lanes(self.builder, call_llvm(self.builder, f"{name}.v{LANES}f32", FLOATS, *operands))

    def __add__(self, other: "Lanes | float") -> "Lanes":
        return self._with("fadd", other)

    def __sub__(self, other: "Lanes | float") -> "Lanes":
        return self._with("fsub", other)

    def __mul__(self, other: "Lanes | float") -> "Lanes":
        return self._with("fmul", other)

    def __truediv__(self, other: "Lanes | float") -> "Lanes":
        return self._with("fdiv", other)

    def __neg__(self) -> "Lanes":
        return self._with("fneg")

    def __abs__(self) -> "Lanes":
        return self._function("fabs")

    def sqrt(self) -> "Lanes":
        return self._function("sqrt")

    def multiply_add(self, factor: "Lanes | float", addend: "Lanes | float") -> "Lanes":
        return self._function(_MULTIPLY_ADD, factor, addend)

    def choose(
        self, relation: str, other: "Lanes | float", then: "Lanes | float", otherwise: "Lanes | float"
    ) -> "Lanes":
        """No relation holds for NaN."""
        holds = self.builder.fcmp_ordered(relation, self.vector, self._code(other))
        return Lanes(self.builder, self.builder.select(holds, self._code(then), self._code(otherwise)))

    def bits(self) -> "Bits":
        return Bits(self.builder, self.builder.bitcast(self.vector, INTEGERS))

    def truncated(self) -> "Bits":
        return Bits(self.builder, self.builder.fptosi(self.vector, INTEGERS))


class Bits:
    """A vector of 32-bit integers, which wrap around."""

    def __init__(self, builder: Any, vector: Any) -> None:
        self.builder, self.vector = builder, vector

    def _with(self, instruction: str, other: "Bits | int") -> "Bits":
        code = other.vector if isinstance(other, Bits) else INTEGERS([other] * LANES)
        return Bits(self.builder, getattr(self.builder, instruction)(self.vector, code))

    def __add__(self, other: "Bits | int") -> "Bits":
        return self._with("add", other)

    def __sub__(self, other: "Bits | int") -> "Bits":
        return self._with("sub", other)

    def __mul__(self, other: "Bits | int") -> "Bits":
        return self._with("mul", other)

    def __and__(self, other: "Bits | int") -> "Bits":
        return self._with("and_", other)

    def __xor__(self, other: "Bits | int") -> "Bits":
        return self._with("xor", other)

    def __lshift__(self, count: int) -> "Bits":
        return self._with("shl", count)

    def __rshift__(self, count: int) -> "Bits":
        """Zeros come in from the left."""
        return self._with("lshr", count)

    def as_floats(self) -> Lanes:
        """The floats that have these bits."""
        return Lanes(self.builder, self.builder.bitcast(self.vector, FLOATS))

    def converted(self) -> Lanes:
        """The floats that have these values."""
        return Lanes(self.builder, self.builder.sitofp(self.vector, FLOATS))


def _emit_swap_float_mode(builder: Any, mode: Any) -> Any:
    """Set the thread's floating-point control register, and return what it held."""
    if IS_ARM:
        before = call_llvm(builder, "aarch64.get.fpcr", WORD)
        call_llvm(builder, "aarch64.set.fpcr", ir.VoidType(), mode)
        return before
    place = Address(builder, cgutils.alloca_once(builder, HALF_WORD))
    call_llvm(builder, "x86.sse.stmxcsr", ir.VoidType(), place.pointer)
    before = builder.zext(place.load(HALF_WORD), WORD)
    place.store(builder.trunc(mode, HALF_WORD))
    call_llvm(builder, "x86.sse.ldmxcsr", ir.VoidType(), place.pointer)
    return before


swap_float_mode = emitted(_emit_swap_float_mode, "swap_float_mode", types.int64)
# Round to the nearest, and take denormal numbers for 0: some CPUs are a hundred times slower on those.
FLUSH_DENORMALS = 1 << 24 if IS_ARM else 0x9FC0
