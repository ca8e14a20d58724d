"""From the layers of another library's network to covey's settings and weights."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from covey.common.arrays import Array
from covey.common.nested import Config
from covey.common.wording import listed
from covey.compat.importing.pickles import is_from, short_name
from covey.compat.importing.trained import Network, RefusedError
from covey.nn import ACTIVATIONS


class Layer(NamedTuple):
    weight: Array  # its first axis has the units
    bias: Array

    def scaled(self, factor: float) -> "Layer":
        return Layer(self.weight * factor, self.bias * factor)

    def with_units(self, order: Sequence[int]) -> "Layer":
        return Layer(self.weight[list(order)], self.bias[list(order)])

    def with_inputs(self, order: Array) -> "Layer":
        return Layer(self.weight[:, order], self.bias)


class StateDict:
    """A torch module's weights. Each is taken out as it is understood, so that what is left is unknown."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self._left = dict(weights)

    def has(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self._left)

    def take(self, name: str) -> Array:
        if name not in self._left:
            self.require_all_taken()
            raise RefusedError(f"its network lacks {name}")
        return np.array(self._left.pop(name), np.float32)

    def layer(self, name: str) -> Layer:
        layer = Layer(self.take(f"{name}.weight"), self.take(f"{name}.bias"))
        if layer.weight.ndim < 2:
            raise RefusedError(f"its layer {name} is a layer norm")
        return layer

    def layers(self, pattern: str) -> list[Layer]:
        """Those whose names have a number in the place of the pattern's #, in their order."""
        numbered = re.escape(f"{pattern}.weight").replace(r"\#", r"(\d+)")
        numbers = sorted(int(match[1]) for name in self._left if (match := re.fullmatch(numbered, name)))
        return [self.layer(pattern.replace("#", str(number))) for number in numbers]

    def lstm(self, name: str) -> dict[str, Array]:
        parts = "weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"
        return {part: self.take(f"{name}.{part}") for part in parts}

    def drop(self, *prefixes: str) -> None:
        """For weights that acting does not use, such as a target network's."""
        self._left = {name: weight for name, weight in self._left.items() if not name.startswith(prefixes)}

    def require_all_taken(self) -> None:
        if self._left:
            layers = dict.fromkeys(name.rpartition(".")[0] or name for name in self._left)
            raise RefusedError(f"its network has layers that covey does not know: {listed(layers, most=3)}")


def activation_named(given: Any) -> str:
    """From a name or one of torch's classes."""
    name = given or "linear"
    if is_from(given, "torch"):
        name = short_name(given)
    if not (isinstance(name, str) and name.lower() in ACTIVATIONS):
        raise RefusedError(f"its network has the activation {short_name(name)}, and covey's have tanh, relu or none")
    return name.lower()


@dataclass(frozen=True)
class Stack:
    """The layers from an observation to one output, in the order of these fields."""

    convolutions: Sequence[Layer] = ()
    hidden: Sequence[Layer] = ()
    post: Sequence[Layer] = ()
    lstm: Mapping[str, Array] = field(default_factory=dict)
    head: Layer = field(kw_only=True)
    steps: Sequence[tuple[Any, str]] = ()  # each convolution's stride, and "same" or "valid"
    conv_activation: str = "relu"
    activation: str = "relu"
    post_activation: str = "relu"

    def with_first_dense(self, change: Callable[[Layer], Layer]) -> "Stack":
        if self.hidden:
            return replace(self, hidden=[change(self.hidden[0]), *self.hidden[1:]])
        if self.post:
            return replace(self, post=[change(self.post[0]), *self.post[1:]])
        if self.lstm:
            changed = change(Layer(self.lstm["weight_ih_l0"], self.lstm["bias_ih_l0"]))
            return replace(self, lstm={**self.lstm, "weight_ih_l0": changed.weight, "bias_ih_l0": changed.bias})
        return replace(self, head=change(self.head))

    def options(self) -> Config:
        """For `model`."""
        options: Config = {
            "fcnet_hiddens": _widths(self.hidden),
            "fcnet_activation": self.activation,
            "fcnet_use_layernorm": False,
            "post_fcnet_hiddens": _widths(self.post),
            "use_lstm": bool(self.lstm),
            "embed_grids": False,
        }
        if self.post:
            options["post_fcnet_activation"] = self.post_activation
        if self.lstm:
            options |= {"lstm_cell_size": self.lstm["weight_hh_l0"].shape[1], "memory_cell": "lstm"}
        if self.convolutions:
            filters = [
                [len(layer.weight), list(layer.weight.shape[2:]), stride, padding]
                for layer, (stride, padding) in zip(self.convolutions, self.steps, strict=True)
            ]
            options |= {"conv_filters": filters, "conv_activation": self.conv_activation, "images_first": True}
        return options

    def body_weights(self, owner: str) -> dict[str, Array]:
        weights = {f"{owner}.lstm.{name}": weight for name, weight in self.lstm.items()}
        for part, layers in (("image0.conv", self.convolutions), ("hidden", self.hidden), ("post", self.post)):
            weights |= _numbered(f"{owner}.{part}", layers)
        return weights

    def weights(self, owner: str) -> dict[str, Array]:
        return self.body_weights(owner) | _named(f"{owner}.head", self.head)


def _widths(layers: Sequence[Layer]) -> list[int]:
    return [len(layer.weight) for layer in layers]


def _named(name: str, layer: Layer) -> dict[str, Array]:
    return {f"{name}.weight": layer.weight, f"{name}.bias": layer.bias}


def _numbered(name: str, layers: Sequence[Layer]) -> dict[str, Array]:
    weights: dict[str, Array] = {}
    for number, layer in enumerate(layers):
        weights |= _named(f"{name}{number}", layer)
    return weights


def policy_with_value(policy: Stack, value: Stack, is_shared: bool, log_std: Array | None) -> Network:
    """With `is_shared`, the two have the same layers up to `post`. Where they part earlier, each gets a copy."""
    is_shared = is_shared and not (policy.post or value.post)
    weights = {} if log_std is None else {"policy.log_std": log_std}
    has_critic = is_shared or (not policy.lstm and policy.options() == value.options())
    if is_shared or policy.lstm:  # covey has one memory for both
        weights |= policy.body_weights("shared") | _named("policy.head", policy.head)
        weights |= _named("value.head", value.head) if has_critic else {}
    else:
        weights |= policy.weights("policy") | (value.weights("value") if has_critic else {})
    model = policy.options() | {"vf_share_layers": is_shared, "free_log_std": log_std is not None}
    return Network({"model": model}, weights, has_critic)


def q_network(
    advantage: Stack, stream: Sequence[Layer] = (), value_stream: Sequence[Layer] = (), atoms: Config | None = None
) -> Network:
    """The ReLU layers of `stream` come before the head. A `value_stream`, with its own head, makes it dueling."""
    weights = advantage.body_weights("policy") | _numbered("advantage.hidden", stream)
    weights |= _named("advantage.head", advantage.head)
    if value_stream:
        weights |= _numbered("value.hidden", value_stream[:-1]) | _named("value.head", value_stream[-1])
    options = {"model": advantage.options(), "hiddens": _widths(stream), "dueling": bool(value_stream)}
    options |= {"normalize_values": False, "noisy": False, "num_atoms": 1}
    if atoms:
        options |= atoms | {"advantage_learning": 0.0}
    return Network(options, weights)


def _actor_and_critics(actor: Stack, critics: Sequence[Stack]) -> dict[str, Array]:
    weights = actor.weights("policy")
    for number, critic in enumerate(critics):
        weights |= critic.weights(f"q{number}")
    return weights


def soft_actor(actor: Stack, critics: Sequence[Stack], log_alpha: float) -> Network:
    """SAC's. Without `critics`, it gets two new ones with the actor's shape. Of more than two, it keeps the first."""
    critics = critics[:2]
    options = {"model": actor.options(), "q_model_config": (critics[0] if critics else actor).options()}
    switches = {"twin_q": len(critics) != 1, "critic_batch_norm": False, "normalize_values": False}
    weights = _actor_and_critics(actor, critics) | {"log_alpha": np.array([log_alpha], np.float32)}
    return Network(options | switches, weights, bool(critics))


def deterministic_actor(actor: Stack, critics: Sequence[Stack]) -> Network:
    """TD3's and DDPG's, with `critics` as for `soft_actor`."""
    critics = critics[:2]
    model = {
        name: value for name, value in actor.options().items() if name not in ("fcnet_hiddens", "fcnet_activation")
    }
    options: Config = {"model": model, "twin_q": len(critics) != 1, "normalize_values": False}
    for role, stack in (("actor", actor), ("critic", critics[0] if critics else actor)):
        options |= {f"{role}_hiddens": _widths(stack.hidden), f"{role}_hidden_activation": stack.activation}
    return Network(options, _actor_and_critics(actor, critics), bool(critics))
