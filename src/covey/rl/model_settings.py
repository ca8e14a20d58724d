"""The settings of a network."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from covey.common import limits
from covey.envs.fields import ChosenFields, chosen_fields
from covey.envs.lists import ListOptions
from covey.envs.spaces import SpaceData
from covey.rl.policy.custom_model import is_adapter
from covey.rl.setting_types import (
    Activation,
    ConvFilter,
    Count,
    Limited,
    MemoryCell,
    Positive,
    Whole,
    layer_counts,
)


def weight_count(*widths: int) -> int:
    """The number of weights in dense layers of these widths, the input's first."""
    return sum(inputs * units for inputs, units in itertools.pairwise(widths))


@dataclass(frozen=True)
class ModelSettings:
    """What the option `model` holds: the layers of a built-in network, or a network of the user's."""

    fcnet_hiddens: tuple[Count, ...] = (256, 256)
    fcnet_activation: Activation = "tanh"
    fcnet_use_layernorm: bool = False
    network: Any = None  # a recipe for an nn.Module, in the place of those layers
    images_first: bool = False  # whether convolved images go through those layers too
    vf_share_layers: bool = False
    free_log_std: bool = False
    log_std_clip_param: Positive = 20.0
    initializer: Literal["normc", "orthogonal"] = "normc"
    conv_filters: tuple[ConvFilter, ...] | None = None
    conv_activation: Activation = "relu"
    post_fcnet_hiddens: tuple[Count, ...] = ()
    post_fcnet_activation: Activation | Literal["auto"] = "auto"
    framestack: Count | bool = True
    keep_fields: tuple[str | int, ...] | None = None
    drop_fields: tuple[str | int, ...] = ()
    embed_grids: bool = False  # whether small grids of whole numbers are embedded and convolved, or flattened
    use_sets: bool = False  # with the options of nn.Sets, which follow
    set_picks: tuple[str | None, ...] = ()
    set_options_before: Whole = 0
    set_options_after: Whole = 0
    set_longest: Count | dict[str, Count] | None = None
    set_masks: dict[str, str | None] = field(default_factory=dict)
    set_width: Count = 32
    set_attention: Whole = 0
    set_heads: Count = 2
    use_lstm: bool = False
    lstm_cell_size: Count = 256
    memory_cell: MemoryCell = "lstm"  # of the layer that use_lstm adds
    memory_window: Count = 50  # for the cell "attention": how many earlier steps each of its layers sees
    memory_layers: Count = 1
    memory_heads: Count = 1
    max_seq_len: Count = 20
    lstm_use_prev_action: bool = False
    lstm_use_prev_reward: bool = False
    custom_model: Any = None
    custom_model_config: dict[str, Any] = field(default_factory=dict)

    @property
    def frames(self) -> int:
        return max(1, int(self.framestack))

    def fields_of(self, space: SpaceData, mask_key: str | None) -> ChosenFields:
        return chosen_fields(space, self.keep_fields, self.drop_fields, mask_key)

    @property
    def list_options(self) -> ListOptions:
        fixed = self.set_options_before, self.set_options_after
        return ListOptions(self.set_longest, self.set_masks, self.set_picks, *fixed)

    @property
    def has_unknown_work(self) -> bool:
        """Whether `widths` leaves out much of the network's arithmetic."""
        return bool(self.custom_model or self.network or self.use_lstm or self.use_sets or self.conv_filters)

    def widths(self, vector_size: int) -> list[int]:
        """The widths of the input, and of the dense layers that it goes through."""
        if self.custom_model:
            return [0]
        hidden = self.fcnet_hiddens if vector_size and not self.network else ()
        return [self.frames * vector_size, *hidden, *self.post_fcnet_hiddens]

    def counts(self) -> Iterator[Limited]:
        yield Limited("max_seq_len", self.max_seq_len, limits.STEPS)
        yield Limited("lstm_cell_size", self.lstm_cell_size, limits.UNITS)
        yield Limited("memory_window", self.memory_window, limits.STEPS)
        yield Limited("memory_layers", self.memory_layers, limits.LAYERS)
        yield Limited("memory_heads", self.memory_heads, limits.UNITS)
        yield Limited("set_width", self.set_width, limits.UNITS)
        yield Limited("set_attention", self.set_attention, limits.LAYERS)
        yield Limited("framestack", self.frames, limits.FRAMES)
        yield from layer_counts("fcnet_hiddens", self.fcnet_hiddens)
        yield from layer_counts("post_fcnet_hiddens", self.post_fcnet_hiddens)
        yield from layer_counts("conv_filters", [layer[0] for layer in self.conv_filters or ()])

    def notices(self, defaults: "ModelSettings") -> Iterator[str]:
        dense = "fcnet_hiddens", "fcnet_activation", "fcnet_use_layernorm"
        built_in = *dense, "network", "images_first", "vf_share_layers", "initializer", "conv_filters"
        of_lstm = "lstm_cell_size", "lstm_use_prev_action", "lstm_use_prev_reward"
        of_attention = "memory_window", "memory_layers", "memory_heads"
        of_sets = tuple(name for name in vars(self) if name.startswith("set_"))
        for names, is_idle, why in (
            (of_sets, not self.use_sets, "use_sets is off"),
            (("set_heads",), self.use_sets and not self.set_attention, "there is no attention"),
            (("lstm_use_prev_action",), self.use_sets and any(self.set_picks), "the action picks a row"),
            (("embed_grids",), self.conv_filters == (), "conv_filters is empty"),
            (of_lstm, not (self.use_lstm or is_adapter(self.custom_model)), "use_lstm is off"),
            (("memory_cell",), not self.use_lstm, "use_lstm is off"),
            (of_attention, not self.use_lstm or self.memory_cell != "attention", "the memory is not attention"),
            (dense, self.network, "network takes the place of the dense layers"),
            (("max_seq_len",), not (self.use_lstm or self.custom_model), "use_lstm is off"),
            (("post_fcnet_activation",), not self.post_fcnet_hiddens, "there are no post_fcnet_hiddens"),
            (("custom_model_config",), not self.custom_model, "there is no custom_model"),
            (
                (*built_in, "embed_grids", "conv_activation", "post_fcnet_hiddens"),
                self.custom_model,
                "custom_model replaces the built-in network",
            ),
        ):
            if not is_idle:
                continue
            for name in names:
                is_usual = name == "post_fcnet_activation" and self.post_fcnet_activation in ("relu", "linear")
                if getattr(self, name) != getattr(defaults, name) and not is_usual:
                    yield f"{name} has no effect, since {why}."
