"""Instructions as nests of loops over views, and their encoding as words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from covey.array.cpu import layout
from covey.array.cpu.layout import ACROSS, ALONG, COPY, FLOAT, HEADER, LANES, OPERAND_WORDS, PRODUCT, padded
from covey.array.cpu.views import View

# In multiply-adds of vectors, as all costs are. With less, threads wait for each other longer than they save.
LEAST_SHARED_COST = 24_000
PASS_COST = 8  # of an elementwise op for each vector, which mostly waits for memory


class Loop(NamedTuple):
    count: int  # type: ignore[assignment]
    strides: tuple[int, ...]  # for each operand


@dataclass(slots=True)
class Instruction:
    """Its kernel runs the loops `lanes`, `rows` and `depth`. Its first operand is written."""

    op: int
    operands: Sequence[View]
    lanes: Loop
    rows: Loop
    depth: Loop
    summed: Sequence[Loop] = ()  # further loops that add to the same results, the fastest first
    outer: Sequence[Loop] = ()
    option: int = 0
    can_be_shared: bool = True  # among threads

    @property
    def cost(self) -> int:
        vectors = padded(self.lanes.count) // LANES * self.rows.count * self.depth.count
        for loop in (*self.summed, *self.outer):
            vectors *= loop.count
        if self.op == PRODUCT:
            return vectors
        return vectors * (2 if ACROSS <= self.op < COPY else PASS_COST)

    @property
    def is_shared(self) -> bool:
        return self.can_be_shared and self.cost >= LEAST_SHARED_COST and (self.rows.count >= 8 or bool(self.outer))

    def words(self, addresses: Sequence[int], is_shared: bool) -> list[int]:
        accumulated = math.prod(loop.count for loop in self.summed)
        repeats = accumulated * math.prod(loop.count for loop in self.outer)
        counts = self.rows.count, self.lanes.count, self.depth.count, repeats, accumulated
        words = [self.op, 0, len(addresses), *counts, self.option, int(is_shared)]
        for operand in zip(addresses, self.rows.strides, self.lanes.strides, self.depth.strides, strict=True):
            words += operand
        for loop in (*self.summed, *self.outer):
            words += loop.count, *loop.strides
        words[layout.WORDS] = len(words)
        return words


def address_word(operand: int) -> int:
    return HEADER + OPERAND_WORDS * operand + layout.ADDRESS


def fork_words(first_strand: int, second_strand: int) -> list[int]:
    """The words before two strands of so many words."""
    words = [0] * HEADER
    words[layout.OP], words[layout.LENGTH] = layout.FORK, first_strand
    words[layout.WORDS] = HEADER + first_strand + second_strand
    return words


def elementwise_op(name: str) -> int:
    return layout.ELEMENTWISE.index(name)


def reduction_op(name: str, is_along: bool) -> int:
    return (ALONG if is_along else ACROSS) + layout.REDUCTIONS.index(name)


def once(operands: int) -> Loop:
    return Loop(1, (0,) * operands)


def loops_over(views: Sequence[View]) -> list[Loop]:
    """One for each axis of views that have the same shape."""
    return list(map(Loop, views[0].shape, zip(*[view.strides for view in views], strict=True)))


def merged(loops: Sequence[Loop]) -> list[Loop]:
    """The same steps in the same order, in as few loops as may be. The fastest comes first."""
    result: list[Loop] = []
    for loop in loops:
        if loop.count == 1:
            continue
        if result and loop.strides == tuple([result[-1].count * stride for stride in result[-1].strides]):
            result[-1] = Loop(result[-1].count * loop.count, result[-1].strides)
        else:
            result.append(loop)
    return result


def in_memory_order(loops: Sequence[Loop]) -> list[Loop]:
    """Loops whose order does not matter, merged in that of the first operand."""
    return merged(sorted(loops, key=lambda loop: loop.strides[0]))


def widened(lanes: Loop, loops: list[Loop]) -> Loop:
    """`lanes`, with any of `loops` that only goes on where their padding ends. That one is taken out of the list."""
    width = padded(lanes.count)
    for loop in loops:
        if lanes.strides[0] == FLOAT and loop.strides == tuple([width * stride for stride in lanes.strides]):
            loops.remove(loop)
            return Loop(width * loop.count, lanes.strides)
    return lanes


def take_longest(loops: list[Loop], operands: int, still: int | None = None) -> Loop:
    """Take the longest loop out of the list. With `still`, it must be one along which that operand does not move."""
    fitting = [loop for loop in loops if still is None or not loop.strides[still]]
    if not fitting:
        return once(operands)
    longest = max(fitting, key=lambda loop: loop.count)
    loops.remove(longest)
    return longest
