"""The layers that turn lists into a fixed number of features, and those that score each row for a choice."""

import itertools
import math
from typing import NamedTuple

from covey import array as xp
from covey import nn
from covey.array import Array
from covey.array.core import Initializer
from covey.rl.policy.body import Body
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import Inputs


class Encoded(NamedTuple):
    summary: Array  # (rows, features): the other numbers, and what is pooled from each list
    items: list[Array]  # for each list, (rows, its items, width)


class RowLayers(nn.Module):
    """Two layers for each item of one list. The first also sees the numbers that are in no list."""

    def __init__(self, inputs: int, context: int, width: int, activation: str, initializer: Initializer) -> None:
        self.first = nn.Dense(inputs, width, initializer)
        self.context = nn.Dense(context, width, initializer) if context else None
        self.second = nn.Dense(width, width, initializer)
        self._activation = nn.ACTIVATIONS[activation]

    def __call__(self, items: Array, context: Array) -> Array:
        x = self.first(items)
        if self.context:
            x = x + self.context(context)[:, None]
        return self._activation(self.second(self._activation(x)))


class AttentionBlock(nn.Module):
    """A transformer's layer, with its norms before each part (Xiong et al. 2020)."""

    def __init__(self, width: int, heads: int) -> None:
        self.norm = nn.LayerNorm(width)
        self.attention = nn.Attention(width, heads)
        self.residual = nn.Residual(width, expansion=2)

    def __call__(self, x: Array, is_there: Array) -> Array:
        return self.residual(x + self.attention(self.norm(x), mask=is_there))


def _pooled(items: Array, is_there: Array) -> list[Array]:
    """The mean and the maximum of each feature, and the logarithm of the count. An empty list gives zeros."""
    count, is_there = xp.sum(is_there, 1, keepdims=True), is_there[:, :, None]
    mean = xp.sum(xp.where(is_there, items, 0), 1) / xp.maximum(count, 1)
    most = xp.where(count, xp.max(xp.where(is_there, items, nn.MASKED), 1), 0)
    return [mean, most, xp.log(1 + count)]


class SetLayers(nn.Module):
    """None of its weights depends on the length of a list. Stacked frames go through it one by one.

    For a choice that picks a row, a head gives a query and an offset in the place of the rows' scores. A row's score is
    the product of that query with the row's features, plus the offset.
    """

    def __init__(self, description: PolicyDescription, body: Body, initializer: Initializer) -> None:
        assert body.sets
        self._width, self._tables, self._pointers = body.sets.width, description.tables, description.pointers
        self._mask = description.mask
        first_options = list(itertools.accumulate(description.actions.choices, initial=0))
        self._picked = []  # for each pointer, the options that are rows
        for pointer in self._pointers:
            start = first_options[pointer.choice] + pointer.before
            self._picked.append(slice(start, start + self._tables[pointer.list_index].rows))
        self._picked_rows = sum(own.stop - own.start for own in self._picked)
        context = self._tables[0].start + (description.mask_width - self._picked_rows if self._pointers else 0)
        self.rows = []
        for index, table in enumerate(self._tables):
            inputs = table.width + sum(pointer.list_index == index for pointer in self._pointers)
            self.rows.append(RowLayers(inputs, context, self._width, body.activation, initializer))
        self.block = [AttentionBlock(self._width, body.sets.heads) for _ in range(body.sets.attention)]
        self.features = body.frames * (context + len(self._tables) * (2 * self._width + 1))
        self._latest: tuple[Inputs, nn.Trace, Encoded] | None = None

    def __call__(self, inputs: Inputs) -> Encoded:
        """The items are the newest frame's. For the same inputs in one graph, it is traced only once."""
        trace = nn.current_trace()
        if self._latest is None or self._latest[0] is not inputs or self._latest[1] is not trace:
            frames = [self._encoded(inputs.vector[:, frame]) for frame in range(inputs.vector.shape[1])]
            self._latest = inputs, trace, Encoded(xp.concat([own.summary for own in frames], 1), frames[-1].items)
        return self._latest[2]

    def _encoded(self, frame: Array) -> Encoded:
        context, allowed = frame[:, : self._tables[0].start], frame[:, self._mask]
        if self._pointers:  # what the action mask says of a row goes with that row
            ends = [0, *(end for own in self._picked for end in (own.start, own.stop)), allowed.shape[1]]
            fixed = [allowed[:, start:stop] for start, stop in zip(ends[::2], ends[1::2], strict=True)]
            context = xp.concat([context, *fixed], 1)
        items, presence = [], [frame[:, table.presence] != 0 for table in self._tables]
        for index, (table, layers) in enumerate(zip(self._tables, self.rows, strict=True)):
            pairs = zip(self._pointers, self._picked, strict=True)
            flags = [allowed[:, options, None] for pointer, options in pairs if pointer.list_index == index]
            items.append(layers(xp.concat([table.of(frame), *flags], 2), context))
        if self.block:
            together, is_there = xp.concat(items, 1), xp.concat(presence, 1)
            for block in self.block:
                together = block(together, is_there)
            items = xp.split(together, [table.rows for table in self._tables], 1)
        pooled = [part for own, is_there in zip(items, presence, strict=True) for part in _pooled(own, is_there)]
        return Encoded(xp.concat([context, *pooled], 1), items)

    def head_units(self, outputs: int) -> int:
        """How many units a head needs for so many outputs, of which the first are the options of the choices."""
        return outputs - self._picked_rows + len(self._pointers) * (self._width + 1)

    def pointed(self, units: Array, inputs: Inputs) -> Array:
        """From a head's units to its outputs, both on axis 1. Any further axis is kept."""
        if not self._pointers:
            return units
        x, items = units.reshape(*units.shape[:2], -1), self(inputs).items
        parts, options = [], 0
        for pointer, picked in zip(self._pointers, self._picked, strict=True):
            sizes = [picked.start - options, self._width, 1]
            fixed, query, offset, x = xp.split(x, [*sizes, x.shape[1] - sum(sizes)], 1)
            scores = xp.einsum("bnw,bwa->bna", items[pointer.list_index], query / math.sqrt(self._width))
            parts += [fixed, scores + offset]
            options = picked.stop
        outputs = xp.concat([*parts, x], 1)
        return outputs.reshape(*outputs.shape[:2], *units.shape[2:])
