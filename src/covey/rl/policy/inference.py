"""Running a policy's network in the caller's process, with NumPy alone wherever that is possible."""

import functools
from typing import Any, Protocol

import numpy as np

from covey import array as xp
from covey import nn
from covey.array.numpy_backend import Evaluator
from covey.common.arrays import Floats
from covey.nn.traces import SEEDS
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import unpack
from covey.rl.policy.network import NamedWeights, Network
from covey.rl.policy.placement import readable_network, reading_obstacle

KEPT_GRAPHS = 64


class Inference(Protocol):
    network: Network
    needs_seed: bool  # to explore

    def load(self, weights: NamedWeights) -> None: ...

    def __call__(
        self, rows: Floats, with_values: bool = False, seed: int | None = None
    ) -> tuple[Floats, Floats, list[Floats]]:
        """The outputs, the values, and the state after this step."""


class NumpyInference:
    """It reads its weights at each call, so it follows changes to them. A row gets the same bits in any batch."""

    def __init__(self, description: PolicyDescription) -> None:
        self._description = description
        self.network, _ = readable_network(description)
        self._variables = self.network.variables()
        self._weights: NamedWeights = {}
        self._traced = functools.lru_cache(KEPT_GRAPHS)(self._trace)
        self.needs_seed = self.network.explores_by_itself

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy traces its own graphs, since they refer to this network's variables."""
        return inference_for, (self._description,), self._weights

    def __setstate__(self, weights: NamedWeights) -> None:
        self.load(weights)

    def load(self, weights: NamedWeights) -> None:
        self.network.checked(weights)
        self._weights = weights

    def _trace(self, shape: tuple[int, ...], with_values: bool, explores: bool) -> tuple[xp.Input, xp.Input, Evaluator]:
        rows, seed = (xp.Input(np.broadcast_to(np.float32(0), own)) for own in (shape, ()))
        with nn.tracing(seed if explores else None):
            heads, values, state = self.network.acting(unpack(self._description, rows), with_values)
        return rows, seed, Evaluator([heads, heads[:, :0] if values is None else values, *state])

    def __call__(
        self, rows: Floats, with_values: bool = False, seed: int | None = None
    ) -> tuple[Floats, Floats, list[Floats]]:
        of_rows, of_seed, evaluate = self._traced(rows.shape, with_values, seed is not None)
        given: dict[xp.Array, Floats] = {variable: self._weights[name] for name, variable in self._variables.items()}
        given[of_rows] = rows
        if seed is not None:
            given[of_seed] = np.array(seed % SEEDS, np.float32)
        heads, values, *state = evaluate(given)
        return heads, values, state


def inference_for(description: PolicyDescription) -> Inference:
    if reading_obstacle(description):
        from covey.rl.with_torch.inference import TorchInference

        return TorchInference(description)
    return NumpyInference(description)
