"""The kinds of network: a policy with a state value, Q values, an actor with critics, and a policy with both."""

import dataclasses
from typing import cast

import numpy as np

from covey import array as xp
from covey import nn
from covey.array import Array, Variable
from covey.common.arrays import Floats
from covey.common.errors import ConfigError
from covey.nn import FORBIDDEN, MASKED
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import Inputs, Outputs
from covey.rl.policy.later_choices import LaterChoices
from covey.rl.policy.network import NamedWeights, Network, UsersCritic, UsersModules, UsersPolicy
from covey.rl.policy.towers import Scheme, SharedMemory, Stream, Tower

SUPPORT = "support"  # the values of a Q network's atoms
VALUE_UNIT = "value_unit"  # what a Q value of 1 stands for. It is 0 until a reward has been seen
VALUE_CENTRE = "value_centre"  # what a Q value of 0 stands for
ACTION_CENTRES, ACTION_SPREADS = "action_centres", "action_spreads"  # of a log's continuous actions
MEMORY = "memory."  # begins the names of a shared memory's weights
LEAST_MASK = 1e-4  # a mask's 0 comes through the filter as a little less than that
CRITIC_LAYERS = 128, 128  # of a centralised critic, beside a network of the user's


def _actor(description: PolicyDescription, scheme: Scheme, outputs: int, memory: SharedMemory | None = None) -> Tower:
    tower = Tower(description, description.body, scheme, memory=memory)
    tower.head = nn.Dense(tower.features, tower.head_units(outputs), scheme.head(is_policys=True))
    return tower


def forbidden(scores: Array) -> Array:
    """Which options a user's module has masked itself, from a score for each option of each row.

    Modules add -inf, the lowest float or a constant such as -1e9. A true value may be as low as that constant, but is
    not then thousands of times the size of its row's best.
    """
    return scores < xp.clip(-1e4 * abs(xp.max(scores, 1, keepdims=True)), FORBIDDEN, -1e7)


class PolicyWithValue(Network):
    """The value has a tower of its own, or shares the policy's. A centralised one never has memory."""

    policy: Tower | Stream | UsersPolicy
    value: Tower | Stream
    shared: Tower

    def __init__(self, description: PolicyDescription, scheme: Scheme, modules: UsersModules | None) -> None:
        super().__init__(description)
        body, outputs = description.body, description.actions.outputs - description.free_units
        self._has_users_values = body.is_custom and not description.state_size
        if body.is_custom:
            assert modules
            self.policy = self._users_policy = modules.policy(outputs, self._has_users_values)
        elif description.head.shares_body:
            self.shared = Tower(description, body, scheme)
            self.policy = Stream([self.shared.features, self.shared.head_units(outputs)], scheme, is_policys=True)
        else:
            self.policy = _actor(description, scheme, outputs)
        if description.free_units and isinstance(self.policy, Tower | Stream):
            self.policy.log_std = Variable((description.free_units,))

        if description.state_size and (body.sets or any(image.categories for image in body.images)):
            self.value = Tower(description, dataclasses.replace(body, memory_size=0), scheme, description.state_size)
            self.value.head = nn.Dense(self.value.features, 1, scheme.head())
        elif description.state_size:
            hidden, activation = (CRITIC_LAYERS, "tanh") if body.has_network else (body.hidden, body.activation)
            self.value = Stream([description.vector_size + description.state_size, *hidden, 1], scheme, activation)
        elif isinstance(self.policy, Stream):
            self.value = Stream([self.shared.features, 1], scheme)
        elif isinstance(self.policy, Tower):
            self.value = Tower(description, body, scheme)
            self.value.head = nn.Dense(self.value.features, 1, scheme.head())

    def variables(self) -> dict[str, Variable]:
        if self._has_users_values:  # the module is then the whole network
            return cast(nn.Module, self.policy).variables()
        return super().variables()

    def is_for_acting(self, name: str) -> bool:
        return not name.startswith("value.")

    def __call__(self, inputs: Inputs, with_values: bool = True) -> Outputs:
        values = None
        if isinstance(self.policy, Tower | Stream):
            features, state = self.trunk(inputs)
            heads = self.trunk.pointed(self.policy.head(features), inputs)
            if free_units := self._description.free_units:
                heads = xp.concat([heads, xp.broadcast_to(self.policy.log_std, (inputs.rows, free_units))], 1)
        else:
            heads, values, state = self.policy(inputs)
        if not with_values:
            return Outputs(heads, None, state)
        if self._has_users_values:
            return Outputs(heads, values, state)
        if isinstance(self.value, Tower):
            central = None if inputs.central is None else inputs.central[:, self._description.vector_size :]
            return Outputs(heads, self.value.head(self.value(inputs, central)[0])[:, 0], state)
        return Outputs(heads, self.value(features if inputs.central is None else inputs.central)[:, 0], state)

    def value_head(self, observations: Floats) -> dict[Variable, Floats]:
        """The variables that give the value and nothing else. Each has a mask, which is 1 for the entries that do.

        `observations` are any that the network can take.
        """
        if self._users_policy and self._has_users_values:
            return self._users_policy.value_head(observations)
        return {variable: np.ones((), np.float32) for variable in self.value.head.variables().values()}


class NetworkWithQValues(Network):
    """Under `normalize_values`, its losses see Q values in a unit. The values that it gives a caller are the env's."""

    def __init__(self, description: PolicyDescription, scheme: Scheme) -> None:
        super().__init__(description)
        self.memory = SharedMemory(description, description.body, scheme) if description.body.memory_size else None
        if description.head.has_value_unit:
            self.value_unit = Variable((1,), is_trained=False)
        if description.head.has_value_centre:
            self.value_centre = Variable((1,), is_trained=False)

    def _unit(self) -> Array:
        return xp.where(self.value_unit[0], self.value_unit[0], 1)

    def _state_after(self, inputs: Inputs) -> list[Array]:
        return self.memory(inputs)[1] if self.memory else []

    def in_unit(self, rewards: Array) -> Array:
        return rewards / self._unit() if self._description.head.has_value_unit else rewards

    def as_returns(self, q_values: Array) -> Array:
        head = self._description.head
        returns = q_values * self._unit() if head.has_value_unit else q_values
        return returns + self.value_centre[0] if head.has_value_centre else returns


class QNetwork(NetworkWithQValues):
    """A body, and then a stream for the options' advantages and, if it is dueling, one for the state's value.

    Where an action has several choices, those streams are for the first.
    """

    policy: Tower | UsersPolicy
    support: Array

    def __init__(self, description: PolicyDescription, scheme: Scheme, modules: UsersModules | None) -> None:
        super().__init__(description, scheme)
        head = self._head = description.head
        self.first_options = description.actions.choices[0]
        outputs = description.actions.outputs * head.atoms
        if description.body.is_custom:
            assert modules
            self.policy = self._users_policy = modules.policy(outputs, head.is_dueling)
        else:
            self.policy = Tower(description, description.body, scheme, memory=self.memory)
            sizes, scheme = [self.policy.features, *head.hidden], scheme.xavier if head.hidden else scheme
            choices = description.actions.choices
            outputs = self.policy.head_units(choices[0]) * head.atoms
            self.advantage = Stream([*sizes, outputs], scheme, is_noisy=head.is_noisy)
            if head.is_dueling:
                self.value = Stream([*sizes, head.atoms], scheme, is_noisy=head.is_noisy)
            if len(choices) > 1:
                self.later = LaterChoices(self.policy.features, choices, scheme)
        self._first_support = np.linspace(*head.first_range, head.atoms, dtype=np.float32)
        if head.has_open_range:
            self.support = Variable((head.atoms,), lambda shape, rng: self._first_support, is_trained=False)
        else:
            self.support = xp.asarray(self._first_support)

    def checked(self, weights: NamedWeights) -> NamedWeights:
        if self._head.has_open_range and SUPPORT not in weights:  # they were trained with the first range
            weights = {**weights, SUPPORT: self._first_support}
        return super().checked(weights)

    def scores(self, inputs: Inputs, actions: Array | None = None) -> Array:
        """As (rows, options, atoms): Q values if there is one atom, and else logits.

        With several choices, those of each are for the earlier ones in `actions`, or else for the best.
        """
        shape = inputs.rows, self._description.actions.outputs, self._head.atoms
        if not isinstance(self.policy, Tower):
            outputs, values, _ = self.policy(inputs)
            return self._users_scores(outputs.reshape(*shape), values)
        features, _ = self.policy(inputs)
        scores = self.policy.pointed(self.advantage(features).reshape(inputs.rows, -1, self._head.atoms), inputs)
        if self._head.is_dueling:
            scores = scores - self._mean_advantage(scores, inputs) + self.value(features)[:, None]
        if self._description.chooses_in_order:
            masks = abs(inputs.vector[:, -1, self._description.mask]) > LEAST_MASK
            return self.later(features, scores[:, :, 0], masks, actions)[:, :, None]
        return scores

    def best_actions(self, scores: Array, masks: Array) -> Array:
        """A column for each choice."""
        q_values = xp.split(nn.masked(self.q_values(scores), masks), self._description.actions.choices)
        return xp.concat([xp.argmax(own, 1, keepdims=True) for own in q_values], 1)

    def picked(self, scores: Array, actions: Array) -> Array:
        """As (rows, atoms), from scores that were made for those actions. The last choice's are the whole action's."""
        last = self._description.actions.choices[-1]
        return nn.pick(scores[:, -last:], actions[:, -1:])

    def _mean_advantage(self, scores: Array, inputs: Inputs) -> Array:
        if not self._description.pointers:
            return xp.mean(scores, 1, keepdims=True)
        allowed = inputs.vector[:, -1, self._description.mask, None] != 0  # so that padding has no part in it
        return xp.sum(xp.where(allowed, scores, 0), 1, keepdims=True) / xp.maximum(xp.sum(allowed, 1, keepdims=True), 1)

    def _users_scores(self, scores: Array, values: Array | None) -> Array:
        """The options that the module forbids are MASKED, and have no part in the mean advantage."""
        is_forbidden = forbidden(xp.max(scores, 2))[:, :, None]
        if self._head.is_dueling:
            assert values is not None
            allowed = xp.maximum(xp.sum(~is_forbidden, 1, keepdims=True), 1)
            mean = xp.sum(xp.where(is_forbidden, 0, scores), 1, keepdims=True) / allowed
            scores = scores - mean + values[:, None, None]
        return xp.where(is_forbidden, MASKED, scores)

    def q_values(self, scores: Array) -> Array:
        """From scores whose last axis has the atoms."""
        if self._head.atoms == 1:
            return scores[..., 0]
        means = xp.sum(xp.softmax(scores) * self.support, -1)
        return xp.where(xp.max(scores, -1) < FORBIDDEN, MASKED, means) if self._users_policy else means

    def __call__(self, inputs: Inputs, with_values: bool = True) -> Outputs:
        q_values = self.q_values(self.scores(inputs))
        return Outputs(q_values, self.as_returns(q_values), self._state_after(inputs))


class ActorWithCritics(NetworkWithQValues):
    """A critic whose code is not at hand is left out, since acting needs none."""

    policy: Tower | UsersPolicy

    def __init__(self, description: PolicyDescription, scheme: Scheme, modules: UsersModules | None) -> None:
        super().__init__(description, scheme)
        actions, outputs = description.actions, description.head.outputs(description.actions)
        if description.head.kind == "deterministic":
            scheme = scheme.xavier
        if description.body.is_custom:
            assert modules
            self.policy = self._users_policy = modules.policy(outputs, needs_values=False)
        else:
            self.policy = _actor(description, scheme, outputs, self.memory)
        self.q: list[Tower | UsersCritic] = []
        for body in description.critics:
            if not body.is_custom:
                tower = Tower(description, body, scheme, actions.continuous, self.memory)
                tower.head = nn.Dense(tower.features, tower.head_units(sum(actions.choices) or 1), scheme.head())
                self.q.append(tower)
            elif body.custom is not None:
                assert modules
                self.q.append(modules.critic(body))
        if description.has_temperature:
            self.log_alpha = Variable((1,))

    def is_for_acting(self, name: str) -> bool:
        return name.startswith(("policy.", MEMORY))

    def checked(self, weights: NamedWeights) -> NamedWeights:
        absent = tuple(f"q{number}." for number in range(len(self.q), len(self._description.critics)))
        return super().checked({name: weight for name, weight in weights.items() if not name.startswith(absent)})

    def outputs(self, inputs: Inputs) -> Array:
        if isinstance(self.policy, Tower):
            return self.policy.pointed(self.policy.head(self.policy(inputs)[0]), inputs)
        outputs = self.policy(inputs).heads
        return outputs if self._description.actions.continuous else xp.where(forbidden(outputs), MASKED, outputs)

    def q_values(self, inputs: Inputs, actions: Array, critics: int | None = None) -> list[Array]:
        """Of each critic, or of so many: a column for `actions`. If those have no columns, one for each option."""
        if not self.q:
            raise ConfigError(
                "Values need the critic in q_model_config, whose class or arguments are not loaded. Import its class "
                "first, or use Algorithm.from_checkpoint, and give it q_model_config again."
            )
        return [
            critic.pointed(critic.head(critic(inputs, actions)[0]), inputs)
            if isinstance(critic, Tower)
            else critic(inputs, actions)
            for critic in self.q[:critics]
        ]

    @property
    def has_batch_norms(self) -> bool:
        return self._description.critics[0].batch_norm

    def q_values_of_both(self, inputs: tuple[Inputs, Inputs], actions: tuple[Array, Array]) -> list[list[Array]]:
        """The `q_values` of two batches, which each critic sees as one."""
        rows = inputs[0].rows
        first, second = [], []
        for critic in self.q:
            assert isinstance(critic, Tower)
            units = critic.head(critic.in_one_batch(inputs, actions))
            first.append(critic.pointed(units[:rows], inputs[0]))
            second.append(critic.pointed(units[rows:], inputs[1]))
        return [first, second]

    def __call__(self, inputs: Inputs, with_values: bool = True) -> Outputs:
        heads = self.outputs(inputs)
        if not with_values:
            return Outputs(heads, None, self._state_after(inputs))
        (values,) = self.q_values(inputs, xp.tanh(heads[:, : self._description.actions.continuous]), critics=1)
        return Outputs(heads, self.as_returns(values), self._state_after(inputs))


class PolicyWithValueAndCritics(NetworkWithQValues):
    """For actions of any kind. Continuous ones are standardised, for the critics and in the policy's last layer."""

    def __init__(self, description: PolicyDescription, scheme: Scheme) -> None:
        super().__init__(description, scheme)
        actions = description.actions
        if count := actions.continuous:
            self.action_centres = Variable((count,), is_trained=False)
            self.action_spreads = Variable((count,), nn.initializers.constant(1), is_trained=False)
        self.policy = _actor(description, scheme, actions.outputs - count)
        if count:
            self.policy.log_std = Variable((count,))
        self.value = Tower(description, description.body, scheme)
        self.value.head = nn.Dense(self.value.features, 1, scheme.head())
        # A critic has an output for each option of a single choice. Several choices are among its inputs.
        self._options = actions.choices[0] if len(actions.choices) == 1 else 0
        self.q = [
            Tower(description, body, scheme, count + sum(actions.choices) - self._options)
            for body in description.critics
        ]
        for critic in self.q:
            units = critic.head_units(self._options) if self._options else 1
            critic.head = nn.Dense(critic.features, units, scheme.head())

    def is_for_acting(self, name: str) -> bool:
        return name.startswith(("policy.", ACTION_CENTRES, ACTION_SPREADS))

    def outputs(self, inputs: Inputs) -> Array:
        outputs = self.policy.pointed(self.policy.head(self.policy(inputs)[0]), inputs)
        if not (count := self._description.actions.continuous):
            return outputs
        logits, means = xp.split(outputs, [outputs.shape[1] - count, count])
        log_stds = xp.broadcast_to(self.policy.log_std + xp.log(self.action_spreads), means.shape)
        return xp.concat([logits, self.action_centres + self.action_spreads * means, log_stds], 1)

    def state_values(self, inputs: Inputs) -> Array:
        return self.value.head(self.value(inputs)[0])[:, 0]

    def q_values(self, inputs: Inputs, actions: Array) -> list[Array]:
        """Of each critic, the value of each row's action."""
        shape = self._description.actions
        picks, amounts = xp.split(actions, [len(shape.choices), shape.continuous])
        seen = [(amounts - self.action_centres) / self.action_spreads if shape.continuous else amounts]
        if not self._options:
            seen += [xp.one_hot(picks[:, number], options) for number, options in enumerate(shape.choices)]
        found = []
        for critic in self.q:
            units = critic.head(critic(inputs, xp.concat(seen, 1))[0])
            found.append(nn.pick(critic.pointed(units, inputs), picks) if self._options else units[:, 0])
        return found

    def __call__(self, inputs: Inputs, with_values: bool = True) -> Outputs:
        return Outputs(self.outputs(inputs), self.as_returns(self.state_values(inputs)) if with_values else None, [])


def network_for(
    description: PolicyDescription, modules: UsersModules | None = None, scheme: Scheme = Scheme()
) -> Network:
    """`modules` is needed where the description has any of the user's."""
    if description.head.has_state_value:
        return PolicyWithValueAndCritics(description, scheme)
    if description.critics:
        return ActorWithCritics(description, scheme, modules)
    if description.head.kind == "q_values":
        return QNetwork(description, scheme, modules)
    return PolicyWithValue(description, scheme, modules)
