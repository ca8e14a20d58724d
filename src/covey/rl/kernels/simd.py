"""Vector building blocks, written as LLVM IR because Numba's vectoriser cannot keep a matrix tile in registers.

The vectors have a fixed length. LLVM splits them to fit AVX-512, AVX2 or NEON.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, codegen, types
from numba.core.types.containers import StarArgTuple
from numba.extending import intrinsic

from covey.rl.kernels.jit import data_of
from covey.rl.kernels.layout import LANES

_FLOAT, _INT, _LANE_INDEX = ir.FloatType(), ir.IntType(64), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)
_features = codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
HAS_AVX512 = "+avx512f" in _features
# What LLVM compiles for. The machine may be another: Windows on Arm also runs an x86-64 Python.
IS_ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))
TRANSPOSE_BLOCK = 8


def _intrinsic(emit: Callable[..., None], name: str) -> Any:
    """Make `emit(builder, *arguments)` callable from kernels. It gets pointers, int64s and float32s."""

    def plain(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array | types.CPointer):
            return data_of(context, builder, kind, value)
        return context.cast(builder, value, kind, types.float32 if isinstance(kind, types.Float) else types.int64)

    def define(typing_context: Any, *argument_types: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            pairs = zip(argument_types, cgutils.unpack_tuple(builder, packed[0]), strict=True)
            emit(builder, *(plain(context, builder, *pair) for pair in pairs))
            return context.get_dummy_value()

        return types.void(StarArgTuple.from_types(argument_types)), generate

    define.__name__ = name
    return intrinsic(define)


@intrinsic  # type: ignore[untyped-decorator]
def at(typing_context: Any, floats: Any, index: Any) -> Any:
    """A pointer to floats[index]. Unlike a slice, it is one word to pass on, and next to nothing to compile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(data_of(context, builder, floats, arguments[0]), [arguments[1]])

    return types.CPointer(types.float32)(floats, types.int64), generate


def _offset(builder: Any, pointer: Any, index: Any, stride: Any) -> Any:
    index, stride = (_INT(value) if isinstance(value, int) else value for value in (index, stride))
    return builder.gep(pointer, [builder.mul(index, stride)])


def _load(builder: Any, pointer: Any, kind: Any = _VECTOR) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=4)


def _store(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=4)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_LANE_INDEX, len(lanes)), lanes))


def _broadcast(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(_VECTOR(ir.Undefined), scalar, _LANE_INDEX(0))
    return _shuffle(builder, vector, vector, [0] * LANES)


def _llvm(builder: Any, name: str, *operands: Any) -> Any:
    kind = operands[0].type
    name = f"llvm.{name}." + ("f32" if kind == _FLOAT else f"v{LANES}f32")
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * len(operands)), name)
    return builder.call(function, operands)


def _multiply_add(builder: Any, *operands: Any) -> Any:
    return _llvm(builder, "fmuladd", *operands)


@intrinsic  # type: ignore[untyped-decorator]
def multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c in float32, rounded the same way in vectorised and scalar code."""
    single = types.float32
    return single(single, single, single), lambda context, builder, signature, abc: _multiply_add(builder, *abc)


class Lanes:
    """LANES floats inside a `lanewise` function. Arithmetic on them writes the code that will do it."""

    def __init__(self, builder: Any, vector: Any, place: Any = None) -> None:
        self._builder, self._vector, self._place = builder, vector, place

    def _code(self, value: "Lanes | float") -> Any:
        return value._vector if isinstance(value, Lanes) else _VECTOR([float(np.float32(value))] * LANES)

    def _with(self, instruction: str, *others: "Lanes | float") -> "Lanes":
        return Lanes(self._builder, getattr(self._builder, instruction)(self._vector, *map(self._code, others)))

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
        return Lanes(self._builder, _llvm(self._builder, "fabs", self._vector))

    def sqrt(self) -> "Lanes":
        return Lanes(self._builder, _llvm(self._builder, "sqrt", self._vector))

    def multiply_add(self, factor: "Lanes | float", addend: "Lanes | float") -> "Lanes":
        return Lanes(self._builder, _multiply_add(self._builder, *map(self._code, (self, factor, addend))))

    def choose(self, relation: str, limit: float, then: "Lanes | float", otherwise: "Lanes | float") -> "Lanes":
        """No relation holds for NaN."""
        holds = self._builder.fcmp_ordered(relation, self._vector, self._code(limit))
        return Lanes(self._builder, self._builder.select(holds, self._code(then), self._code(otherwise)))

    def set(self, value: "Lanes | float") -> None:
        """In the array that they are from."""
        _store(self._builder, self._place, self._code(value))


def lanewise(function: Callable[..., None]) -> Any:
    """Kernels call it with a length, a multiple of LANES, and then an array or a number for each of its parameters."""

    def emit(builder: Any, length: Any, *arguments: Any) -> None:
        def lanes(argument: Any, index: Any) -> Lanes:
            if argument.type == _FLOAT:
                return Lanes(builder, _broadcast(builder, argument))
            place = builder.gep(argument, [index])
            return Lanes(builder, _load(builder, place), place)

        with cgutils.for_range_slice(builder, _INT(0), length, _INT(LANES)) as (index, _):
            function(*(lanes(argument, index) for argument in arguments))

    return _intrinsic(emit, function.__name__)


def product_tile(rows: int, vectors: int) -> Any:
    """The part of `matrix.product` that fills `rows` x `vectors * LANES` outputs, from `row` and `column` on."""

    def emit(builder: Any, *arguments: Any) -> None:
        out, a, a_row, a_step, b, start, start_row, depth, stride, is_relu, row, column = arguments
        cells = [(r, v) for r in range(rows) for v in range(vectors)]

        def cell(matrix: Any, row_stride: Any, r: int, v: int) -> Any:
            row_start = _offset(builder, matrix, builder.add(row, _INT(r)), row_stride)
            return builder.gep(row_start, [builder.add(column, _INT(v * LANES))])

        sums = {
            pair: cgutils.alloca_once_value(builder, _load(builder, cell(start, start_row, *pair))) for pair in cells
        }
        a_rows = [_offset(builder, a, builder.add(row, _INT(r)), a_row) for r in range(rows)]
        with cgutils.for_range(builder, depth) as loop:
            b_row = _offset(builder, builder.gep(b, [column]), loop.index, stride)
            b_vectors = [_load(builder, _offset(builder, b_row, v, LANES)) for v in range(vectors)]
            for r in range(rows):
                factor = _broadcast(builder, builder.load(_offset(builder, a_rows[r], loop.index, a_step)))
                for v in range(vectors):
                    builder.store(_multiply_add(builder, factor, b_vectors[v], builder.load(sums[r, v])), sums[r, v])
        least = _broadcast(builder, builder.select(builder.trunc(is_relu, ir.IntType(1)), _FLOAT(0), _FLOAT(-math.inf)))
        for pair in cells:
            total = builder.load(sums[pair])
            _store(
                builder, cell(out, stride, *pair), builder.select(builder.fcmp_ordered("<", total, least), least, total)
            )

    return _intrinsic(emit, f"tile_{rows}x{vectors}")


def _emit_transpose(builder: Any, target: Any, target_stride: Any, source: Any, source_stride: Any) -> None:
    size, half = TRANSPOSE_BLOCK, TRANSPOSE_BLOCK // 2
    rows = [
        _load(builder, _offset(builder, source, r, source_stride), ir.VectorType(_FLOAT, size)) for r in range(size)
    ]
    zips = [[first + lane // 2 + lane % 2 * size for lane in range(size)] for first in (0, half)]
    # Interleaving the upper half of the rows with the lower half, log2(size) times, is a transposition.
    for _ in range(size.bit_length() - 1):
        rows = [_shuffle(builder, rows[r], rows[r + half], lanes) for r in range(half) for lanes in zips]
    for r, vector in enumerate(rows):
        _store(builder, _offset(builder, target, r, target_stride), vector)


def _emit_dot(builder: Any, out: Any, start: Any, a: Any, b: Any, length: Any) -> None:
    """out[0] = start[0] + a . b, for a length that is a multiple of LANES."""
    sums = cgutils.alloca_once_value(builder, _VECTOR([0.0] * LANES))
    with cgutils.for_range_slice(builder, _INT(0), length, _INT(LANES)) as (index, _):
        factors = (_load(builder, builder.gep(vector, [index])) for vector in (a, b))
        builder.store(_multiply_add(builder, *factors, builder.load(sums)), sums)
    total = builder.load(sums)
    while (half := total.type.count // 2) > 0:
        total = builder.fadd(*(_shuffle(builder, total, total, list(range(low, low + half))) for low in (0, half)))
    builder.store(builder.fadd(builder.extract_element(total, _LANE_INDEX(0)), builder.load(start)), out)


transpose_block = _intrinsic(_emit_transpose, "transpose_block")
dot = _intrinsic(_emit_dot, "dot")
