"""What a policy's network offers, whatever its kind, and what it asks of a user's module."""

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from covey import array as xp
from covey import nn
from covey.array import Array, Variable
from covey.common.arrays import Floats
from covey.common.errors import ConfigError
from covey.rl.policy.body import Body
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import Inputs, Outputs
from covey.rl.policy.towers import Tower

NamedWeights = Mapping[str, NDArray[Any]]


class LossRows(NamedTuple):
    """A minibatch, for a module that has a loss of its own."""

    inputs: Inputs
    next_inputs: Inputs | None  # of what followed each row
    shares: Array  # of each row in a mean. Those of padding are 0
    columns: Mapping[str, Array]  # by name, whatever else the algorithm knows of each row


class UsersPolicy(Protocol):
    """`with_torch/custom.py` has it."""

    has_distribution: bool  # of its own, so that its outputs mean something only to that
    has_greedy_pass: bool
    has_own_loss: bool

    def __call__(self, inputs: Inputs) -> Outputs: ...

    def distribution(self, heads: Array) -> nn.Distribution: ...

    def own_loss(self, built_in: Array, rows: LossRows) -> Array:
        """What it makes of the algorithm's loss, which must come from its last pass."""

    def take_statistics(self) -> dict[str, float]:
        """What its own loss has reported since the last call."""

    def drawn(self, heads: Array, is_greedy: bool) -> Array:
        """Outputs from which covey's own distribution is certain to give the action that the module's has drawn."""

    def value_head(self, observations: Floats) -> dict[Variable, Floats]:
        """As `PolicyWithValue.value_head`. It is empty if the value does not come straight from a linear layer."""


class UsersCritic(Protocol):
    def __call__(self, inputs: Inputs, actions: Array) -> Array: ...


class UsersModules(Protocol):
    """Makes the user's modules for one network. They are `nn.Module`s too."""

    def policy(self, outputs: int, needs_values: bool) -> UsersPolicy: ...

    def critic(self, body: Body) -> UsersCritic: ...


class Network(nn.Module, abc.ABC):
    """Its variables have the names under which checkpoints store them."""

    def __init__(self, description: PolicyDescription) -> None:
        self._description = description
        self._users_policy: UsersPolicy | None = None

    @abc.abstractmethod
    def __call__(self, inputs: Inputs, with_values: bool = True) -> Outputs: ...

    @property
    def trunk(self) -> Tower:
        """The part of a built-in policy that comes before its head."""
        trunk = vars(self).get("shared") or vars(self)["policy"]
        assert isinstance(trunk, Tower)
        return trunk

    def is_for_acting(self, name: str) -> bool:
        """Whether workers need the variable of that name."""
        return True

    def acting_variables(self) -> dict[str, Variable]:
        return {name: variable for name, variable in self.variables().items() if self.is_for_acting(name)}

    @property
    def has_own_distribution(self) -> bool:
        return bool(self._users_policy and self._users_policy.has_distribution)

    @property
    def with_own_loss(self) -> UsersPolicy | None:
        """The user's module, if it has a loss of its own."""
        return self._users_policy if self._users_policy and self._users_policy.has_own_loss else None

    @property
    def explores_by_itself(self) -> bool:
        """Whether its outputs differ when it explores, so that it then needs a seed."""
        own = self._users_policy
        return self._description.head.is_noisy or bool(own and (own.has_distribution or own.has_greedy_pass))

    def acting(self, inputs: Inputs, with_values: bool = False) -> Outputs:
        """With outputs that `Chooser` and the workers can turn into actions. It explores if the trace has a seed."""
        inputs = inputs._replace(is_greedy=nn.current_trace().seed is None)
        outputs = self(inputs, with_values)
        if self._users_policy and self._users_policy.has_distribution:
            return outputs._replace(heads=self._users_policy.drawn(outputs.heads, inputs.is_greedy))
        return outputs

    def distribution(self, heads: Array, masks: Array) -> nn.Distribution:
        if self._users_policy and self._users_policy.has_distribution:
            return self._users_policy.distribution(heads)
        return action_distribution(self._description, heads, masks)

    def initial_values(self, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        """Heads are drawn last, so that the number of actions does not change the hidden layers."""
        variables = self.variables()
        drawn = {name: variables[name].initial(rng) for name in sorted(variables, key=lambda name: ".head." in name)}
        if self._description.correction:  # so that it starts out as the rule
            drawn |= {name: np.zeros_like(drawn[name]) for name in drawn if name.startswith("policy.head.")}
        return {name: drawn[name] for name in variables}

    def checked(self, weights: NamedWeights) -> NamedWeights:
        """`weights`, which must have exactly this network's names and shapes."""
        require_same_shapes(weights, self.variables())
        return weights


def action_distribution(description: PolicyDescription, heads: Array, masks: Array) -> nn.Joint:
    """Of a stochastic head."""
    choices, count = description.actions.choices, description.actions.continuous
    *logits, means, log_stds = xp.split(heads, [*choices, count, count])
    allowed = xp.split(masks, choices) if masks.shape[1] else [masks] * len(choices)
    parts: list[nn.Categorical | nn.Gaussian] = list(map(nn.Categorical, logits, allowed))
    if count:
        parts.append(nn.Gaussian(means, xp.clip(log_stds, *description.head.log_std_range)))
    return nn.Joint(parts)


def require_same_shapes(weights: NamedWeights, variables: Mapping[str, Variable]) -> None:
    for name in sorted(variables.keys() | weights.keys()):
        wanted = variables[name].shape if name in variables else "absent"
        given = np.shape(weights[name]) if name in weights else "absent"
        if wanted != given:
            raise ConfigError(
                f"These weights are for another network: {name} is {given} in them and {wanted} here. "
                "Use the env and the `model` settings that they were trained with."
            )
