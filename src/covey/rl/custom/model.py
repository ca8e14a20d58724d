"""The network of a custom algorithm, as its losses see it."""

from typing import Any

from covey import nn
from covey.array import Array
from covey.common.errors import ConfigError
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import Inputs, unpack
from covey.rl.policy.network import Network


class Model:
    """The algorithm's network with its last layers. Each method takes rows of `Rollout.observations`, traced.

    Attributes:
        extra: The module that the algorithm's `extra_module` has made, or None.
    """

    def __init__(
        self, description: PolicyDescription, network: Network, extra: Any = None, target: "Model | None" = None
    ) -> None:
        self._description, self._network, self._target = description, network, target
        self._unpacked: tuple[Array, Inputs] | None = None
        self.extra = extra

    @property
    def target(self) -> "Model":
        """A copy of the network, which changes only in `Learner.update_target`. It has no `extra`."""
        if self._target is None:
            raise ConfigError("This algorithm has no target network. Set has_target = True in its class.")
        return self._target

    def _inputs(self, observations: Array) -> Inputs:
        """The same object for the same rows, so that the network computes their features once."""
        width = self._description.input_width
        if observations.shape[1:] != (width + self._description.mask_width,):
            raise ConfigError(
                f"The model takes rows of a rollout's observations, with {width + self._description.mask_width} "
                f"columns; got the shape {observations.shape}."
            )
        if self._unpacked is None or self._unpacked[0] is not observations:
            self._unpacked = observations, unpack(self._description, observations[:, :width])
        return self._unpacked[1]

    def _masks(self, observations: Array) -> Array:
        return observations[:, self._description.input_width :]

    def _require(self, kind: str, method: str, acts_by: str) -> None:
        if self._description.head.kind != kind:
            raise ConfigError(f"model.{method} needs acts_by = {acts_by!r} in the algorithm's class.")

    def features(self, observations: Array) -> Array:
        """What `network` makes of each row, before the last layer."""
        return self._network.trunk(self._inputs(observations))[0]

    def q_values(self, observations: Array) -> Array:
        """A column for each action. An action that the env has masked gets `nn.MASKED`, which is very low."""
        self._require("q_values", "q_values", "q_values")
        return nn.masked(self._network(self._inputs(observations)).heads, self._masks(observations))

    def policy(self, observations: Array) -> nn.Distribution:
        """The distribution that workers draw actions from, with the env's masks applied."""
        self._require("stochastic", "policy", "policy")
        outputs = self._network(self._inputs(observations), with_values=False).heads
        return self._network.distribution(outputs, self._masks(observations))

    def values(self, observations: Array) -> Array:
        """Each row's value, from a second network of the same kind."""
        self._require("stochastic", "values", "policy")
        values = self._network(self._inputs(observations)).values
        assert values is not None
        return values
