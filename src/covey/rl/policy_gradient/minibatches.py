"""Cutting a batch into minibatches of rows, or of whole sequences for a network with memory.

A minibatch is a row of indices, in which ~n stands for padding that repeats row n. Each size has a graph of its own,
so sizes are rounded up to a few.
"""

import heapq
from collections.abc import Iterator

import numpy as np

from covey.array.cpu.layout import LANES, padded
from covey.common.arrays import Array, Ints
from covey.envs.batch.protocol import CONTINUES


def rounded_up(count: int) -> int:
    """To one of at most eight sizes between two powers of two."""
    step = 1 << max(0, count.bit_length() - 4)
    return -(-count // step) * step


def of_rows(order: Ints, size: int) -> Iterator[Ints]:
    """The whole minibatches of an epoch as one matrix, and then any rows that are left as another."""
    whole = len(order) - len(order) % size
    if whole:
        yield order[:whole].reshape(-1, size)
    if whole < len(order):
        yield order[None, whole:]


def with_padding(minibatches: Ints) -> Ints:
    count, rows = minibatches.shape
    missing = padded(rounded_up(rows)) - rows
    if not missing:
        return minibatches
    first = minibatches[:, :1]  # which may be padding already
    return np.hstack([minibatches, np.broadcast_to(np.minimum(first, ~first), (count, missing))])


def sequence_lengths(endings: Array, longest: int) -> Ints:
    """For each row, the length of the sequence that starts there, or 0. None runs past an ending or a fragment."""
    lengths, start = np.zeros(len(endings), np.int64), 0
    for end in (np.flatnonzero(endings != CONTINUES) + 1).tolist():
        starts = np.arange(start, end, longest)
        lengths[starts], start = np.minimum(end - starts, longest), end
    return lengths


def of_sequences(order: Ints, size: int, lengths: Ints) -> list[Ints]:
    """The first rows of each minibatch's sequences, which come in that order. It has `size` rows on average."""
    starts = order[lengths[order] > 0]
    numbers = (np.cumsum(lengths[starts]) - lengths[starts]) // size
    return np.split(starts, np.flatnonzero(np.diff(numbers)) + 1)


def side_by_side(starts: Ints, lengths: Ints, may_pad: bool) -> Ints:
    """As (steps, sequences). The shorter ones are padded with their last row."""
    ends = lengths[starts]
    steps = np.arange(rounded_up(int(ends.max())) if may_pad else ends.max())[:, None]
    rows: Ints = np.where(steps < ends, starts + steps, ~(starts + ends - 1))
    return with_padding(rows) if may_pad else rows


def packed(starts: Ints, lengths: Ints, columns: int) -> Ints:
    """As (steps, columns), with sequences one below another. Each goes, the longest first, where there is most room."""
    heights, places = [(0, column) for column in range(columns)], []
    for length, start in sorted(zip(lengths[starts].tolist(), starts.tolist(), strict=True), reverse=True):
        height, column = heights[0]
        heapq.heapreplace(heights, (height + length, column))
        places.append((column, height, start, length))
    rows = np.full((rounded_up(max(heights)[0]), columns), ~starts[0])
    for column, height, start, length in places:
        rows[height : height + length, column] = range(start, start + length)
    return rows


def columns_for(size: int, longest: int) -> int:
    """How many sequences of a minibatch of `size` rows run side by side. Whole vectors of them are the fastest."""
    needed = -(-size // longest)
    return padded(rounded_up(needed)) if needed > LANES * 3 // 4 else needed
