"""What a custom algorithm learns with."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from covey import array as xp
from covey import nn
from covey.array import Array, Shape
from covey.common.arguments import amount, positive_number, whole_number
from covey.common.arrays import Floats
from covey.common.errors import ConfigError
from covey.rl import learner as core
from covey.rl.custom.model import Model
from covey.rl.extra_loss import Loss, checked_loss
from covey.rl.gradient_step import GRADIENT_NORM, Controls, GradientStep, Losses
from covey.rl.minibatch_steps import MinibatchStep
from covey.rl.policy_gradient import minibatches
from covey.rl.row_function import RowFunction

LossFunction = Callable[[Model, Mapping[str, Array]], Loss]
KEPT_PROGRAMS = 32


class Learner:
    """It holds all that a custom algorithm learns and remembers, and every checkpoint stores that.

    Attributes:
        steps: The env steps that were taken before the current rollout.
        rng: The NumPy generator to draw from, so that the seed decides the run.
        state: A dict for anything else to remember: numbers, text, NumPy arrays, and lists and dicts of them.
    """

    def __init__(self, weights: core.Learner, rng: np.random.Generator) -> None:
        self.steps = 0
        self.rng = rng
        self.state: dict[str, Any] = {}
        self._reported: dict[str, list[float]] = {}
        self._use(weights)

    def _use(self, weights: core.Learner) -> None:
        self._weights = weights
        target = None if weights.target is weights.network else Model(weights.description, weights.target)
        self._model = Model(weights.description, weights.network, weights.extra_module, target)
        self._step = functools.lru_cache(KEPT_PROGRAMS)(self._compile_step)
        self._function = functools.lru_cache(KEPT_PROGRAMS)(self._compile_function)

    def compute(self, function: Callable[..., Array], *arrays: ArrayLike) -> Floats:
        """Run `function(model, *arrays)` with today's weights, and return its result as a NumPy array.

        The function must treat each row by itself, and give a result for each row. It is traced once, so it must read
        nothing that changes but its arguments.
        """
        columns, shapes = _as_columns(dict(enumerate(arrays)))
        return self._function(function, shapes)(*columns)[0]

    def _compile_function(self, function: Callable[..., Array], shapes: tuple[Shape, ...]) -> RowFunction:
        def traced(*columns: Array) -> list[Array]:
            rows = len(columns[0])
            result = function(self._model, *(x.reshape(rows, *shape) for x, shape in zip(columns, shapes, strict=True)))
            if not (isinstance(result, Array) and result.shape[:1] == (rows,)):
                raise ConfigError(f"{_name_of(function)} must return one array, with a value or a row for each row.")
            return [result]

        return RowFunction(self._weights, traced)

    def train(
        self,
        loss: LossFunction,
        data: Mapping[str, ArrayLike],
        *,
        learning_rate: float,
        epochs: int = 1,
        minibatch_size: int | None = None,
        max_gradient_norm: float | None = None,
        adam_epsilon: float = 1e-8,
    ) -> None:
        """Lower `loss` with Adam, in one step for each shuffled minibatch of `data`.

        Args:
            loss: It takes the model and a minibatch, which has the keys of `data`, and returns a `Loss`. It is traced
                once, so a number that changes from call to call must come in through `data`.
            data: NumPy arrays by name, which all have the same number of rows.
            learning_rate: It may change from call to call.
            epochs: How often every row is used.
            minibatch_size: The rows in each step. By default, all of them.
            max_gradient_norm: A longer gradient is shortened to this.
            adam_epsilon: What Adam adds to its divisor.
        """
        columns, shapes = _as_columns(data)
        table, rows = np.concatenate(columns, axis=1), len(columns[0])
        size = rows if minibatch_size is None else whole_number("minibatch_size", minibatch_size, 1)
        limit = math.inf if max_gradient_norm is None else positive_number("max_gradient_norm", max_gradient_norm)
        with self._weights.on_torch():
            for _ in range(whole_number("epochs", epochs, 1)):
                for orders in minibatches.of_rows(self.rng.permutation(rows), size):
                    step = self._step(loss, tuple(data), shapes, orders.shape[1])
                    step.controls.rates[0] = amount("learning_rate", learning_rate)
                    step.controls.limits[:] = limit, adam_epsilon
                    sums = np.zeros(len(step.controls.names))
                    step.take(self._weights, (table, np.zeros((rows, 0), np.float32)), orders, sums)
                    for name, total in zip(step.controls.names, sums.tolist(), strict=True):
                        self._add(name, total, len(orders))

    def _compile_step(
        self, loss: LossFunction, names: tuple[str, ...], shapes: tuple[Shape, ...], rows: int
    ) -> MinibatchStep:
        widths = [math.prod(shape) for shape in shapes]
        table = np.zeros((rows, sum(widths)), np.float32)

        def losses() -> Losses:
            columns = zip(names, xp.split(xp.Input(table), widths), shapes, strict=True)
            with nn.training():
                returned = loss(self._model, {name: column.reshape(rows, *shape) for name, column, shape in columns})
            result = checked_loss(returned, _name_of(loss))
            statistics = {_name_of(loss): result.value, **result.statistics}
            return Losses({"network": {_name_of(loss): result.value}}, statistics)

        with nn.tracing(xp.asarray(0)):
            controls = Controls(1, [*losses().statistics, GRADIENT_NORM])
        step = GradientStep(self._weights, controls, [losses])
        return MinibatchStep(step, controls, table, np.zeros((rows, 0), np.float32), np.zeros(rows, np.float32))

    def update_target(self, tau: float = 1.0) -> None:
        """Move the target network's weights a share `tau` of the way to the network's."""
        self._model.target  # noqa: B018 (which raises if there is none)
        self._weights.update_target(amount("tau", tau, most=1))

    def report(self, **statistics: float) -> None:
        """Add numbers to the results. Each is averaged over the iteration."""
        for name, value in statistics.items():
            self._add(name, float(value), 1)

    def _add(self, name: str, total: float, count: int) -> None:
        tally = self._reported.setdefault(name, [0.0, 0])
        tally[0] += total
        tally[1] += count

    def _take_statistics(self) -> dict[str, float]:
        reported, self._reported = self._reported, {}
        return {name: total / count for name, (total, count) in reported.items()}


def _name_of(function: Callable[..., object]) -> str:
    return getattr(function, "__name__", "the loss")


def _as_columns(arrays: Mapping[Any, ArrayLike]) -> tuple[list[Floats], tuple[Shape, ...]]:
    """Each array as a table of float32, and the shape that its rows had."""
    converted = {name: np.asarray(values, np.float32) for name, values in arrays.items()}
    lengths = {array.shape[:1] for array in converted.values()}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        shapes = {name: array.shape for name, array in converted.items()}
        raise ConfigError(
            f"The arrays must all have the same number of rows, and at least one; got the shapes {shapes}."
        )
    columns = [array.reshape(len(array), -1) for array in converted.values()]
    return columns, tuple(array.shape[1:] for array in converted.values())
