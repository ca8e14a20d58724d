"""The one description of a policy: all that is needed, besides weights and filter statistics, to act."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from covey.common.arrays import Doubles, Floats
from covey.common.errors import ConfigError
from covey.envs.actions import ActionShape, Decode, action_decoder, action_shape, discrete_options
from covey.envs.observations import ObservationEncoder
from covey.envs.spaces import SpaceData, box_bounds, leaves, space_text, without_bounds
from covey.rl.data import moments
from covey.rl.kernels.layout import MEAN
from covey.rl.policy import custom_model
from covey.rl.policy.body import Body
from covey.rl.policy.dense import Block, DenseNetwork, Layer, Tower
from covey.rl.policy.heads import Head
from covey.rl.policy.history import RowLayout
from covey.rl.settings import Settings

TEMPERATURE = "log_alpha"  # the weight that a stochastic policy with critics has besides its networks


class PolicySpaces(NamedTuple):
    observations: SpaceData
    actions: SpaceData
    state_size: int = 0  # how many numbers a centralised critic sees besides the observation
    mask_in_info: bool = False  # whether the env gives apart what `observations` holds together


@dataclass(frozen=True)
class PolicyDescription:
    observation_space: SpaceData
    action_space: SpaceData
    body: Body
    head: Head
    critics: tuple[Body, ...]  # networks that value actions
    filters_observations: bool
    observation_clip: float
    action_mask_key: str | None
    normalize_actions: bool
    clip_actions: bool
    state_size: int = 0
    mask_in_info: bool = False

    @classmethod
    def of(
        cls,
        settings: Settings,
        spaces: PolicySpaces,
        body: Body,
        head: Head,
        critics: tuple[Body, ...] = (),
    ) -> "PolicyDescription":
        return cls(
            spaces.observations,
            spaces.actions,
            body,
            head,
            critics,
            settings.observation_filter == "MeanStdFilter",
            settings.observation_clip or math.inf,
            settings.action_mask_key,
            settings.normalize_actions or head.kind != "stochastic",  # tanh spans -1 to 1
            settings.clip_actions,
            spaces.state_size,
            spaces.mask_in_info,
        )

    @property
    def spaces(self) -> PolicySpaces:
        return PolicySpaces(self.observation_space, self.action_space, self.state_size, self.mask_in_info)

    def require_same_policy(self, other: "PolicyDescription") -> None:
        """Refuse to go on from a checkpoint, described by this, under settings in which its weights mean nothing."""
        for name, ours, theirs in (
            ("model", self.body, other.body),
            ("model's head", self.head, other.head),
            ("number of critics", len(self.critics), len(other.critics)),
            *(("critic", *pair) for pair in zip(self.critics, other.critics, strict=False)),
            ("observation_filter", self.filters_observations, other.filters_observations),
            ("normalize_actions", self.normalize_actions, other.normalize_actions),
            ("observation size", self.vector_size, other.vector_size),
            ("action space", self.actions, other.actions),
            ("centralized_critic's state size", self.state_size, other.state_size),
        ):
            if ours != theirs:
                raise ConfigError(
                    f"The checkpoint's {name} is {ours}, but here it is {theirs}. Use the settings and the env "
                    "that it was trained with, or Algorithm.from_checkpoint, which takes them from the checkpoint."
                )
        if mismatch := self.space_of_another_layout(other):
            role, trained, found = mismatch
            raise ConfigError(
                f"The checkpoint's {role} is {trained}, but the env's is {found}. Use the env that it was trained with."
            )
        if not self._has_same_amounts(other):
            raise ConfigError(
                f"The checkpoint's action_space is {space_text(self.action_space)}, but the env's is "
                f"{space_text(other.action_space)}, in which its outputs would stand for other amounts. To keep the "
                "amounts, start a new run with warm_start=<the checkpoint>. To stretch them over the new bounds, "
                "build the algorithm and call set_weights(covey.load_policy(<the checkpoint>).weights)."
            )

    def space_of_another_layout(self, other: "PolicyDescription") -> tuple[str, str, str] | None:
        """The first space that differs in more than its bounds: its name, and its text here and in `other`."""
        for role, ours, theirs in (
            ("observation_space", self.observation_space, other.observation_space),
            ("action_space", self.action_space, other.action_space),
        ):
            if without_bounds(ours) != without_bounds(theirs):
                return role, space_text(ours), space_text(theirs)
        return None

    def _has_same_amounts(self, other: "PolicyDescription") -> bool:
        """Whether an output stands for the same action in both, but for clipping. Their spaces have one layout."""
        for (_, ours), (_, theirs) in zip(leaves(self.action_space), leaves(other.action_space), strict=True):
            if ours["kind"] != "Box":
                continue
            is_scaled = self.normalize_actions or discrete_options(ours) is not None
            if is_scaled and not np.allclose(box_bounds(ours), box_bounds(theirs), rtol=1e-6, atol=0):
                return False
        return True

    @functools.cached_property
    def is_mlp(self) -> bool:
        """Whether it is made of plain dense layers, and so acts without torch."""
        return (
            all(body.is_mlp for body in (self.body, *self.critics)) and self.head.atoms == 1 and not self.head.is_noisy
        )

    @property
    def has_state_value(self) -> bool:
        return self.head.kind == "stochastic" and not self.critics

    @property
    def has_temperature(self) -> bool:
        return bool(self.critics) and self.head.kind != "deterministic"

    @functools.cached_property
    def actions(self) -> ActionShape:
        return action_shape(self.action_space)

    @property
    def free_units(self) -> int:
        """How many of the outputs are log-stds that do not depend on the observation."""
        return self.actions.continuous if self.head.free_log_std else 0

    @functools.cached_property
    def vector_size(self) -> int:
        """How many numbers an observation has besides its images."""
        return self.new_encoder().size

    @property
    def sizes(self) -> tuple[int, int, int]:
        """An observation's numbers, the words of its images, and an action's numbers."""
        return self.vector_size + self.state_size, sum(image.words for image in self.body.images), self.actions.width

    @property
    def input_width(self) -> int:
        return self.layout.width

    @functools.cached_property
    def layout(self) -> RowLayout:
        body = self.body
        sizes = [body.lstm_cells] * 2 if body.lstm_cells else []
        if hasattr(body.custom, "state_sizes"):
            spaces, outputs = (
                (self.observation_space, self.action_space),
                self.head.outputs(self.actions) * self.head.atoms,
            )
            sizes = custom_model.state_sizes(body.custom, body.custom_config, *spaces, outputs - self.free_units)
        return RowLayout.of(body, self.new_encoder().width, self.actions, sizes)

    def acting_parameters(self, weights: Mapping[str, Floats]) -> Any:
        """What workers need of its weights."""
        return self.network.flat(weights)[self.network.spans["policy"]] if self.is_mlp else weights

    def new_encoder(self) -> ObservationEncoder:
        return ObservationEncoder(self.observation_space, self.action_mask_key, self.actions.choices, self.body.images)

    @functools.cached_property
    def mask(self) -> slice:
        """Its columns in a frame."""
        return self.new_encoder().mask

    def network_inputs(self, frames: Floats, filter_moments: Doubles) -> Floats:
        """From a stack of raw frames for each row, which this filters in place."""
        if self.filters_observations:
            numbers, clip = frames[:, :, : self.vector_size], self.observation_clip
            numbers[...] = ((numbers - filter_moments[MEAN]) / moments.divisor(filter_moments)).clip(-clip, clip)
        return frames.reshape(len(frames), -1)

    def new_decoder(self) -> Decode:
        return action_decoder(self.action_space, self.normalize_actions, self.clip_actions)

    @functools.cached_property
    def network(self) -> DenseNetwork:
        """Of an MLP. A value that shares the policy's layers is the last unit of its head."""
        assert self.is_mlp
        size, head, actions = self.vector_size, self.head, self.actions
        if head.kind == "q_values":
            return DenseNetwork({"policy": Tower(size, [*_hidden("policy", self.body), *self._q_layers()])})
        initializer = "xavier" if head.kind == "deterministic" else None
        blocks = [Block("policy.head", head.outputs(actions) - self.free_units, initializer=initializer)]
        if self.free_units:
            blocks.append(Block("policy.log_std", self.free_units, None))
        value = Block("value.head", 1)
        if head.shares_body:
            return DenseNetwork({"policy": Tower(size, [*_hidden("shared", self.body), Layer((*blocks, value))])})
        towers = {"policy": Tower(size, [*_hidden("policy", self.body, initializer), Layer(tuple(blocks))])}
        if self.has_state_value:
            towers["value"] = Tower(size + self.state_size, [*_hidden("value", self.body), Layer((value,))])
        for number, body in enumerate(self.critics):
            last = Layer((Block(f"q{number}.head", sum(actions.choices) or 1, initializer=initializer),))
            towers[f"q{number}"] = Tower(size + actions.continuous, [*_hidden(f"q{number}", body, initializer), last])
        return DenseNetwork(towers, [TEMPERATURE] if self.has_temperature else [], take_turns=self.has_state_value)

    def _q_layers(self) -> list[Layer]:
        """Dueling streams lie side by side in one tower, and after their first layer each sees only its own half."""
        outputs = {"advantage": self.actions.outputs} | ({"value": 1} if self.head.is_dueling else {})
        inputs, layers = dict.fromkeys(outputs, slice(None)), []
        for depth, units in enumerate(self.head.hidden):
            layers.append(
                Layer(tuple(Block(f"{s}.hidden{depth}", units, inputs[s], "xavier") for s in outputs), "relu")
            )
            inputs = {"advantage": slice(units), "value": slice(units, None)}
        initializer = "xavier" if layers else None
        return [
            *layers,
            Layer(tuple(Block(f"{s}.head", units, inputs[s], initializer) for s, units in outputs.items())),
        ]


def _hidden(tower: str, body: Body, initializer: str | None = None) -> list[Layer]:
    return [
        Layer((Block(f"{tower}.hidden{depth}", units, initializer=initializer),), body.activation)
        for depth, units in enumerate(body.hidden)
    ]
