"""The kernel for matrix products.

Every output is one chain of multiply-adds in a fixed order. Unlike with BLAS, a row's bits therefore depend
neither on the other rows of its batch nor on a thread count.
"""

import math
from typing import Any

from numba.core import cgutils

from covey.array.cpu.calls import ints_at
from covey.array.cpu.jit import shared
from covey.array.cpu.layout import (
    DEPTH,
    DEPTH_STRIDE,
    FLOAT,
    HEADER,
    LANE_STRIDE,
    LANES,
    LENGTH,
    OPERAND_WORDS,
    ROW_STRIDE,
    VECTOR,
)
from covey.array.cpu.simd import FLOATS, HAS_AVX512, IS_ARM, WORD, Address, Lanes, emitted, loop

# By its vectors, the rows that a tile may have. Its sums must fit the registers: 24 of AVX-512's 32, 12 of AVX2's 16,
# and 24 of NEON's 32. A product with a single row has tiles of its own, since each sum waits for the one before it.
TILES = {4: (6, 4, 2, 1), 3: (8, 4, 1), 2: (8, 4, 1), 1: (8, 4, 2, 1)} if HAS_AVX512 else {1: (6, 4, 2, 1)}
SINGLE_ROW_VECTORS = 2 if IS_ARM else 4  # NEON cannot multiply from memory, so its factors take registers too
DEPTH_BLOCK = 256  # terms at a time, so that the factors stay in the cache

OUT, A, B, START = (HEADER + OPERAND_WORDS * operand for operand in range(4))


class _Product:
    """Writes the code for out[row, lane] = start[row, lane] + the sum over k of a[row, k] * b[k, lane]."""

    def __init__(self, builder: Any, instruction: Any, *arguments: Any) -> None:
        out, a, b, start, self._start_row, self._start_lane, self._rows, self._depth, is_relu = arguments
        self._builder, words = builder, Address(builder, instruction)
        self._out, self._a, self._b, self._start = (Address(builder, address) for address in (out, a, b, start))
        self._out_row, self._a_row = words.word(OUT + ROW_STRIDE), words.word(A + ROW_STRIDE)
        self._a_depth, self._b_depth = words.word(A + DEPTH_STRIDE), words.word(B + DEPTH_STRIDE)
        self._width = builder.and_(builder.add(words.word(LENGTH), WORD(LANES - 1)), WORD(-LANES))
        zeros, lowest = FLOATS([0.0] * LANES), FLOATS([-math.inf] * LANES)
        self._least = Lanes(builder, builder.select(builder.icmp_signed("!=", is_relu, WORD(0)), zeros, lowest))

    def _whole(self, first: Any, stop: Any, step: int) -> Any:
        """The end of the whole steps between the two."""
        return self._builder.sub(stop, self._builder.urem(self._builder.sub(stop, first), WORD(step)))

    def emit(self) -> None:
        builder, done = self._builder, WORD(0)
        if SINGLE_ROW_VECTORS not in TILES:
            is_single = builder.icmp_signed("==", self._rows, WORD(1))
            done = builder.select(is_single, self._whole(done, self._width, SINGLE_ROW_VECTORS * LANES), done)
            with loop(builder, 0, done, SINGLE_ROW_VECTORS * LANES) as lane:
                self._tile(WORD(0), lane, 1, SINGLE_ROW_VECTORS)
        for vectors, heights in TILES.items():
            first_lane, done = done, self._whole(done, self._width, vectors * LANES)
            with loop(builder, first_lane, done, vectors * LANES) as lane:
                rows_done = WORD(0)
                for height in heights:
                    first_row, rows_done = rows_done, self._whole(rows_done, self._rows, height)
                    with loop(builder, first_row, rows_done, height) as row:
                        self._tile(row, lane, height, vectors)

    def _tile(self, row: Any, lane: Any, height: int, vectors: int) -> None:
        builder = self._builder
        sums = [[cgutils.alloca_once(builder, FLOATS) for _ in range(vectors)] for _ in range(height)]
        start = self._start.step(row, self._start_row).step(lane, self._start_lane)
        with builder.if_else(builder.icmp_signed("==", self._start_lane, WORD(0))) as (by_row, by_lane):
            for branch in (by_row, by_lane):
                with branch:
                    for r in range(height):
                        first = start.step(r, self._start_row)
                        for v in range(vectors):
                            value = first.spread() if branch is by_row else (first + v * VECTOR).vector()
                            builder.store(value.vector, sums[r][v])

        a, b = self._a.step(row, self._a_row), self._b.step(lane, FLOAT)
        with loop(builder, 0, self._depth) as k:
            b_vectors = [(b.step(k, self._b_depth) + v * VECTOR).vector() for v in range(vectors)]
            for r in range(height):
                factor = a.step(k, self._a_depth).step(r, self._a_row).spread()
                for b_vector, total in zip(b_vectors, sums[r], strict=True):
                    builder.store(factor.multiply_add(b_vector, Lanes(builder, builder.load(total))).vector, total)

        out = self._out.step(row, self._out_row).step(lane, FLOAT)
        for r in range(height):
            for v in range(vectors):
                total = Lanes(builder, builder.load(sums[r][v]))
                (out.step(r, self._out_row) + v * VECTOR).store(
                    total.choose("<", self._least, self._least, total).vector
                )


_tiles = emitted(lambda *arguments: _Product(*arguments).emit(), "tiles")


@shared("void(i8, i8, i8, b1, b1)")
def product(instruction: int, places: int, rows: int, resumes: bool, is_relu: bool) -> None:
    """With `resumes`, it goes on from what the result holds. With `is_relu`, negative results become 0."""
    words, addresses = ints_at(instruction), ints_at(places)
    start, start_row, start_lane = addresses[3 * OPERAND_WORDS], words[START + ROW_STRIDE], words[START + LANE_STRIDE]
    done = 0
    while done < words[DEPTH]:
        if resumes or done:
            start, start_row, start_lane = addresses[0], words[OUT + ROW_STRIDE], FLOAT
        a, b = (
            addresses[OPERAND_WORDS] + done * words[A + DEPTH_STRIDE],
            addresses[2 * OPERAND_WORDS] + done * words[B + DEPTH_STRIDE],
        )
        depth = words[DEPTH] - done
        if depth >= 2 * DEPTH_BLOCK:
            depth = DEPTH_BLOCK
        done += depth
        _tiles(
            instruction, addresses[0], a, b, start, start_row, start_lane, rows, depth, is_relu & (done == words[DEPTH])
        )
