"""The part of a network before its head: dense layers, convolutions, memory, or a module of the user's."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.common.recipes import recipe_of
from covey.envs.fields import is_within
from covey.envs.images import Image, category_grids, images_in
from covey.envs.lists import named_lists
from covey.envs.spaces import SpaceData, leaves
from covey.rl.model_settings import ModelSettings
from covey.rl.policy import custom_model
from covey.rl.policy.hooks import check_hooks
from covey.rl.setting_types import ConvFilter
from covey.rl.settings import Settings

Size = tuple[int, int]
CELL_NAMES = {"lstm": "an LSTM", "gru": "a GRU", "mingru": "a MinGRU", "attention": "attention"}
SMALL_ENOUGH = 12  # the default filters halve an image until its longer side is this at most
SMALL_GRID = 6  # likewise for a grid of categories


class Convolution(NamedTuple):
    channels: int
    kernel: Size
    stride: Size
    is_padded: bool  # as TensorFlow's "same", which RLlib follows

    def output(self, size: Size) -> Size:
        height, width = (
            -(-side // stride) if self.is_padded else (side - kernel) // stride + 1
            for side, kernel, stride in zip(size, self.kernel, self.stride, strict=True)
        )
        return height, width

    def padding(self, size: Size) -> list[Size]:
        """Before and after, for each axis."""
        totals = [
            max(0, (output - 1) * stride + kernel - side)
            for output, stride, kernel, side in zip(self.output(size), self.stride, self.kernel, size, strict=True)
        ]
        return [(total // 2, total - total // 2) for total in totals]


class SetShape(NamedTuple):
    """The layers for an observation's lists."""

    width: int
    attention: int
    heads: int


class AttentionShape(NamedTuple):
    """Of a memory that attends to its last `window` steps."""

    window: int
    layers: int
    heads: int


@dataclass(frozen=True)
class Body:
    hidden: tuple[int, ...]
    activation: str
    images: tuple[Image, ...] = ()
    convolutions: tuple[tuple[Convolution, ...], ...] = ()  # for each image
    conv_activation: str = "relu"
    post_hidden: tuple[int, ...] = ()
    post_activation: str = "relu"
    frames: int = 1
    memory_size: int = 0  # the cells of a recurrent layer
    sees_action: bool = False
    sees_reward: bool = False
    images_first: bool = False  # whether convolved images go through `hidden`, or join the rest after it
    layer_norm: bool = False  # after each of `hidden`
    batch_norm: bool = False  # in their place
    memory_cell: str = "lstm"
    attention: AttentionShape | None = None
    sets: SetShape | None = None
    has_network: bool = False  # an nn.Module of the user's, in the place of `hidden`
    is_custom: bool = False
    # Whether another class suits a checkpoint is for the names and shapes of its weights to say.
    custom: Any = field(default=None, compare=False)
    custom_config: dict[str, Any] = field(default_factory=dict, compare=False)
    network: Any = field(default=None, compare=False)  # its recipe

    @classmethod
    def of(cls, settings: Settings, model: ModelSettings, space: SpaceData, images_first: bool = False) -> "Body":
        """`space` is the env's, with any fields that the network is not to see."""
        space = settings.model.fields_of(space, settings.action_mask_key).space
        _require_same_view(settings.model, model)
        images = _images(model, space, settings.action_mask_key) if settings.convolves_images else ()
        dense = model.fcnet_hiddens, model.fcnet_activation
        if model.custom_model:
            custom = custom_model.find(model.custom_model, model.custom_model_config)
            check_hooks(custom, model.custom_model_config)
            return cls(
                *dense,
                images,
                frames=model.frames,
                sees_action=model.lstm_use_prev_action and custom_model.is_adapter(custom),
                sees_reward=model.lstm_use_prev_reward and custom_model.is_adapter(custom),
                is_custom=True,
                custom=custom,
                custom_config=model.custom_model_config,
            )
        if model.network:
            dense = (), "linear"
        layers: dict[str, Any] = {
            "layer_norm": model.fcnet_use_layernorm and not model.network,
            "sets": _set_shape(model),
            "has_network": bool(model.network),
            "network": model.network and recipe_of(model.network, "network"),
        }
        images_first = images_first or (bool(images) and bool(model.images_first or model.network))
        _point_out_idle(model, bool(images), images_first or len(images) < len(list(leaves(space))))
        if not (images or model.use_lstm or model.conv_filters or model.post_fcnet_hiddens or model.frames > 1):
            return cls(*dense, **layers)
        if model.conv_filters and not images:
            raise ConfigError(
                "conv_filters is set, but the env shows no image, which is a Box of 2 to 4 dimensions. Leave it out."
            )
        return cls(
            *dense,
            images,
            tuple(_filters(model, image) for image in images),
            model.conv_activation,
            model.post_fcnet_hiddens,
            _post_activation(model, space),
            model.frames,
            model.lstm_cell_size if model.use_lstm else 0,
            model.use_lstm and model.lstm_use_prev_action and not (model.use_sets and any(model.set_picks)),
            model.use_lstm and model.lstm_use_prev_reward,
            images_first,
            memory_cell=model.memory_cell if model.use_lstm else cls.memory_cell,
            attention=_attention_shape(model),
            **layers,
        )

    @property
    def state_sizes(self) -> list[int]:
        """Of each part of a built-in memory's state."""
        if not self.memory_size:
            return []
        if self.attention:
            return [(self.attention.window + 1) * self.memory_size] * self.attention.layers
        return [self.memory_size] * (2 if self.memory_cell == "lstm" else 1)

    def __str__(self) -> str:
        parts = []
        for image, layers in zip(self.images, self.convolutions, strict=False):
            filters = [[layer.channels, list(layer.kernel), list(layer.stride)] for layer in layers]
            what = "a grid of categories" if image.categories else "an image"
            parts.append(f"{self.conv_activation} convolutions {filters} on {what} of shape {image.shape}")
        if self.sets:
            parts.append("layers for sets of width {}, with attention={} and heads={}".format(*self.sets))
        others = {
            "a custom model": self.is_custom,
            f"{self.activation} layers {list(self.hidden)}": not (self.is_custom or self.has_network),
            "layer norms": self.layer_norm,
            "batch norms": self.batch_norm,
            "a network of yours": self.has_network,
            f"{self.frames} stacked frames": self.frames > 1,
            f"{self.post_activation} post_fcnet_hiddens {list(self.post_hidden)}": self.post_hidden,
            f"{CELL_NAMES[self.memory_cell]} of {self.memory_size} cells": self.memory_size,
            "with window={}, layers={} and heads={}".format(*self.attention or (0, 0, 0)): self.attention,
            "the previous action": self.sees_action,
            "the previous reward": self.sees_reward,
        }
        return ", ".join([*parts, *(text for text, is_there in others.items() if is_there)])


def _require_same_view(policys: ModelSettings, model: ModelSettings) -> None:
    """A critic reads the rows that were recorded for the policy."""
    for name in ("keep_fields", "drop_fields", "use_sets", "list_options"):
        if getattr(model, name) != getattr(policys, name):
            option = "options for lists" if name == "list_options" else name
            raise ConfigError(f"The policy and the critics need the same {option}. Set that in model, for both.")
    if model.use_sets and (model.custom_model or model.network):
        raise ConfigError(f"use_sets cannot go with {'network' if model.network else 'custom_model'}. Leave one out.")


def _attention_shape(model: ModelSettings) -> AttentionShape | None:
    if not (model.use_lstm and model.memory_cell == "attention"):
        return None
    return AttentionShape(model.memory_window, model.memory_layers, model.memory_heads)


def _set_shape(model: ModelSettings) -> SetShape | None:
    if not model.use_sets:
        return None
    if model.set_attention and model.set_width % model.set_heads:
        raise ConfigError(f"nn.Sets' width ({model.set_width}) must be a multiple of its heads ({model.set_heads}).")
    return SetShape(model.set_width, model.set_attention, model.set_heads)


def _images(model: ModelSettings, space: SpaceData, mask_key: str | None) -> tuple[Image, ...]:
    """In the order of the observation's fields."""
    found = {image.path: image for image in images_in(space, mask_key, bool(model.conv_filters))}
    if model.embed_grids and not model.custom_model:
        grids = category_grids(space, mask_key)
        found |= {grid.path: grid for grid in grids if len(grid.shape) > 2 or not model.use_sets}  # or it is a list
    lists = named_lists(space, model.set_masks, mask_key) if model.use_sets else []
    paths = [path for path, _ in leaves(space) if not any(is_within(path, own) for own in lists)]
    return tuple(found[path] for path in paths if path in found)


def _filters(model: ModelSettings, image: Image) -> tuple[Convolution, ...]:
    if model.conv_filters:
        return _given(model.conv_filters, image)
    return grid_filters(image.size) if image.categories else default_filters(image.size)


def _post_activation(model: ModelSettings, space: SpaceData) -> str:
    """RLlib makes one MLP of both lists of layers, with one activation, unless it sees a Box of several dimensions."""
    if model.post_fcnet_activation != "auto":
        return model.post_fcnet_activation
    has_grid = any(leaf["kind"] == "Box" and len(leaf["shape"]) > 1 for _, leaf in leaves(space))
    return model.fcnet_activation if model.fcnet_hiddens and model.post_fcnet_hiddens and not has_grid else "relu"


def _point_out_idle(model: ModelSettings, has_images: bool, uses_hidden: bool) -> None:
    if not has_images and model.conv_activation != ModelSettings.conv_activation:
        notify("conv_activation has no effect, since no image is convolved.")
    for name in () if uses_hidden else ("fcnet_hiddens", "fcnet_activation"):
        if getattr(model, name) != getattr(ModelSettings, name):
            notify(f"{name} has no effect, since the env shows only images. Layers after them are post_{name}.")


def default_filters(size: Size) -> tuple[Convolution, ...]:
    """RLlib's filters for sides of 84 and 42, and their like for any other size."""
    layers = [Convolution(16, (8, 8), (4, 4), True) if min(size) >= 64 else Convolution(16, (4, 4), (2, 2), True)]
    size = layers[0].output(size)
    while len(layers) < 2 or max(size) > SMALL_ENOUGH:
        layers.append(Convolution(32 if len(layers) < 2 else 64, (4, 4), (2, 2), True))
        size = layers[-1].output(size)
    return *layers, Convolution(256, size, (1, 1), False)


def grid_filters(size: Size) -> tuple[Convolution, ...]:
    """One layer that looks at each cell's neighbours, and then as few as bring the grid down to a small one."""
    layers = [Convolution(16, (3, 3), (1, 1), False)]
    size = layers[0].output(size)
    while max(size) > SMALL_GRID:
        layers.append(Convolution(32, (3, 3), (2, 2), True))
        size = layers[-1].output(size)
    return tuple(layers)


def _given(filters: tuple[ConvFilter, ...], image: Image) -> tuple[Convolution, ...]:
    """As in RLlib, all but the last are padded, unless a fourth item says otherwise."""
    layers, size = list[Convolution](), image.size
    for depth, (channels, kernel, stride, *padding) in enumerate(filters, 1):
        kernel, stride = (pair if isinstance(pair, tuple) else (pair, pair) for pair in (kernel, stride))
        layers.append(Convolution(channels, kernel, stride, padding[0] == "same" if padding else depth < len(filters)))
        if min(layers[-1].output(size)) < 1:
            raise ConfigError(
                f"Layer {depth} of conv_filters has a kernel of {kernel[0]}x{kernel[1]}, but only {size[0]}x{size[1]} "
                f"is left of the {image.size[0]}x{image.size[1]} image by then. Use smaller kernels or strides, or "
                "leave conv_filters out for filters that fit."
            )
        size = layers[-1].output(size)
    return tuple(layers)
