"""A memory that attends to its latest steps, in the manner of Transformer-XL (Dai et al. 2019)."""

import math
from collections.abc import Sequence

import numpy as np

from covey import array as xp
from covey.array import Array, Variable
from covey.nn.layers import Dense
from covey.nn.module import Module
from covey.nn.recurrent import State, scan


class _Layer(Module):
    """Keys and values are the remembered rows themselves, so a step costs no matrix product for each of them.

    Their projections are folded into `query` and `output`. There is no layer norm, which would hide how large a
    small observation is.
    """

    def __init__(self, width: int, window: int, heads: int) -> None:
        self._places, self._heads = window + 1, heads
        self.query, self.by_place = Dense(width, heads * width), Dense(width, heads * self._places)
        self.recency = Variable(
            (self._places,), lambda shape, rng: -np.log(np.arange(shape[0], 0, -1, dtype=np.float32))
        )
        self.output, self.hidden, self.dense = Dense(heads * width, width), Dense(width, width), Dense(width, width)

    def __call__(self, x: Array, window: Array, steps: int, restarts: Array | None) -> tuple[Array, Array]:
        rows, width = x.shape

        def shift(newest: Array, before: State) -> State:
            return [xp.concat([before[0][:, width:], newest], 1)]

        windows, (window,) = scan(shift, x, [window], steps, restarts)
        windows = windows.reshape(rows, self._places, width)
        scores = xp.einsum("bhd,bkd->bhk", self.query(x).reshape(rows, self._heads, width), windows)
        scores = scores / math.sqrt(width) + self.by_place(x).reshape(*scores.shape) + self.recency
        recalled = xp.einsum("bhk,bkd->bhd", xp.softmax(scores), windows)
        x = x + self.output(recalled.reshape(rows, self._heads * width))
        return x + self.dense(xp.maximum(self.hidden(x), 0)), window


class WindowAttention(Module):
    """Each layer's state is its inputs of this step and the `window` before it, the oldest first.

    The arguments of a call are those of `scan`.
    """

    def __init__(self, inputs: int, width: int, window: int, layers: int, heads: int) -> None:
        self.embedding = Dense(inputs, width)
        self.layers = [_Layer(width, window, heads) for _ in range(layers)]

    def __call__(
        self, x: Array, state: Sequence[Array], steps: int = 1, restarts: Array | None = None
    ) -> tuple[Array, State]:
        x, after = self.embedding(x), []
        for layer, window in zip(self.layers, state, strict=True):
            x, window = layer(x, window, steps, restarts)
            after.append(window)
        return x, after
