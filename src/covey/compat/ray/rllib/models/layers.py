"""The layers and initialisers that models for RLlib are made of. Weights have RLlib's names."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from covey.common.errors import ConfigError
from covey.common.wording import listed
from covey.rl.policy.body import Convolution, default_filters

Initializer = Callable[[Tensor], Any]


def get_activation_fn(name: Any = None, framework: str = "torch") -> Any:
    """A class of torch's, or None for no activation."""
    if callable(name) or name in (None, "linear"):
        return name if callable(name) else None
    known = {own.lower(): getattr(nn, own) for own in nn.modules.activation.__all__} | {"swish": nn.SiLU}
    if (found := known.get(str(name).lower().replace("_", ""))) is None:
        raise ConfigError(
            f"There is no activation {name!r}. There are {listed(('relu', 'tanh', 'elu', 'swish', *known))}."
        )
    return found


def normc_initializer(std: float = 1.0) -> Initializer:
    """Gives each unit's weights this norm."""

    @torch.no_grad()
    def initialize(weight: Tensor) -> None:
        weight.normal_()
        weight.mul_(std / weight.norm(dim=1, keepdim=True))

    return initialize


def _activated(activation: Any) -> list[nn.Module]:
    return [found()] if (found := get_activation_fn(activation)) else []


class SlimFC(nn.Module):
    def __init__(
        self,
        in_size: int,
        out_size: int,
        initializer: Initializer | None = None,
        activation_fn: Any = None,
        use_bias: bool = True,
        bias_init: float = 0.0,
    ) -> None:
        super().__init__()
        linear = nn.Linear(int(in_size), int(out_size), bias=use_bias)
        (initializer or nn.init.xavier_uniform_)(linear.weight)
        if use_bias:
            nn.init.constant_(linear.bias, bias_init)
        self._model = nn.Sequential(linear, *_activated(activation_fn))

    def forward(self, x: Tensor) -> Any:
        return self._model(x)


class SlimConv2d(nn.Module):
    """`padding` is (left, right, top, bottom)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Any,
        stride: Any,
        padding: Any,
        initializer: Any = "default",
        activation_fn: Any = "default",
        bias_init: float = 0,
    ) -> None:
        super().__init__()
        convolution: Any = nn.Conv2d(in_channels, out_channels, kernel, stride)
        if initializer:
            (nn.init.xavier_uniform_ if initializer == "default" else initializer)(convolution.weight)
        nn.init.constant_(convolution.bias, bias_init)
        activation = _activated("relu" if activation_fn == "default" else activation_fn)
        self._model = nn.Sequential(*[nn.ZeroPad2d(padding)] if padding else [], convolution, *activation)

    def forward(self, x: Tensor) -> Any:
        return self._model(x)


class AppendBiasLayer(nn.Module):
    """Appends log-stds that do not depend on the observation."""

    def __init__(self, num_bias_vars: int) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.zeros(num_bias_vars))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.log_std.expand(x.shape[0], -1)], dim=1)


class Reshape(nn.Module):
    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor) -> Tensor:
        return x.view(*self.shape)


def _convolution(filter_size: Any, stride_size: Any, is_padded: bool) -> Convolution:
    kernel, stride = ((size, size) if isinstance(size, int) else tuple(size) for size in (filter_size, stride_size))
    return Convolution(0, kernel, stride, is_padded)


def same_padding(in_size: Sequence[int], filter_size: Any, stride_size: Any) -> tuple[tuple[int, ...], tuple[int, int]]:
    """The padding (left, right, top, bottom), and the size after it."""
    layer, size = _convolution(filter_size, stride_size, True), (in_size[0], in_size[1])
    vertical, horizontal = layer.padding(size)
    return (*horizontal, *vertical), layer.output(size)


def valid_padding(in_size: Sequence[int], filter_size: Any, stride_size: Any) -> tuple[int, int]:
    return _convolution(filter_size, stride_size, False).output((in_size[0], in_size[1]))


def get_filter_config(shape: Sequence[int]) -> list[list[Any]]:
    return [[layer.channels, list(layer.kernel), list(layer.stride)] for layer in default_filters((shape[0], shape[1]))]


def add_time_dimension(
    padded_inputs: Tensor,
    *,
    seq_lens: Any = None,
    max_seq_len: int | None = None,
    framework: str = "torch",
    time_major: bool = False,
) -> Tensor:
    """From (sequences x steps, ...) to (sequences, steps, ...)."""
    sequences = padded_inputs.unflatten(0, (-1, int(max_seq_len)) if max_seq_len else (seq_lens.shape[0], -1))
    return sequences.transpose(0, 1) if time_major else sequences  # type: ignore[no-any-return]
