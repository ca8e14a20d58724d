"""The built-in networks. An MLP's weights have the same names and shapes as under the native learner."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from covey.envs.images import Image
from covey.rl.blueprint import Blueprint
from covey.rl.design import Convolution, Design
from covey.rl.with_torch.inputs import Inputs, Outputs

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"tanh": torch.tanh, "relu": torch.relu, "linear": lambda x: x}


class _Convolutions(nn.Module):
    def __init__(self, image: Image, layers: Sequence[Convolution], design: Design) -> None:
        super().__init__()
        self._image, self._activation = image, _ACTIVATIONS[design.conv_activation]
        self._uneven: list[tuple[int, ...] | None] = []
        channels, size = image.channels * design.frames, image.size
        for depth, layer in enumerate(layers):
            (top, bottom), (left, right) = layer.padding(size)
            is_even = (top, left) == (bottom, right)
            self._uneven.append(None if is_even else (left, right, top, bottom))
            padding = (top, left) if is_even else 0
            self.add_module(f"conv{depth}", nn.Conv2d(channels, layer.channels, layer.kernel, layer.stride, padding))
            channels, size = layer.channels, layer.output(size)
        self.features = channels * math.prod(size)

    def forward(self, pixels: Tensor) -> Tensor:
        image = self._image
        x = (pixels.movedim(-1, -3) if image.has_channels_last else pixels).flatten(1, -3)
        if not torch.onnx.is_in_onnx_export():
            x = x.contiguous(memory_format=torch.channels_last)  # in which convolutions are fastest
        x = x.float().div_(image.highest) if image.is_bytes else x
        for conv, uneven in zip(self.children(), self._uneven, strict=True):
            x = self._activation(conv(functional.pad(x, uneven) if uneven else x))
        return x.flatten(1)


class _Tower(nn.Module):
    """Images go through convolutions, and the rest through `hidden`. Then both go through `post`, and the LSTM."""

    head: nn.Linear
    log_std: nn.Parameter

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        architecture, design = blueprint.architecture, blueprint.design or Design()
        self._activations = _ACTIVATIONS[architecture.activation], _ACTIVATIONS[design.post_activation]
        sizes = [blueprint.vector_size * design.frames, *architecture.hidden] if blueprint.vector_size else [0]
        self._hidden = self._add_layers("hidden", sizes)
        self._images = [_Convolutions(*pair, design) for pair in zip(design.images, design.convolutions, strict=True)]
        for index, convolutions in enumerate(self._images):
            self.add_module(f"image{index}", convolutions)
        sizes = [sizes[-1] + sum(convolutions.features for convolutions in self._images), *design.post_hidden]
        self._post = self._add_layers("post", sizes)
        self.features: int = design.lstm_cells or sizes[-1]
        if design.lstm_cells:
            previous = blueprint.layout.reward.stop - blueprint.layout.action.start
            self.lstm = nn.LSTM(sizes[-1] + previous, design.lstm_cells, batch_first=True)

    def _add_layers(self, name: str, sizes: Sequence[int]) -> list[nn.Linear]:
        layers = [nn.Linear(inputs, units) for inputs, units in itertools.pairwise(sizes)]
        for depth, layer in enumerate(layers):
            self.add_module(f"{name}{depth}", layer)
        return layers

    def forward(self, inputs: Inputs) -> tuple[Tensor, list[Tensor]]:
        x = inputs.vector.flatten(1)
        for layer in self._hidden:
            x = self._activations[0](layer(x))
        if self._images:
            parts = [convolutions(pixels) for convolutions, pixels in zip(self._images, inputs.images, strict=True)]
            x = torch.cat([x, *parts], dim=1) if x.shape[1] or len(parts) > 1 else parts[0]
        for layer in self._post:
            x = self._activations[1](layer(x))
        if not inputs.state:
            return x, []
        sequences = torch.cat([x, inputs.previous], dim=1).unflatten(0, (-1, inputs.steps))
        x, state = self.lstm(sequences, tuple(part[None].contiguous() for part in inputs.state))
        return x.flatten(0, 1), [part[0] for part in state]


class BuiltInModel(nn.Module):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        architecture, actions = blueprint.architecture, blueprint.actions
        self._is_shared, self._free_units = architecture.shared, actions.continuous * architecture.free_log_std
        self.policy: Any = nn.Module() if self._is_shared else _Tower(blueprint)
        self.value: Any = nn.Module() if self._is_shared else _Tower(blueprint)
        if self._is_shared:
            self.shared: Any = _Tower(blueprint)
        features: Any = (self.shared if self._is_shared else self.policy).features
        self.policy.head = nn.Linear(features, actions.outputs - self._free_units)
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

    @torch.no_grad()
    def initialise(self, scheme: str) -> None:
        """As the native learner does. Under "normc", convolutions get RLlib's Xavier. An LSTM keeps torch's own."""
        for name, layer in self.named_modules():
            if not isinstance(layer, nn.Linear | nn.Conv2d):
                continue
            assert layer.bias is not None
            layer.bias.zero_()
            if scheme == "orthogonal":
                nn.init.orthogonal_(layer.weight, {"policy.head": 0.01, "value.head": 1.0}.get(name, 2**0.5))
            elif isinstance(layer, nn.Conv2d):
                nn.init.xavier_uniform_(layer.weight)
            else:
                layer.weight.normal_().div_(layer.weight.norm(dim=1, keepdim=True))
                layer.weight.mul_(0.01 if name.endswith("head") else 1.0)
