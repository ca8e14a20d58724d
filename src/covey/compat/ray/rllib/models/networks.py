"""RLlib's stock networks, as parts of custom models. Attributes have RLlib's names, since models use them."""

import inspect
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from covey.common.errors import ConfigError
from covey.compat.ray.rllib.models import layers
from covey.compat.ray.rllib.models.layers import SlimConv2d, SlimFC, normc_initializer
from covey.compat.ray.rllib.models.model_v2 import TorchModelV2, flat_rows
from covey.compat.ray.rllib.models.preprocessors import flat_size
from covey.compat.ray.rllib.utils.spaces import flatten_space, leaves_of
from covey.compat.ray.rllib.utils.tensors import one_hot


def dense(sizes: Sequence[int], activation: Any) -> list[nn.Module]:
    return [SlimFC(inputs, units, normc_initializer(), activation) for inputs, units in itertools.pairwise(sizes)]


def head(inputs: int, units: int) -> SlimFC:
    return SlimFC(inputs, units, normc_initializer(0.01))


class _Network(TorchModelV2, nn.Module):
    def __init__(self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: Any, name: str = "") -> None:
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self._build(model_config, None if num_outputs is None else int(num_outputs))

    def _build(self, config: Mapping[str, Any], outputs: int | None) -> None:
        raise NotImplementedError


class FullyConnectedNetwork(_Network):
    """Without `num_outputs`, its outputs are the last hidden layer's."""

    def _build(self, config: Mapping[str, Any], outputs: int | None) -> None:
        hidden = [*(config.get("fcnet_hiddens") or ()), *(config.get("post_fcnet_hiddens") or ())]
        activation = config.get("fcnet_activation" if config.get("fcnet_hiddens") else "post_fcnet_activation")
        self.vf_share_layers, self.free_log_std = config.get("vf_share_layers"), config.get("free_log_std")
        if outputs and self.free_log_std:
            outputs //= 2
            self._append_free_log_std = layers.AppendBiasLayer(outputs)
        sizes = [flat_size(self.obs_space), *hidden]
        ends_activated = outputs and config.get("no_final_linear")
        own = [*sizes[: max(1, len(hidden))], outputs or 0] if ends_activated else sizes
        self._hidden_layers = nn.Sequential(*dense(own, activation))
        self._logits = head(own[-1], outputs) if outputs and not ends_activated else None
        self.num_outputs = self.num_outputs or own[-1]
        self._value_branch_separate = None if self.vf_share_layers else nn.Sequential(*dense(sizes, activation))
        self._value_branch = head((own if self.vf_share_layers else sizes)[-1], 1)

    def forward(self, input_dict: Mapping[str, Any], state: list[Tensor], seq_lens: Any) -> Any:
        self._last_flat_in = flat_rows(input_dict["obs_flat"]).float()
        self._features = self._hidden_layers(self._last_flat_in)
        outputs = self._logits(self._features) if self._logits else self._features
        return self._append_free_log_std(outputs) if hasattr(self, "_append_free_log_std") else outputs, state

    def value_function(self) -> Any:
        separate = self._value_branch_separate
        return self._value_branch(self._features if separate is None else separate(self._last_flat_in)).squeeze(1)


class VisionNetwork(_Network):
    """Of images with their channels last, which it does not scale."""

    def _build(self, config: Mapping[str, Any], outputs: int | None) -> None:
        self._convs, size = self._convolutions(config)
        sizes = [size, *(config.get("post_fcnet_hiddens") or ())]
        ends_activated = outputs and config.get("no_final_linear")
        sizes += [outputs or 0] if ends_activated else []
        self._convs.extend(dense(sizes, config.get("post_fcnet_activation")))
        self._logits = head(sizes[-1], outputs) if outputs and not ends_activated else None
        self.num_outputs = self.num_outputs or sizes[-1]
        self._value_branch_separate = None if config.get("vf_share_layers") else self._convolutions(config)[0]
        self._value_branch = head(sizes[-1] if config.get("vf_share_layers") else size, 1)

    def _convolutions(self, config: Mapping[str, Any]) -> tuple[nn.Sequential, int]:
        """All but the last are padded."""
        *size, channels = self.obs_space.shape
        filters, stack = config.get("conv_filters") or layers.get_filter_config(size), nn.Sequential()
        for depth, (units, kernel, stride, *_) in enumerate(filters, 1):
            padding, padded = layers.same_padding(size, kernel, stride)
            size = list(padded if depth < len(filters) else layers.valid_padding(size, kernel, stride))
            own = padding if depth < len(filters) else None
            stack.append(SlimConv2d(channels, units, kernel, stride, own, activation_fn=config.get("conv_activation")))
            channels = units
        if min(size) < 1:
            raise ConfigError(
                f"conv_filters leave nothing of an image of shape {self.obs_space.shape}. Use smaller ones."
            )
        return stack.append(nn.Flatten()), channels * math.prod(size)

    def forward(self, input_dict: Mapping[str, Any], state: list[Tensor], seq_lens: Any) -> Any:
        self._images = input_dict["obs"].float().permute(0, 3, 1, 2)
        self._features = self._convs(self._images)
        return self._logits(self._features) if self._logits else self._features, state

    def value_function(self) -> Any:
        separate = self._value_branch_separate
        return self._value_branch(self._features if separate is None else separate(self._images)).squeeze(1)


class ComplexInputNetwork(_Network):
    """A network for each part of a Dict or a Tuple, and `post_fcnet_hiddens` after them all."""

    def _build(self, config: Mapping[str, Any], outputs: int | None) -> None:
        self._spaces = flatten_space(getattr(self.obs_space, "original_space", self.obs_space))
        own = {key: config.get(key) for key in ("fcnet_hiddens", "fcnet_activation", "conv_filters", "conv_activation")}
        own["vf_share_layers"] = True
        self._parts = nn.ModuleList(
            (VisionNetwork if _is_image(space) else FullyConnectedNetwork)(space, self.action_space, None, own)
            for space in self._spaces
        )
        sizes = [sum(part.num_outputs for part in self._parts), *(config.get("post_fcnet_hiddens") or ())]  # type: ignore[misc]
        self.post_fc_stack = nn.Sequential(*dense(sizes, config.get("post_fcnet_activation")))
        self.logits_layer, self.value_layer = head(sizes[-1], outputs) if outputs else None, head(sizes[-1], 1)
        self.num_outputs = self.num_outputs or sizes[-1]

    def forward(self, input_dict: Mapping[str, Any], state: list[Tensor], seq_lens: Any) -> Any:
        features = []
        for part, space, seen in zip(self._parts, self._spaces, leaves_of(input_dict["obs"]), strict=True):
            is_raw = isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and not seen.is_floating_point()
            features.append(part({"obs": one_hot(seen, space) if is_raw else seen})[0])
        self._features = self.post_fc_stack(torch.cat(features, dim=1))
        return self.logits_layer(self._features) if self.logits_layer else self._features, state

    def value_function(self) -> Any:
        return self.value_layer(self._features).squeeze(1)


class TorchActionMaskModel(_Network):
    """For a Dict of "observations" and "action_mask"."""

    def _build(self, config: Mapping[str, Any], outputs: int | None) -> None:
        observed = getattr(self.obs_space, "original_space", self.obs_space)["observations"]
        self.internal_model = FullyConnectedNetwork(observed, self.action_space, outputs, config)

    def forward(self, input_dict: Mapping[str, Any], state: list[Tensor], seq_lens: Any) -> Any:
        logits, _ = self.internal_model({"obs": input_dict["obs"]["observations"]})
        return logits.masked_fill(input_dict["obs"]["action_mask"] == 0, -1e30), state

    def value_function(self) -> Any:
        return self.internal_model.value_function()


class DQNTorchModel(TorchModelV2, nn.Module):
    """The Q layers come after its `forward`, as they do for any model."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: Any, name: str = "", **others: Any
    ) -> None:
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)


def _is_image(space: Any) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3


def build(
    model_class: Any,
    observed: Any,
    acted: Any,
    outputs: int | None,
    config: Mapping[str, Any],
    name: str,
    more: Mapping[str, Any],
) -> Any:
    """As in RLlib, `custom_model_config` also comes as keywords, to a class that takes them."""
    if model_class is None:
        has_images = any(map(_is_image, flatten_space(getattr(observed, "original_space", observed))))
        model_class = (
            VisionNetwork if _is_image(observed) else ComplexInputNetwork if has_images else FullyConnectedNetwork
        )
    own = config.get("custom_model_config") or config.get("custom_options") or {}  # Ray 0.8 had the second name
    arguments = observed, acted, outputs, {**config, "custom_model_config": own, "custom_options": own}, name
    keywords = {**more, **own}
    try:
        inspect.signature(model_class).bind(*arguments, **keywords)
    except TypeError:
        keywords = dict(more)
    try:
        return model_class(*arguments, **keywords)
    except TypeError as error:
        # A class may take any keyword and pass it on to a base that takes none.
        if not any(f"__init__() got an unexpected keyword argument {key!r}" in str(error) for key in own):
            raise
    return model_class(*arguments, **more)
