"""One policy's inference in one worker."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from covey.common.arrays import Array, Doubles, Floats
from covey.envs.observations import ObservationEncoder
from covey.rl.data import moments
from covey.rl.kernels import acting
from covey.rl.kernels.calls import Call
from covey.rl.kernels.layout import CHUNK_ROWS, LANES, aligned_zeros
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.heads import Exploration
from covey.rl.sampling.recipe import Snapshot
from covey.rl.sampling.rollout import Rollout, Slots
from covey.rl.settings import Settings


class Duty(NamedTuple):
    settings: Settings
    explores: bool
    is_learning: bool  # else its filter stays as it is


class Actor(abc.ABC):
    """It reads the observations of `envs`, and leaves actions and records in `rollout`."""

    needs_rewards = False

    def __init__(self, description: PolicyDescription, encoder: ObservationEncoder, envs: Slots, duty: Duty) -> None:
        self._description, self._encoder, self._envs = description, encoder, envs
        self._keeps_raw, size, mask = duty.settings.keeps_raw_observations, encoder.size, encoder.mask
        self.recorded_width = encoder.width if self._keeps_raw else description.input_width
        actions, masks = description.actions.width, mask.stop - mask.start
        most_played, keeps_log = duty.settings.max_replay_steps, duty.settings.records_log_probabilities
        self.rollout = Rollout(envs, self.recorded_width + keeps_log + masks + actions, actions, size, most_played)
        self.digests = np.zeros(len(envs.observations), np.uint64)  # of each episode's observations so far
        self.moments = np.array([moments.empty(size)] * 3)  # those in use, the new ones, and the snapshot's
        self._filter = acting.NO_FILTER
        if description.filters_observations:
            self._filter = acting.LEARNING_FILTER if duty.is_learning else acting.FROZEN_FILTER
        self.has_filter = description.filters_observations
        self._exploration: Exploration | None = None
        switches = self._filter, duty.explores, mask.start, masks, acting.HEADS[description.head.kind], self._keeps_raw
        self.limits = np.array([description.observation_clip, *description.head.log_std_range, *Exploration()])
        self._options: tuple[Array, Array, Array] = (
            np.array(description.actions.choices, np.int64),
            np.array([*switches, keeps_log], np.int64),
            self.limits,
        )
        self._weights: Any = None
        self._calls: dict[tuple[int, int], Callable[[], int]] = {}

    @abc.abstractmethod
    def load(self, parameters: Any) -> Any:
        """The learner's acting parameters as `begin` takes them. All the actors of a process can share that."""

    @abc.abstractmethod
    def _acting(self, first: int, last: int) -> Callable[[], int]: ...

    def begin(self, weights: Any, snapshot: Snapshot) -> None:
        if weights is not self._weights:
            self._weights, self._calls = weights, {}
        if self._filter != acting.NO_FILTER:
            self.moments[::2], self.moments[1] = snapshot.filter_moments, 0
        if snapshot.exploration != self._exploration:
            self.limits[acting.RANDOM_SHARE :] = self._exploration = snapshot.exploration

    def forget_exploration(self) -> None:
        """After something else has written to `limits`."""
        self._exploration = None

    def begin_episode(self, slot: int) -> None:
        self.digests[slot] = 0

    def prepare(self, first: int, last: int, rows: int) -> Callable[[], int]:
        """Make room for `rows` in each slot, and return the call that acts once for some of them.

        That gives ALL_WELL, or a slot whose observation needs inspecting.
        """
        if self.rollout.make_room(rows):
            self._calls = {}
        if not (call := self._calls.get((first, last))):
            call = self._calls[first, last] = self._acting(first, last)
        return call

    def filtered(self, rows: Floats) -> Floats:
        """Observations that are not acted on, as they are recorded. It changes `rows`, but not the filter."""
        if self._filter != acting.NO_FILTER and not self._keeps_raw:
            acting.normalise_rows(self.moments[0], self._description.observation_clip, rows)
        return rows

    def as_recorded(self, slot: int, observation: Floats) -> Floats:
        return self.filtered(observation[None])[0]  # type: ignore[no-any-return]

    def last_observations(self) -> Floats:
        return self.filtered(self._envs.observations.copy())

    def fold_observation(self, slot: int) -> None:
        self.digests[slot] = acting.fold(self.digests[slot], self._envs.observations, slot)

    def checksum(self, slot: int) -> str:
        """Of the observations of its episode so far."""
        return f"{acting.fold(self.digests[slot], self._envs.observations, slot):x}"

    def new_moments(self) -> Doubles | None:
        return self.moments[1].copy() if self._filter == acting.LEARNING_FILTER else None

    # An MLP remembers nothing from one step to the next.

    def note_rewards(self, first: int, last: int) -> None:  # noqa: B027
        pass

    def save_memory(self, slot: int) -> Array | None:
        return None

    def load_memory(self, slot: int, saved: Array) -> None:  # noqa: B027
        pass


class NativeActor(Actor):
    """For MLPs, whichever learner trains them."""

    @functools.cached_property
    def _aligned_copy(self) -> Floats:
        return aligned_zeros(self._description.network.spans["policy"].stop)

    @functools.cached_property
    def _scratch(self) -> tuple[Floats, Floats]:
        return aligned_zeros(CHUNK_ROWS * self._encoder.size), aligned_zeros(self._description.network.activations_size)

    def load(self, parameters: Floats) -> Floats:
        """A learner in this process lends its own."""
        if parameters is self._weights or parameters.ctypes.data % (4 * LANES) == 0:
            return parameters
        self._aligned_copy[:] = parameters
        return self._aligned_copy

    def _acting(self, first: int, last: int) -> Call:
        network = self._description.network.tables["policy"], self._weights, *self._scratch
        seeing = self.moments, self._encoder.bounds, self.digests
        return Call.of(acting.act, first, last, *network, *self._options, *seeing, *self.rollout.arrays)
