"""A critic for each cost that steers a policy gradient. They train with the policy, and are no part of it."""

import dataclasses

from covey import nn
from covey.array import Array, Variable
from covey.nn import initializers
from covey.rl.policy.architectures import PolicyWithValue
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import Inputs
from covey.rl.policy.towers import Scheme, Stream, Tower


class CostCritic(nn.Module):
    """It is built like the critic of the reward, so it shares the policy's layers and memory if that one does."""

    def __init__(self, description: PolicyDescription, network: PolicyWithValue, scheme: Scheme) -> None:
        self._network, self._vector_size = network, description.vector_size
        body, like = description.body, network.value
        self.layers: Tower | Stream
        if isinstance(like, Tower):
            self.layers = Tower(description, dataclasses.replace(body, memory_size=0), scheme, description.state_size)
        else:
            sizes = [layer.weight.shape[1] for layer in (*like.hidden, like.head)]
            self.layers = Stream([*sizes, 1], scheme, "tanh" if body.has_network else body.activation)
        # It says 0 until it has seen a cost. Any other first guess might dwarf small costs.
        self.head = self.layers.head = nn.Dense(like.head.weight.shape[1], 1, initializers.constant(0.0))

    def variables(self) -> dict[str, Variable]:
        return self.layers.variables()

    def __call__(self, inputs: Inputs) -> Array:
        """For each row, the discounted cost that is still to come."""
        if isinstance(self.layers, Tower):
            state = None if inputs.central is None else inputs.central[:, self._vector_size :]
            return self.head(self.layers(inputs, state)[0])[:, 0]
        return self.layers(self._network.trunk(inputs)[0] if inputs.central is None else inputs.central)[:, 0]
