"""The layers of the built-in networks."""

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from covey.envs.images import Image
from covey.rl.policy.body import Body, Convolution
from covey.rl.policy.description import PolicyDescription
from covey.rl.with_torch.inputs import Inputs

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"tanh": torch.tanh, "relu": torch.relu, "linear": lambda x: x}


class _Convolutions(nn.Module):
    def __init__(self, image: Image, layers: Sequence[Convolution], body: Body) -> None:
        super().__init__()
        self._image, self._activation = image, ACTIVATIONS[body.conv_activation]
        self._uneven: list[tuple[int, ...] | None] = []
        channels, size = image.channels * body.frames, image.size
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


class Tower(nn.Module):
    """Images go through convolutions, and the rest through `hidden`. Then both go through `post`, and the LSTM.

    With `images_first`, convolved images go through `hidden` too. `actions` is how many further inputs a critic has.
    """

    head: nn.Linear
    log_std: nn.Parameter

    def __init__(self, description: PolicyDescription, body: Body, actions: int = 0) -> None:
        super().__init__()
        self._activations = ACTIVATIONS[body.activation], ACTIVATIONS[body.post_activation]
        self._images_first, inputs = body.images_first, description.vector_size * body.frames + actions
        if body.images_first:
            inputs += self._add_images(body)
        sizes = [inputs, *body.hidden] if inputs else [0]
        self._hidden = self._add_layers("hidden", sizes)
        sizes = [sizes[-1] + (0 if body.images_first else self._add_images(body)), *body.post_hidden]
        self._post = self._add_layers("post", sizes)
        self.features: int = body.lstm_cells or sizes[-1]
        if body.lstm_cells:
            previous = description.layout.reward.stop - description.layout.action.start
            self.lstm = nn.LSTM(sizes[-1] + previous, body.lstm_cells, batch_first=True)

    def _add_images(self, body: Body) -> int:
        """Returns how many features they give."""
        self._images = [_Convolutions(*pair, body) for pair in zip(body.images, body.convolutions, strict=True)]
        for index, convolutions in enumerate(self._images):
            self.add_module(f"image{index}", convolutions)
        return sum(convolutions.features for convolutions in self._images)

    def _add_layers(self, name: str, sizes: Sequence[int]) -> list[nn.Linear]:
        layers = [nn.Linear(inputs, units) for inputs, units in itertools.pairwise(sizes)]
        for depth, layer in enumerate(layers):
            self.add_module(f"{name}{depth}", layer)
        return layers

    def _with_images(self, x: Tensor, inputs: Inputs) -> Tensor:
        parts = [convolutions(pixels) for convolutions, pixels in zip(self._images, inputs.images, strict=True)]
        return torch.cat([x, *parts], dim=1) if x.shape[1] or len(parts) > 1 else parts[0]

    def forward(self, inputs: Inputs, actions: Tensor | None = None) -> tuple[Tensor, list[Tensor]]:
        x = inputs.vector.flatten(1)
        if actions is not None and actions.shape[1]:
            x = torch.cat([x, actions], dim=1)
        if self._images and self._images_first:
            x = self._with_images(x, inputs)
        for layer in self._hidden:
            x = self._activations[0](layer(x))
        if self._images and not self._images_first:
            x = self._with_images(x, inputs)
        for layer in self._post:
            x = self._activations[1](layer(x))
        if not inputs.state:
            return x, []
        sequences = torch.cat([x, inputs.previous], dim=1).unflatten(0, (-1, inputs.steps))
        x, state = self.lstm(sequences, tuple(part[None].contiguous() for part in inputs.state))
        return x.flatten(0, 1), [part[0] for part in state]


class NoisyLinear(nn.Linear):
    """With factorised Gaussian noise on its weights (Fortunato et al. 2018), once `draw` has been called."""

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__(inputs, units)
        self.weight_sigma, self.bias_sigma = nn.Parameter(torch.zeros(units, inputs)), nn.Parameter(torch.zeros(units))
        self._noise: Sequence[Tensor] = ()

    def draw(self, generator: torch.Generator | None) -> None:
        """None switches the noise off."""
        self._noise = ()
        if generator:
            normal = torch.randn(self.in_features + self.out_features, generator=generator).to(self.weight.device)
            self._noise = (normal.sign() * normal.abs().sqrt()).split([self.in_features, self.out_features])

    def forward(self, x: Tensor) -> Tensor:
        if not self._noise:
            return super().forward(x)
        of_inputs, of_units = self._noise
        return super().forward(x) + functional.linear(x * of_inputs, self.weight_sigma, self.bias_sigma) * of_units
