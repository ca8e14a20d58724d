"""Fitting an MLP policy's outputs."""

from collections.abc import Mapping

import numpy as np

from covey.common.arrays import Floats
from covey.rl.kernels.layout import CHUNK_ROWS, OUTPUT, STRIDE, aligned_rows
from covey.rl.policy.description import PolicyDescription
from covey.rl.threads import new_team
from covey.rl.warm_start import kernels


class NativeFitter:
    def __init__(self, description: PolicyDescription, weights: Mapping[str, Floats]) -> None:
        network = self._network = description.network
        layers, self._steps = network.tables["policy"], 0
        work = self._work = aligned_rows(7, max(network.size, network.activations_size, network.scratch_size))
        work[kernels.PARAMETERS, : network.size] = network.flat(weights)
        self._own = new_team(1), layers, work
        self._fixed = network.constants(), network.held_at_zero(), network.spans["policy"].stop
        start, stride = layers[-1, OUTPUT], layers[-1, STRIDE]
        heads = work[kernels.ACTIVATIONS : kernels.DELTAS + 1, start : start + CHUNK_ROWS * stride]
        width = description.head.outputs(description.actions)  # a value's unit may follow, and gets no slope
        self._outputs, self._slopes = (row.reshape(CHUNK_ROWS, stride)[:, :width] for row in heads)
        self._inputs = np.zeros(0, np.float32)

    def outputs(self, inputs: Floats, learns: bool) -> Floats:
        self._inputs = inputs.ravel()
        kernels.predict(*self._own, self._inputs, len(inputs))
        return np.asarray(self._outputs[: len(inputs)])

    def step(self, slopes: Floats, rate: float) -> None:
        self._slopes[: len(slopes)], self._steps = slopes, self._steps + 1
        kernels.step(*self._own, *self._fixed, self._inputs, len(slopes), self._steps, rate)

    def get_weights(self) -> dict[str, Floats]:
        return self._network.named(self._work[kernels.PARAMETERS])
