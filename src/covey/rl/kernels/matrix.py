"""Matrix products for small networks.

Every output is one chain of multiply-adds in a fixed order. Unlike with BLAS, a row's bits therefore depend
neither on the other rows of its batch nor on a thread count.
"""

from covey.common.arrays import Floats
from covey.rl.kernels.jit import POINTER, shared
from covey.rl.kernels.layout import LANES, PANEL
from covey.rl.kernels.simd import HAS_AVX512, IS_ARM, TRANSPOSE_BLOCK, at, product_tile, transpose_block

# A block's sums must fit the vector registers: 24 of AVX-512's 32, 12 of AVX2's 16, 24 of NEON's 32.
BLOCK_ROWS, BLOCK_VECTORS = 6, 4 if HAS_AVX512 else 1
PAIR_VECTORS = 4 if HAS_AVX512 else 2
SINGLE_VECTORS = 2 if IS_ARM else 4  # NEON cannot multiply from memory, so its factors take registers too
NARROW_ROWS = 8 if HAS_AVX512 else 6

_block = product_tile(BLOCK_ROWS, BLOCK_VECTORS)
_pair = product_tile(2, PAIR_VECTORS)
_single = product_tile(1, SINGLE_VECTORS)
_narrow_block = product_tile(NARROW_ROWS, 1)
_narrow_single = product_tile(1, 1)


@shared(f"void({POINTER}, {POINTER}, i8, i8, {POINTER}, {POINTER}, i8, i8, i8, i8, i8, b1)")
def product(
    out: Floats,
    a: Floats,
    a_row: int,
    a_step: int,
    b: Floats,
    start: Floats,
    start_row: int,
    rows: int,
    depth: int,
    width: int,
    stride: int,
    is_relu: bool,
) -> None:
    """out[r, c] = start[r * start_row + c] + sum over k of a[r * a_row + k * a_step] * b[k, c].

    `out` and `b` have `width` columns, a multiple of LANES, and rows that lie `stride` apart. With `is_relu`,
    negative outputs become 0 while they are still in registers.
    """
    in_blocks = rows - rows % BLOCK_ROWS
    in_panels = width - width % PANEL
    for panel in range(0, in_panels, PANEL):
        for column in range(panel, panel + PANEL, BLOCK_VECTORS * LANES):
            for row in range(0, in_blocks, BLOCK_ROWS):
                _block(out, a, a_row, a_step, b, start, start_row, depth, stride, is_relu, row, column)
        for column in range(panel, panel + PANEL, PAIR_VECTORS * LANES):
            for row in range(in_blocks, rows - 1, 2):
                _pair(out, a, a_row, a_step, b, start, start_row, depth, stride, is_relu, row, column)
        if rows % 2:
            for column in range(panel, panel + PANEL, SINGLE_VECTORS * LANES):
                _single(out, a, a_row, a_step, b, start, start_row, depth, stride, is_relu, rows - 1, column)
    in_blocks = rows - rows % NARROW_ROWS
    for column in range(in_panels, width, LANES):
        for row in range(0, in_blocks, NARROW_ROWS):
            _narrow_block(out, a, a_row, a_step, b, start, start_row, depth, stride, is_relu, row, column)
        for row in range(in_blocks, rows):
            _narrow_single(out, a, a_row, a_step, b, start, start_row, depth, stride, is_relu, row, column)


@shared(f"void({POINTER}, i8, {POINTER}, i8, i8, i8)")
def transpose(target: Floats, target_stride: int, source: Floats, source_stride: int, rows: int, columns: int) -> None:
    """Transpose `rows` x `columns` of `source`, each count rounded up to whole blocks."""
    for column in range(0, columns, TRANSPOSE_BLOCK):
        for row in range(0, rows, TRANSPOSE_BLOCK):
            into, block = at(target, column * target_stride + row), at(source, row * source_stride + column)
            transpose_block(into, target_stride, block, source_stride)
