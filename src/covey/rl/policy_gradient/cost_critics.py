"""A critic for each cost that steers a policy gradient. They train with the policy, and are no part of it."""

from covey import nn
from covey.array import Array
from covey.nn import initializers
from covey.rl.policy.architectures import PolicyWithValue
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import Inputs
from covey.rl.policy.towers import Scheme, Stream, Tower


class CostCritic(nn.Module):
    """It is built like the critic of the reward, so it shares the policy's layers and memory if that one does."""

    def __init__(self, description: PolicyDescription, network: PolicyWithValue, scheme: Scheme) -> None:
        self._network, self._activation = (
            network,
            "tanh" if description.body.has_network else description.body.activation,
        )
        self.tower: Tower | None = None
        self.hidden: list[nn.Dense] = []
        like = network.value
        if isinstance(like, Stream):
            shapes = [layer.weight.shape for layer in like.hidden]
            self.hidden = [nn.Dense(inputs, units, scheme.hidden()) for units, inputs in shapes]
        else:
            self.tower = Tower(description, description.body, scheme)
        # It says 0 until it has seen a cost. Any other first guess might dwarf small costs.
        self.head = nn.Dense(like.head.weight.shape[1], 1, initializers.constant(0.0))

    def __call__(self, inputs: Inputs) -> Array:
        """For each row, the discounted cost that is still to come."""
        if inputs.central is None:
            features, _ = (self.tower or self._network.trunk)(inputs)
        else:
            features = inputs.central
        for layer in self.hidden:
            features = nn.ACTIVATIONS[self._activation](layer(features))
        return self.head(features)[:, 0]
