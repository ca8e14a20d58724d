"""One worker's inference, and the buffers that record what it saw and did."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from covey.common.arrays import Array, Doubles, Floats
from covey.rl import moments
from covey.rl.blueprint import Blueprint
from covey.rl.kernels import acting
from covey.rl.network import CHUNK_ROWS, aligned_zeros


class Actor(abc.ABC):
    """Env `i` keeps its raw observation in `current[i]`, and its records in `records[i, : filled[i]]`."""

    needs_rewards = False

    def __init__(self, blueprint: Blueprint, envs: int, explore: bool, learns_filter: bool) -> None:
        self._blueprint, self._explore = blueprint, explore
        self.encoder, self.decode = blueprint.new_encoder(), blueprint.new_decoder()
        size, mask, width = self.encoder.size, self.encoder.mask, blueprint.actions.width
        self.current, self.chosen = (
            np.zeros((envs, self.encoder.width), np.float32),
            np.zeros((envs, width), np.float32),
        )
        self.filled, self.digests = np.zeros(envs, np.int64), np.zeros(envs, np.uint64)
        self.action_columns = slice(blueprint.input_width + mask.stop - mask.start, None)
        self.records = np.zeros((envs, 0, self.action_columns.start + width), np.float32)
        self._moments = np.array([moments.empty(size), moments.empty(size)])
        self._filter = acting.NO_FILTER
        if blueprint.filters_observations:
            self._filter = acting.LEARNING_FILTER if learns_filter else acting.FROZEN_FILTER
        self._options: tuple[Array, Array, Array] = (
            np.array(blueprint.actions.choices, np.int64),
            np.array([self._filter, explore, mask.start, mask.stop - mask.start], np.int64),
            np.array([blueprint.observation_clip, blueprint.log_std_clip], np.float64),
        )

    @abc.abstractmethod
    def load(self, parameters: Any) -> Any:
        """The learner's acting parameters as `begin` takes them. All the actors of a process can share that."""

    @abc.abstractmethod
    def _acting(self, first: int, last: int) -> Callable[[], int]: ...

    def begin(self, weights: Any, filter_moments: Doubles) -> None:
        self._weights = weights
        self._moments[0], self._moments[1] = filter_moments, 0
        self.filled[:] = 0

    def begin_episode(self, env: int) -> None:
        self.digests[env] = 0

    def prepare(self, first: int, last: int, steps: int, rng: np.random.Generator) -> Callable[[], int]:
        """Make room and draw noise for `steps` more steps of some envs, which have all taken equally many.

        Returns the call that acts for them once. That gives ALL_WELL, or an env whose observation needs inspecting.
        """
        start = int(self.filled[first])
        if (lacking := start + steps - self.records.shape[1]) > 0:
            self.records = np.pad(self.records, ((0, 0), (0, max(lacking, start)), (0, 0)))
        self.draw_noise(first, last, steps, rng)
        return self._acting(first, last)

    def draw_noise(self, first: int, last: int, steps: int, rng: np.random.Generator) -> None:
        if self._explore:
            start, noise = self.filled[first], rng.standard_normal((last - first, steps, self.chosen.shape[1]), "f4")
            self.records[first:last, start : start + steps, self.action_columns] = noise

    def seen(self, env: int) -> Floats:
        """The env's current observation as the network would get it, leaving the filter as it is."""
        row: Floats = self.current[env].copy()
        if self._filter != acting.NO_FILTER:
            acting.normalise(self._moments[0], self._blueprint.observation_clip, row[: self.encoder.size], row)
        return row

    def fold_current(self, env: int) -> None:
        self.digests[env] = acting.fold(self.digests[env], self.current[env])

    def new_moments(self) -> Doubles | None:
        return self._moments[1].copy() if self._filter == acting.LEARNING_FILTER else None

    # An MLP remembers nothing from one step to the next.

    def note_reward(self, env: int, reward: float) -> None:  # noqa: B027
        pass

    def save_memory(self, env: int) -> Array | None:
        return None

    def load_memory(self, env: int, saved: Array) -> None:  # noqa: B027
        pass


class NativeActor(Actor):
    """For MLPs, whichever learner trains them."""

    @functools.cached_property
    def _parameters(self) -> Floats:
        return aligned_zeros(self._blueprint.network.policy_size)

    @functools.cached_property
    def _buffers(self) -> tuple[Array, ...]:
        scratch = aligned_zeros(self._blueprint.network.activations_size + CHUNK_ROWS * self.encoder.size)
        return self._moments, self.encoder.bounds, self.current, scratch, self.chosen, self.filled, self.digests

    def load(self, parameters: Floats) -> Floats:
        self._parameters[:] = parameters
        return self._parameters

    def _acting(self, first: int, last: int) -> Callable[[], int]:
        kernel: Callable[..., int] = acting.act
        network = self._blueprint.network.policy_layers, self._weights
        return functools.partial(kernel, first, last, *network, *self._options, *self._buffers, self.records)
