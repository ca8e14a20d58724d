"""A small critic for the bonus, so that the policy's own goes on predicting the env's return."""

import functools

import numpy as np

from covey import array as xp
from covey import nn
from covey.array import Array
from covey.array.cpu.backend import CpuBackend
from covey.common.arrays import Doubles, Floats
from covey.store.state import State

ROWS = 128  # that are valued, or learned from, at a time
EPOCHS, LEARNING_RATE = 4, 1e-3
VALUE_UNIT = 2.0  # of the network's output: about the spread of the discounted sums of bonuses


class _Network(nn.Module):
    def __init__(self, dimensions: int) -> None:
        self.body = nn.MLP(64, 64).build(dimensions)
        self.head = nn.Dense(self.body.features, 1, nn.initializers.constant(0))

    def __call__(self, points: Array) -> Array:
        return VALUE_UNIT * self.head(self.body(points))[:, 0]


class BonusCritic:
    """It predicts the discounted sum of the bonuses that follow a point. It is small enough to stay on the CPU."""

    def __init__(self, dimensions: int, rng: np.random.Generator) -> None:
        self._network = _Network(dimensions)
        weights = self._network.variables()
        self._adam = nn.Adam(list(weights.values()))
        self._variables = dict(weights)
        for name, weight in weights.items():
            self._variables[f"adam_first.{name}"] = self._adam.first_moments[weight]
            self._variables[f"adam_second.{name}"] = self._adam.second_moments[weight]
        self._backend = CpuBackend(self._variables.values())
        for weight in weights.values():
            self._backend.write(weight, weight.initial(rng))
        self._steps = 0
        # What the programs read and write.
        self._points = np.zeros((ROWS, dimensions), np.float32)
        self._values, self._targets = np.zeros(ROWS, np.float32), np.zeros(ROWS, np.float32)
        self._step_number = np.zeros((), np.float32)

    @functools.cached_property
    def _predict(self) -> xp.Program:
        return self._backend.compile(xp.Graph([(self._values, self._network(xp.Input(self._points)))]))

    @functools.cached_property
    def _take_step(self) -> xp.Program:
        loss = xp.mean(xp.square(self._network(xp.Input(self._points)) - xp.Input(self._targets)))
        weights = list(self._adam.first_moments)
        gradients = dict(zip(weights, xp.gradients(loss, weights), strict=True))
        step = self._adam.step(gradients, xp.Input(self._step_number), LEARNING_RATE)
        return self._backend.compile(xp.Graph(adam_steps=[step]))

    def values(self, points: Floats) -> Floats:
        values = np.empty(len(points), np.float32)
        for start in range(0, len(points), ROWS):
            rows = min(ROWS, len(points) - start)
            self._points[:rows] = points[start : start + rows]
            self._predict()
            values[start : start + rows] = self._values[:rows]
        return values

    def fit(self, points: Floats, targets: Doubles, rng: np.random.Generator) -> None:
        minibatches = -(-len(points) // ROWS)
        for _ in range(EPOCHS):
            # The last minibatch is filled up with rows from the first.
            for rows in np.resize(rng.permutation(len(points)), (minibatches, ROWS)):
                self._steps += 1
                self._points[:], self._targets[:], self._step_number[...] = points[rows], targets[rows], self._steps
                self._take_step()

    def save(self) -> State:
        variables = {name: self._backend.read(variable) for name, variable in self._variables.items()}
        return {"variables": variables, "steps": self._steps}

    def load(self, state: State) -> None:
        for name, variable in self._variables.items():
            self._backend.write(variable, state["variables"][name])
        self._steps = state["steps"]
