"""All that is needed, besides weights and filter statistics, to turn observations into actions."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any

from covey.common.errors import ConfigError
from covey.envs.actions import ActionShape, Decode, action_decoder, action_shape
from covey.envs.observations import ObservationEncoder
from covey.envs.spaces import SpaceData
from covey.rl.design import Design
from covey.rl.memory import RowLayout
from covey.rl.network import Architecture, Network
from covey.rl.settings import PPOSettings


@dataclass(frozen=True)
class Blueprint:
    observation_space: SpaceData
    action_space: SpaceData
    architecture: Architecture
    log_std_clip: float
    filters_observations: bool
    observation_clip: float
    action_mask_key: str | None
    normalize_actions: bool
    clip_actions: bool
    design: Design | None = None  # None for an MLP, which acts without torch

    @classmethod
    def of(cls, settings: PPOSettings, observation_space: SpaceData, action_space: SpaceData) -> "Blueprint":
        model, design = settings.model, Design.of(settings, observation_space)
        is_shared = model.vf_share_layers or model.use_lstm
        return cls(
            observation_space,
            action_space,
            Architecture(model.fcnet_hiddens, model.fcnet_activation, is_shared, model.free_log_std),
            model.log_std_clip_param,
            settings.observation_filter == "MeanStdFilter",
            settings.observation_clip or math.inf,
            settings.action_mask_key,
            settings.normalize_actions,
            settings.clip_actions,
            design,
        )

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Blueprint":
        architecture = data["architecture"] | {"hidden": tuple(data["architecture"]["hidden"])}
        design = data.get("design") and Design.from_data(data["design"])
        return dataclasses.replace(cls(**data), architecture=Architecture(**architecture), design=design)

    def to_data(self) -> dict[str, Any]:
        data = dataclasses.asdict(dataclasses.replace(self, design=None))
        return data | {"design": self.design and self.design.to_data()}

    def require_same_policy(self, other: "Blueprint") -> None:
        """Refuse to go on from a checkpoint, described by this, under settings in which its weights mean nothing."""
        for name, ours, theirs in (
            ("model", self.architecture, other.architecture),
            ("network", self.design or "an MLP", other.design or "an MLP"),
            ("observation_filter", self.filters_observations, other.filters_observations),
            ("normalize_actions", self.normalize_actions, other.normalize_actions),
            ("observation size", self.vector_size, other.vector_size),
            ("action space", self.actions, other.actions),
        ):
            if ours != theirs:
                raise ConfigError(
                    f"The checkpoint's {name} is {ours}, but here it is {theirs}. Use the settings and the env "
                    "that it was trained with, or Algorithm.from_checkpoint, which takes them from the checkpoint."
                )

    @functools.cached_property
    def actions(self) -> ActionShape:
        return action_shape(self.action_space)

    @functools.cached_property
    def vector_size(self) -> int:
        """How many numbers an observation has besides its images."""
        return self.new_encoder().size

    @functools.cached_property
    def network(self) -> Network:
        assert self.design is None
        return Network(self.architecture, self.vector_size, self.actions)

    @property
    def input_width(self) -> int:
        return self.layout.width if self.design else self.vector_size

    @functools.cached_property
    def layout(self) -> RowLayout:
        assert self.design is not None
        sizes = [self.design.lstm_cells] * 2 * bool(self.design.lstm_cells)
        if hasattr(self.design.custom, "state_sizes"):
            from covey.rl.with_torch.custom import state_sizes

            sizes = state_sizes(self)
        return RowLayout.of(self.design, self.new_encoder().width, self.actions, sizes)

    def new_encoder(self) -> ObservationEncoder:
        images = self.design.images if self.design else ()
        return ObservationEncoder(self.observation_space, self.action_mask_key, self.actions.choices, images)

    def new_decoder(self) -> Decode:
        return action_decoder(self.action_space, self.normalize_actions, self.clip_actions)
