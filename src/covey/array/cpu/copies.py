"""The kernels that move values: between layouts, from bytes, and by index."""

import functools
import math
from typing import Any

from llvmlite import ir

from covey.array.cpu.calls import bytes_at, floats_at, ints_at
from covey.array.cpu.jit import shared
from covey.array.cpu.layout import (
    COPY_BYTES,
    DEPTH,
    DEPTH_STRIDE,
    FLOAT,
    GATHER,
    HEADER,
    LANE_STRIDE,
    LANES,
    LENGTH,
    OP,
    OPERAND_WORDS,
    ROW_STRIDE,
)
from covey.array.cpu.simd import HAS_AVX512, SINGLE, Address, emitted, shuffled

SMALL, LARGE = 4, 16 if HAS_AVX512 else 8  # the sides of the squares that are transposed in registers
FIRST, SECOND, THIRD = (HEADER + OPERAND_WORDS * operand for operand in range(3))


def _emit_transpose(side: int, builder: Any, target: Any, target_stride: Any, source: Any, source_stride: Any) -> None:
    half, kind = side // 2, ir.VectorType(SINGLE, side)
    rows = [Address(builder, source).step(row, source_stride).load(kind) for row in range(side)]
    zips = [[first + lane // 2 + lane % 2 * side for lane in range(side)] for first in (0, half)]
    # Interleaving the upper half of the rows with the lower half, log2(side) times, is a transposition.
    for _ in range(side.bit_length() - 1):
        rows = [shuffled(builder, rows[row], rows[row + half], lanes) for row in range(half) for lanes in zips]
    for row, vector in enumerate(rows):
        Address(builder, target).step(row, target_stride).store(vector)


_transpose_small, _transpose_large = (
    emitted(functools.partial(_emit_transpose, side), f"transpose_{side}") for side in (SMALL, LARGE)
)


@shared("void(i8, i8, i8)")
def copy(instruction: int, places: int, rows: int) -> None:
    """From the second operand to the first, with any strides. It touches no padding."""
    words, target, source = ints_at(instruction), ints_at(places)[0], ints_at(places)[OPERAND_WORDS]
    length, target_row, target_lane = words[LENGTH], words[FIRST + ROW_STRIDE], words[FIRST + LANE_STRIDE]
    source_row, source_lane = words[SECOND + ROW_STRIDE], words[SECOND + LANE_STRIDE]
    is_bytes = words[OP] == COPY_BYTES
    if not is_bytes and target_lane == FLOAT and source_row == FLOAT and rows >= SMALL and length >= SMALL:
        side = LARGE if rows >= LARGE and length >= LARGE else SMALL
        for next_lane in range(0, length, side):
            lane = min(next_lane, length - side)  # the last blocks overlap those before them
            for next_row in range(0, rows, side):
                row = min(next_row, rows - side)
                into, block = target + row * target_row + lane * FLOAT, source + row * FLOAT + lane * source_lane
                if side == LARGE:
                    _transpose_large(into, target_row, block, source_lane)
                else:
                    _transpose_small(into, target_row, block, source_lane)
        return
    for first in range(0, length, LANES):
        count = min(LANES, length - first)
        for row in range(rows):
            into, at = target + row * target_row + first * target_lane, source + row * source_row + first * source_lane
            for _ in range(count):
                if is_bytes:
                    floats_at(into)[0] = bytes_at(at)[0]
                else:
                    floats_at(into)[0] = floats_at(at)[0]
                into += target_lane
                at += source_lane


@shared("void(i8, i8, i8)")
def by_index(instruction: int, places: int, rows: int) -> None:
    """Gathers into the first operand from the second, or scatters into it, by the indices in the third."""
    words, addresses = ints_at(instruction), ints_at(places)
    for row in range(rows):
        for lane in range(words[LENGTH]):
            target = addresses[0] + row * words[FIRST + ROW_STRIDE] + lane * words[FIRST + LANE_STRIDE]
            source = addresses[OPERAND_WORDS] + row * words[SECOND + ROW_STRIDE] + lane * words[SECOND + LANE_STRIDE]
            index = floats_at(
                addresses[2 * OPERAND_WORDS] + row * words[THIRD + ROW_STRIDE] + lane * words[THIRD + LANE_STRIDE]
            )[0]
            if not (index >= 0 and index < words[DEPTH]):
                floats_at(target)[0] = math.nan
            elif words[OP] == GATHER:
                floats_at(target)[0] = floats_at(source + int(index) * words[SECOND + DEPTH_STRIDE])[0]
            else:
                floats_at(target + int(index) * words[FIRST + DEPTH_STRIDE])[0] += floats_at(source)[0]
