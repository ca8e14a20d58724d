"""The kernel for sums, dot products and maxima. The order of each sum follows from the shapes alone."""

import functools
import math
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from covey.array.cpu.elementwise import larger
from covey.array.cpu.jit import shared
from covey.array.cpu.layout import (
    ACROSS,
    DEPTH,
    DEPTH_STRIDE,
    FLOAT,
    HEADER,
    LANES,
    LENGTH,
    OP,
    OPERAND_WORDS,
    REDUCTIONS,
    ROW_STRIDE,
)
from covey.array.cpu.simd import FLOATS, HALF_WORD, WORD, Address, Lanes, emitted, loop, shuffled, switch

CHAINS = 4  # vectors that are summed side by side, since each addition waits for the one before it


class _Reduction:
    """Writes the code for one of REDUCTIONS. Its operands are the result, and one array or, for a dot product, two."""

    def __init__(self, builder: Any, kind: str, words: Address, places: Address, resumes: Any) -> None:
        self._builder, self._kind, self._resumes = builder, kind, builder.icmp_signed("!=", resumes, WORD(0))
        operands = range(3 if kind == "dot" else 2)
        self._starts = [Address(builder, places.word(OPERAND_WORDS * operand)) for operand in operands]
        self._row_strides = [words.word(HEADER + OPERAND_WORDS * operand + ROW_STRIDE) for operand in operands]
        self._depth_strides = [words.word(HEADER + OPERAND_WORDS * operand + DEPTH_STRIDE) for operand in operands[1:]]
        self._length, self._depth = words.word(LENGTH), words.word(DEPTH)
        self._nothing = FLOATS([-math.inf if kind == "max" else 0.0] * LANES)

    def _row(self, row: Any) -> list[Address]:
        return [start.step(row, stride) for start, stride in zip(self._starts, self._row_strides, strict=True)]

    def _joined(self, a: Lanes, b: Lanes) -> Lanes:
        return larger(a, b) if self._kind == "max" else a + b

    def _sum_depth(self, totals: list[Any], sources: list[Address], lane: Any, depth: Any) -> None:
        """Take in, for each of `totals`, one vector at every depth. The first of them begins at `lane`."""
        builder = self._builder
        with loop(builder, 0, depth) as level:
            at_level = [source.step(level, stride) for source, stride in zip(sources, self._depth_strides, strict=True)]
            for chain, total in enumerate(totals):
                a, *b = [(source.step(lane, FLOAT) + chain * LANES * FLOAT).vector() for source in at_level]
                before = Lanes(builder, builder.load(total))
                builder.store((a.multiply_add(b[0], before) if b else self._joined(before, a)).vector, total)

    def across(self, rows: Any) -> None:
        """Each lane has a result of its own."""
        builder, in_chains = self._builder, self._builder.and_(self._length, WORD(-CHAINS * LANES))
        with loop(builder, 0, rows) as row:
            out, *sources = self._row(row)
            for start, stop, chains in ((WORD(0), in_chains, CHAINS), (in_chains, self._length, 1)):
                with loop(builder, start, stop, chains * LANES) as lane:
                    results = [out.step(lane, FLOAT) + chain * LANES * FLOAT for chain in range(chains)]
                    firsts = [builder.select(self._resumes, result.load(FLOATS), self._nothing) for result in results]
                    totals = [cgutils.alloca_once_value(builder, first) for first in firsts]
                    self._sum_depth(totals, sources, lane, self._depth)
                    for result, total in zip(results, totals, strict=True):
                        result.store(builder.load(total))

    def along(self, rows: Any) -> None:
        """All lanes make one result. Without depth a row's sum is short, and the CPU overlaps it with the next."""
        builder = self._builder
        with builder.if_else(builder.icmp_signed("==", self._depth, WORD(1))) as (flat, deep):
            with flat:
                self._along(rows, WORD(1), 1)
            with deep:
                self._along(rows, self._depth, CHAINS)

    def _along(self, rows: Any, depth: Any, chains: int) -> None:
        builder, in_chains = self._builder, self._builder.and_(self._length, WORD(-chains * LANES))
        with loop(builder, 0, rows) as row:
            out, *sources = self._row(row)
            totals = [cgutils.alloca_once_value(builder, self._nothing) for _ in range(chains)]
            with loop(builder, 0, in_chains, chains * LANES) as lane:
                self._sum_depth(totals, sources, lane, depth)
            with loop(builder, in_chains, self._length, LANES) as lane:
                before = builder.load(totals[0])
                self._sum_depth(totals[:1], sources, lane, depth)
                builder.store(builder.select(self._is_real(lane), builder.load(totals[0]), before), totals[0])
            total = functools.reduce(self._joined, [Lanes(builder, builder.load(total)) for total in totals])
            for half in (8, 4, 2, 1):
                upper = shuffled(builder, total.vector, total.vector, [lane ^ half for lane in range(LANES)])
                total = self._joined(total, Lanes(builder, upper))
            with builder.if_else(self._resumes, likely=False) as (resuming, afresh):
                with resuming:
                    out.store(builder.extract_element(self._joined(out.spread(), total).vector, HALF_WORD(0)))
                with afresh:
                    out.store(builder.extract_element(total.vector, HALF_WORD(0)))

    def _is_real(self, lane: Any) -> Any:
        """Which lanes of the vector that begins at `lane` are no padding."""
        builder, numbers = self._builder, ir.VectorType(HALF_WORD, LANES)
        left = builder.insert_element(
            numbers(ir.Undefined), builder.trunc(builder.sub(self._length, lane), HALF_WORD), HALF_WORD(0)
        )
        return builder.icmp_signed("<", numbers(list(range(LANES))), shuffled(builder, left, left, [0] * LANES))


def _emit_reduce(builder: Any, instruction: Any, places: Any, rows: Any, resumes: Any) -> None:
    words, addresses = Address(builder, instruction), Address(builder, places)
    for case in switch(builder, builder.sub(words.word(OP), WORD(ACROSS)), 2 * len(REDUCTIONS)):
        is_along, kind = divmod(case, len(REDUCTIONS))
        reduction = _Reduction(builder, REDUCTIONS[kind], words, addresses, resumes)
        if is_along:
            reduction.along(rows)
        else:
            reduction.across(rows)


_reduce = emitted(_emit_reduce)


@shared("void(i8, i8, i8, b1)")
def reduce(instruction: int, places: int, rows: int, resumes: bool) -> None:
    """With `resumes`, it goes on from what the result holds."""
    _reduce(instruction, places, rows, resumes)
