"""A torch module for each kind of policy. An MLP's weights have the same names and shapes as on the native learner."""

from typing import Any

import torch
from torch import Tensor, nn

from covey.rl.policy.dense import orthogonal_gain
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.heads import FORBIDDEN, MASKED
from covey.rl.with_torch.custom import AbsentCritic, CustomCritic, CustomModel, UsersModule, forbidden
from covey.rl.with_torch.inputs import Inputs, Outputs
from covey.rl.with_torch.layers import ACTIVATIONS, NoisyLinear, Tower

SUPPORT = "support"  # the values of a Q network's atoms


def model_for(description: PolicyDescription) -> nn.Module:
    if description.critics:
        return ActorWithCritics(description)
    if description.head.kind == "q_values":
        return QNetwork(description)
    if description.state_size:
        return WithCentralCritic(description)
    if description.body.is_custom:
        return CustomModel(description, description.actions.outputs - description.free_units, needs_values=True)
    return PolicyWithValue(description)


class PolicyWithValue(nn.Module):
    def __init__(self, description: PolicyDescription) -> None:
        super().__init__()
        self._is_shared, self._free_units = description.head.shares_body, description.free_units
        self.policy: Any = nn.Module() if self._is_shared else Tower(description, description.body)
        self.value: Any = nn.Module() if self._is_shared else Tower(description, description.body)
        if self._is_shared:
            self.shared: Any = Tower(description, description.body)
        features: Any = (self.shared if self._is_shared else self.policy).features
        self.policy.head = nn.Linear(features, description.actions.outputs - self._free_units)
        self.value.head = nn.Linear(features, 1)
        if self._free_units:
            self.policy.log_std = nn.Parameter(torch.zeros(self._free_units))

    def forward(self, inputs: Inputs, with_values: bool = True) -> Outputs:
        features, state = (self.shared if self._is_shared else self.policy)(inputs)
        heads = self.policy.head(features)
        if self._free_units:
            heads = torch.cat([heads, self.policy.log_std.expand(heads.shape[0], -1)], dim=1)
        if not with_values:
            return Outputs(heads, heads[:, :0], state)
        return Outputs(heads, self.value.head(features if self._is_shared else self.value(inputs)[0])[:, 0], state)


class WithCentralCritic(nn.Module):
    """Whatever the policy is, its critic is an MLP."""

    def __init__(self, description: PolicyDescription) -> None:
        super().__init__()
        body, self._free_units = description.body, description.free_units
        outputs = description.actions.outputs - self._free_units
        self.policy: Any = CustomModel(description, outputs, False) if body.is_custom else Tower(description, body)
        if not body.is_custom:
            features: Any = self.policy.features
            self.policy.head = nn.Linear(features, outputs)
            if self._free_units:
                self.policy.log_std = nn.Parameter(torch.zeros(self._free_units))
        sizes = [description.vector_size + description.state_size, *body.hidden, 1]
        self.value = _Stream(sizes, False, ACTIVATIONS[body.activation])

    def forward(self, inputs: Inputs, with_values: bool = True) -> Outputs:
        heads, *_, state = self.policy(inputs)
        if isinstance(self.policy, Tower):
            heads = self.policy.head(heads)
            if self._free_units:
                heads = torch.cat([heads, self.policy.log_std.expand(heads.shape[0], -1)], dim=1)
        return Outputs(heads, self.value(inputs.central)[:, 0] if with_values else heads[:, :0], state)


class _Stream(nn.Module):
    def __init__(self, sizes: list[int], is_noisy: bool, activation: Any = torch.relu) -> None:
        super().__init__()
        self._activation = activation
        for depth in range(len(sizes) - 1):
            layer = (NoisyLinear if is_noisy else nn.Linear)(sizes[depth], sizes[depth + 1])
            self.add_module("head" if depth == len(sizes) - 2 else f"hidden{depth}", layer)

    def forward(self, x: Tensor) -> Tensor:
        for depth, layer in enumerate(self.children()):
            x = layer(self._activation(x) if depth else x)
        return x


class QNetwork(nn.Module):
    def __init__(self, description: PolicyDescription) -> None:
        super().__init__()
        self._head, self._options = description.head, description.actions.outputs
        head, outputs = self._head, self._options * self._head.atoms
        self._is_custom = description.body.is_custom
        if self._is_custom:
            self.policy: Any = CustomModel(description, outputs, needs_values=head.is_dueling)
        else:
            self.policy = Tower(description, description.body)
            self.advantage = _Stream([self.policy.features, *head.hidden, outputs], head.is_noisy)
            if head.is_dueling:
                self.value = _Stream([self.policy.features, *head.hidden, head.atoms], head.is_noisy)
        self.support: Tensor
        support = torch.linspace(*head.first_range, head.atoms)
        self.has_open_range, self.first_support = head.has_open_range, support.numpy().copy()
        self.register_buffer(SUPPORT, support, persistent=self.has_open_range)
        self._noisy = [layer for layer in self.modules() if isinstance(layer, NoisyLinear)]

    def draw_noise(self, generator: torch.Generator | None) -> None:
        for layer in self._noisy:
            layer.draw(generator)

    def scores(self, inputs: Inputs) -> Tensor:
        """As (rows, options, atoms): Q values if there is one atom, and else logits."""
        if self._is_custom:
            return self._custom_scores(inputs)
        features = self.policy(inputs)[0]
        scores: Tensor = self.advantage(features).unflatten(1, (self._options, self._head.atoms))
        if self._head.is_dueling:
            scores = scores - scores.mean(1, keepdim=True) + self.value(features)[:, None]
        return scores

    def _custom_scores(self, inputs: Inputs) -> Tensor:
        """The options that the module forbids are MASKED, and have no part in the mean advantage."""
        outputs, values, _ = self.policy(inputs)
        scores: Tensor = outputs.unflatten(1, (self._options, self._head.atoms))
        is_forbidden = forbidden(scores.amax(2))[:, :, None]
        if self._head.is_dueling:
            allowed = (~is_forbidden).sum(1, keepdim=True).clamp(min=1)
            mean = scores.masked_fill(is_forbidden, 0).sum(1, keepdim=True) / allowed
            scores = scores - mean + values.reshape(-1, 1, 1)
        return scores.masked_fill(is_forbidden, MASKED)

    def q_values(self, scores: Tensor) -> Tensor:
        if self._head.atoms == 1:
            return scores[:, :, 0]
        means = scores.softmax(2) @ self.support
        if self._is_custom:
            means = means.masked_fill(scores.amax(2) < FORBIDDEN, MASKED)
        return means

    def forward(self, inputs: Inputs, with_values: bool = True) -> Outputs:
        q_values = self.q_values(self.scores(inputs))
        return Outputs(q_values, q_values, [])


class ActorWithCritics(nn.Module):
    def __init__(self, description: PolicyDescription) -> None:
        super().__init__()
        actions, outputs = description.actions, description.head.outputs(description.actions)
        self._continuous = actions.continuous
        if description.body.is_custom:
            self.policy: Any = CustomModel(description, outputs, needs_values=False)
        else:
            self.policy = Tower(description, description.body)
            self.policy.head = nn.Linear(self.policy.features, outputs)
        self.critics: list[Any] = []
        for number, body in enumerate(description.critics):
            if body.is_custom and body.custom is None:
                self.critics.append(AbsentCritic())
            elif body.is_custom:
                self.critics.append(CustomCritic(description, body))
            else:
                self.critics.append(tower := Tower(description, body, actions.continuous))
                tower.head = nn.Linear(tower.features, sum(actions.choices) or 1)
            self.add_module(f"q{number}", self.critics[-1])
        if description.has_temperature:
            self.log_alpha = nn.Parameter(torch.zeros(1))

    def outputs(self, inputs: Inputs) -> Tensor:
        outputs: Tensor = self.policy(inputs)[0]
        if isinstance(self.policy, Tower):
            return self.policy.head(outputs)  # type: ignore[no-any-return]
        if self._continuous:
            return outputs
        return outputs.masked_fill(forbidden(outputs), MASKED)

    def q_values(self, number: int, inputs: Inputs, actions: Tensor) -> Tensor:
        """One column for `actions`. If those have no columns, one for each option."""
        critic = self.critics[number]
        values: Tensor = (
            critic.head(critic(inputs, actions)[0]) if isinstance(critic, Tower) else critic(inputs, actions)
        )
        return values

    def forward(self, inputs: Inputs, with_values: bool = True) -> Outputs:
        heads = self.outputs(inputs)
        return Outputs(
            heads, self.q_values(0, inputs, heads[:, : self._continuous].tanh()) if with_values else heads, []
        )


@torch.no_grad()
def initialise(module: nn.Module, description: PolicyDescription, scheme: str, name: str = "") -> None:
    """As the native learner does. Under "normc", convolutions get RLlib's Xavier. An LSTM keeps torch's own."""
    if isinstance(module, UsersModule | NoisyLinear):
        return
    if not isinstance(module, nn.Linear | nn.Conv2d):
        for part, child in module.named_children():
            initialise(child, description, scheme, f"{name}.{part}".lstrip("."))
        return
    assert module.bias is not None
    module.bias.zero_()
    is_stream = bool(description.head.hidden) and name.startswith(("advantage.", "value."))
    if scheme == "orthogonal":
        nn.init.orthogonal_(module.weight, orthogonal_gain(name))
    elif isinstance(module, nn.Conv2d) or is_stream or description.head.kind == "deterministic":
        nn.init.xavier_uniform_(module.weight)
    else:
        module.weight.normal_().div_(module.weight.norm(dim=1, keepdim=True))
        module.weight.mul_(0.01 if name.endswith("head") else 1.0)
