"""Cutting a batch into minibatches of rows, or of whole sequences for a network with memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from covey.common.arrays import Array, Ints
from covey.envs.batch.protocol import CONTINUES


class Minibatch(NamedTuple):
    rows: Ints  # the network's inputs: sequences of `steps`, the shorter ones padded with their last row
    real: Ints  # the places in `rows` that are not padding
    steps: int


def sequence_lengths(endings: Array, longest: int) -> Ints:
    """For each row, the length of the sequence that starts there, or 0. None runs past an ending or a fragment."""
    lengths, start = np.zeros(len(endings), np.int64), 0
    for end in (np.flatnonzero(endings != CONTINUES) + 1).tolist():
        starts = np.arange(start, end, longest)
        lengths[starts], start = np.minimum(end - starts, longest), end
    return lengths


def of_rows(order: Ints, size: int) -> Iterator[Minibatch]:
    return (Minibatch(order[start : start + size], order[:0], 1) for start in range(0, len(order), size))


def of_sequences(order: Ints, size: int, lengths: Ints) -> Iterator[Minibatch]:
    """Sequences come in the order of their first rows, and a minibatch has `size` real rows on average."""
    starts = order[lengths[order] > 0]
    numbers = (np.cumsum(lengths[starts]) - lengths[starts]) // size
    for own in np.split(starts, np.flatnonzero(np.diff(numbers)) + 1):
        ends, steps = lengths[own, None], np.arange(lengths[own].max())
        yield Minibatch((own[:, None] + np.minimum(steps, ends - 1)).ravel(), np.flatnonzero(steps < ends), len(steps))
