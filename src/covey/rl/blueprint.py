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

    @classmethod
    def of(cls, settings: PPOSettings, observation_space: SpaceData, action_space: SpaceData) -> "Blueprint":
        model = settings.model
        return cls(
            observation_space,
            action_space,
            Architecture(model.fcnet_hiddens, model.fcnet_activation, model.vf_share_layers, model.free_log_std),
            model.log_std_clip_param,
            settings.observation_filter == "MeanStdFilter",
            settings.observation_clip or math.inf,
            settings.action_mask_key,
            settings.normalize_actions,
            settings.clip_actions,
        )

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Blueprint":
        architecture = data["architecture"] | {"hidden": tuple(data["architecture"]["hidden"])}
        return dataclasses.replace(cls(**data), architecture=Architecture(**architecture))

    def to_data(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def require_same_policy(self, other: "Blueprint") -> None:
        """Refuse to go on from a checkpoint, described by this, under settings in which its weights mean nothing."""
        for name, ours, theirs in (
            ("model", self.architecture, other.architecture),
            ("observation_filter", self.filters_observations, other.filters_observations),
            ("normalize_actions", self.normalize_actions, other.normalize_actions),
            ("observation size", self.network.inputs, other.network.inputs),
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
    def network(self) -> Network:
        return Network(self.architecture, self.new_encoder().size, self.actions)

    def new_encoder(self) -> ObservationEncoder:
        return ObservationEncoder(self.observation_space, self.action_mask_key, self.actions.choices)

    def new_decoder(self) -> Decode:
        return action_decoder(self.action_space, self.normalize_actions, self.clip_actions)
