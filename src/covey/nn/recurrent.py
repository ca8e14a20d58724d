"""Layers with memory. Their rows are in time order: every sequence's first step, then every second one, and so on."""

import math
from collections.abc import Callable, Sequence

from covey import array as xp
from covey.array import Array, Variable
from covey.array.errors import refused
from covey.nn import initializers
from covey.nn.module import Module

State = list[Array]
Cell = Callable[[Array, State], State]  # from one step's rows and the state before it. The first part is its output


def scan(
    cell: Cell, x: Array, state: Sequence[Array], steps: int, restarts: Array | None = None
) -> tuple[Array, State]:
    """The cell's outputs for all rows, and the state after the last step.

    `state` has a row for each sequence, or for each row of `x`. A row goes on from it, and not from the row before,
    at the first step and wherever `restarts` is not 0.
    """
    width = len(x) // steps
    if len(x) % steps or any(len(part) not in (width, len(x)) for part in state):
        shapes = [part.shape for part in state]
        raise refused(f"{len(x)} rows and a state of the shapes {shapes} are no sequences of {steps} steps.")
    outputs, carried = [], [part[:width] for part in state]
    for start in range(0, len(x), width):
        rows = slice(start, start + width)
        if start and restarts is not None:
            given = [part if len(part) == width else part[rows] for part in state]
            carried = [xp.where(restarts[rows, None], *pair) for pair in zip(given, carried, strict=True)]
        carried = cell(x[rows], carried)
        outputs.append(carried[0])
    return xp.concat(outputs), carried


def lstm_step(gates: Array, cell: Array) -> State:
    """The new hidden state and cell, from the sums of the input, forget, candidate and output gates."""
    keep_new, keep_old, candidate, show = xp.split(gates, [cell.shape[-1]] * 4)
    cell = xp.sigmoid(keep_old) * cell + xp.sigmoid(keep_new) * xp.tanh(candidate)
    return [xp.sigmoid(show) * xp.tanh(cell), cell]


def gru_step(from_input: Array, from_hidden: Array, hidden: Array) -> State:
    """The new hidden state, from each side's sums for the reset, update and candidate gates."""
    cells = hidden.shape[-1]
    reset, keep_old = xp.split(xp.sigmoid(from_input[:, : 2 * cells] + from_hidden[:, : 2 * cells]), [cells] * 2)
    candidate = xp.tanh(from_input[:, 2 * cells :] + reset * from_hidden[:, 2 * cells :])
    return [xp.lerp(candidate, hidden, keep_old)]


class _Recurrent(Module):
    """Its weights have the names and shapes of torch's first layer."""

    def __init__(self, inputs: int, cells: int, gates: int) -> None:
        initializer = initializers.uniform(1 / math.sqrt(cells))
        self.weight_ih_l0 = Variable((gates * cells, inputs), initializer)
        self.weight_hh_l0 = Variable((gates * cells, cells), initializer)
        self.bias_ih_l0 = Variable((gates * cells,), initializer)
        self.bias_hh_l0 = Variable((gates * cells,), initializer)


class LSTM(_Recurrent):
    """Its state is the hidden state and the cell (Hochreiter and Schmidhuber 1997). Its arguments are `scan`'s."""

    def __init__(self, inputs: int, cells: int) -> None:
        super().__init__(inputs, cells, gates=4)

    def __call__(
        self, x: Array, state: Sequence[Array], steps: int = 1, restarts: Array | None = None
    ) -> tuple[Array, State]:
        def cell(from_input: Array, before: State) -> State:
            return lstm_step(xp.linear(before[0], self.weight_hh_l0) + from_input, before[1])

        return scan(cell, xp.linear(x, self.weight_ih_l0, self.bias_ih_l0 + self.bias_hh_l0), state, steps, restarts)


class GRU(_Recurrent):
    """Its state is the hidden state alone (Cho et al. 2014). The arguments are those of `scan`."""

    def __init__(self, inputs: int, cells: int) -> None:
        super().__init__(inputs, cells, gates=3)

    def __call__(
        self, x: Array, state: Sequence[Array], steps: int = 1, restarts: Array | None = None
    ) -> tuple[Array, State]:
        def cell(from_input: Array, before: State) -> State:
            return gru_step(from_input, xp.linear(before[0], self.weight_hh_l0, self.bias_hh_l0), before[0])

        return scan(cell, xp.linear(x, self.weight_ih_l0, self.bias_ih_l0), state, steps, restarts)


class MinGRU(Module):
    """A GRU whose gates see only the input, so no matrix touches the state (Feng et al. 2024).

    The arguments are those of `scan`.
    """

    def __init__(self, inputs: int, cells: int) -> None:
        self.weight = Variable((2 * cells, inputs), initializers.xavier)
        self.bias = Variable((2 * cells,))

    def __call__(
        self, x: Array, state: Sequence[Array], steps: int = 1, restarts: Array | None = None
    ) -> tuple[Array, State]:
        cells = len(self.bias) // 2

        def cell(from_input: Array, before: State) -> State:
            candidate, update = xp.split(from_input, [cells] * 2)
            return [xp.lerp(before[0], candidate, xp.sigmoid(update))]

        return scan(cell, xp.linear(x, self.weight, self.bias), state, steps, restarts)
