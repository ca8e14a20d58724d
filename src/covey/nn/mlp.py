"""The usual network: dense layers, one after another."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from covey.array import Array
from covey.array.core import Initializer
from covey.nn import initializers
from covey.nn.layers import ACTIVATIONS, Dense, LayerNorm
from covey.nn.module import Module
from covey.nn.sets import Sets


@dataclass(frozen=True, init=False, repr=False)
class MLP:
    """The plan of a multi-layer perceptron, for an algorithm's `network`.

    Example:
        `nn.MLP(256, 256, activation="relu", layer_norm=True)`

    Args:
        *layers: The number of units in each hidden layer.
        activation: What follows each layer.
        layer_norm: Whether each layer's result is normalised before its activation.
    """

    layers: tuple[int, ...]
    activation: Literal["tanh", "relu", "linear"]
    layer_norm: bool

    def __init__(
        self, *layers: int, activation: Literal["tanh", "relu", "linear"] = "tanh", layer_norm: bool = False
    ) -> None:
        object.__setattr__(self, "layers", layers)
        object.__setattr__(self, "activation", activation)
        object.__setattr__(self, "layer_norm", layer_norm)

    def __repr__(self) -> str:
        arguments = [repr(units) for units in self.layers]
        if self.activation != "tanh":
            arguments.append(f"activation={self.activation!r}")
        if self.layer_norm:
            arguments.append("layer_norm=True")
        return f"MLP({', '.join(arguments)})"

    def build(self, inputs: int) -> "DenseLayers":
        """A module with these layers, to use as a part of your own. It takes `inputs` numbers for each row."""
        return DenseLayers(inputs, self, initializers.orthogonal(math.sqrt(2)))


class DenseLayers(Module):
    """What `MLP.build` makes. `features` is the width of its result."""

    def __init__(self, inputs: int, plan: MLP, initializer: Initializer) -> None:
        sizes = [inputs, *plan.layers]
        self.dense = [Dense(before, units, initializer) for before, units in itertools.pairwise(sizes)]
        self.norm = [LayerNorm(units) for units in plan.layers if plan.layer_norm]
        self.features = sizes[-1]
        self._activation = ACTIVATIONS[plan.activation]

    def __call__(self, x: Array) -> Array:
        for depth, dense in enumerate(self.dense):
            x = dense(x)
            if self.norm:
                x = self.norm[depth](x)
            x = self._activation(x)
        return x


# A plan, or a module's class that is made from the number of its inputs.
Network: TypeAlias = MLP | Sets | Callable[[int], Module]
