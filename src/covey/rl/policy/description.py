"""The one description of a policy: all that is needed, besides weights and filter statistics, to act."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from covey.common.arrays import Doubles, Floats
from covey.common.errors import ConfigError
from covey.envs.actions import ActionShape, Decode, action_decoder, action_shape, discrete_options
from covey.envs.correction import Correction
from covey.envs.list_encoder import ListEncoder
from covey.envs.lists import Pointer, RowList, find_lists, require_masks_kept, require_no_sequence
from covey.envs.observations import ConstantTexts, ObservationEncoder, Table
from covey.envs.spaces import FieldPath, SpaceData, box_bounds, leaves, space_text, without_bounds
from covey.rl.data import moments
from covey.rl.kernels.layout import MEAN
from covey.rl.policy import custom_model
from covey.rl.policy.body import Body
from covey.rl.policy.heads import Head
from covey.rl.policy.history import RowLayout
from covey.rl.policy.log_format import LogFormat
from covey.rl.settings import Settings

TEMPERATURE = "log_alpha"  # the weight that a stochastic policy with critics has besides its networks


class PolicySpaces(NamedTuple):
    observations: SpaceData
    actions: SpaceData
    state_size: int = 0  # how many numbers a centralised critic sees besides the observation
    mask_in_info: bool = False  # whether the env gives apart what `observations` holds together
    log_format: LogFormat | None = None  # if the spaces were inferred from a log


@dataclass(frozen=True)
class PolicyDescription:
    observation_space: SpaceData  # of the fields that it sees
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
    lists: tuple[RowList, ...] = ()
    pointers: tuple[Pointer, ...] = ()
    whole_space: SpaceData | None = None  # of the env's observations, if those have further fields
    texts: tuple[FieldPath, ...] = ()  # the further fields that are left out only because they never change
    correction: Correction | None = None  # if its outputs are added to a rule's action
    log_format: LogFormat | None = None  # if it takes a log's rows, and gives actions in that log's terms
    # Where it is to run, which is no part of what it is.
    backend: str = field(default="auto", compare=False)  # the option `learner`
    has_gpu_workers: bool = field(default=False, compare=False)

    @classmethod
    def of(
        cls,
        settings: Settings,
        spaces: PolicySpaces,
        body: Body,
        head: Head,
        critics: tuple[Body, ...] = (),
    ) -> "PolicyDescription":
        model, key = settings.model, settings.action_mask_key
        seen, texts = model.fields_of(spaces.observations, key)
        lists: tuple[RowList, ...] = ()
        pointers: tuple[Pointer, ...] = ()
        if body.sets:
            images = [image.path for image in body.images]
            lists, pointers = find_lists(seen, spaces.actions, model.list_options, key, images)
            require_masks_kept(lists, spaces.observations, model.set_masks)
        else:
            require_no_sequence(seen, spaces.actions)
        correction = None
        if settings.correct is not None:
            correction = Correction.of(settings.correct, tuple(settings.correct_scale or ()), spaces.actions)
        return cls(
            seen,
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
            lists,
            pointers,
            None if seen == spaces.observations else spaces.observations,
            texts,
            correction,
            spaces.log_format,
            settings.learner,
            bool(settings.num_gpus_per_worker),
        )

    @property
    def spaces(self) -> PolicySpaces:
        """As the env has them."""
        observations = self.whole_space or self.observation_space
        return PolicySpaces(observations, self.action_space, self.state_size, self.mask_in_info, self.log_format)

    def require_same_policy(self, other: "PolicyDescription") -> None:
        """Refuse to go on from a checkpoint, described by this, under settings in which its weights mean nothing."""
        for name, ours, theirs in (
            ("model", self.body, other.body),
            ("model's head", self.head, other.head),
            ("number of critics", len(self.critics), len(other.critics)),
            *(("critic", *pair) for pair in zip(self.critics, other.critics, strict=False)),
            ("observation_filter", self.filters_observations, other.filters_observations),
            ("normalize_actions", self.normalize_actions, other.normalize_actions),
            ("correction", self.correction, other.correction),
            ("set of lists", self.lists, other.lists),
            ("way of picking rows", self.pointers, other.pointers),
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

    @property
    def has_users_modules(self) -> bool:
        return any(body.custom is not None for body in (self.body, *self.critics))

    @property
    def has_state_value(self) -> bool:
        return self.head.has_state_value or (self.head.kind == "stochastic" and not self.critics)

    @property
    def has_temperature(self) -> bool:
        return bool(self.critics) and self.head.kind != "deterministic" and not self.has_state_value

    @property
    def chooses_in_order(self) -> bool:
        """Whether its Q values for each choice depend on the choices before it, and so on the action mask."""
        return self.head.kind == "q_values" and len(self.actions.choices) > 1

    def with_plain_mask(self, filter_moments: Doubles) -> Doubles:
        """Statistics that let the action mask through as it is, where the network has to read it."""
        if not (self.chooses_in_order and self.filters_observations):
            return filter_moments
        return moments.with_fixed_columns(filter_moments, self.mask)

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
        sizes = body.state_sizes
        if hasattr(body.custom, "state_sizes"):
            spaces, outputs = (
                (self.observation_space, self.action_space),
                self.head.outputs(self.actions) * self.head.atoms,
            )
            sizes = custom_model.state_sizes(body.custom, body.custom_config, *spaces, outputs - self.free_units)
        return RowLayout.of(body, self.new_encoder().width, self.actions, sizes)

    def new_encoder(self, watches_texts: bool = False) -> ObservationEncoder:
        """Training `watches_texts`, and fails if one changes."""
        texts = ConstantTexts(self.texts if watches_texts else ())
        shared = self.observation_space, self.action_mask_key, self.actions.choices, self.body.images, texts
        return ListEncoder(*shared, self.lists, self.pointers) if self.lists else ObservationEncoder(*shared)

    @functools.cached_property
    def tables(self) -> tuple[Table, ...]:
        """Where each list lies in a frame."""
        return self.new_encoder().tables

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(own.rows for own in self.lists)

    @functools.cached_property
    def mask(self) -> slice:
        """Its columns in a frame."""
        return self.new_encoder().mask

    @property
    def mask_width(self) -> int:
        return int(self.mask.stop - self.mask.start)

    @functools.cached_property
    def columns(self) -> Mapping[FieldPath, slice]:
        """Of each part of an observation that is in no list, in a frame."""
        return self.new_encoder().columns

    def network_inputs(self, frames: Floats, filter_moments: Doubles) -> Floats:
        """From a stack of raw frames for each row, which this filters in place."""
        if self.filters_observations:
            numbers, clip = frames[:, :, : self.vector_size], self.observation_clip
            numbers[...] = ((numbers - filter_moments[MEAN]) / moments.divisor(filter_moments)).clip(-clip, clip)
        return frames.reshape(len(frames), -1)

    def new_decoder(self) -> Decode:
        """With a `correction`, it gives the amounts to add to the rule's action."""
        if self.correction:
            return functools.partial(self.correction.amounts, space=self.action_space)
        return action_decoder(self.action_space, self.normalize_actions, self.clip_actions)
