"""One worker's inference, and the buffers that record what it saw and did."""

import functools
from collections.abc import Callable

import numpy as np

from covey.common.arrays import Doubles, Floats
from covey.rl import moments
from covey.rl.blueprint import Blueprint
from covey.rl.kernels import acting
from covey.rl.network import CHUNK_ROWS, aligned_zeros


class Actor:
    """Env `i` keeps its raw observation in `current[i]`, and its records in `records[i, : filled[i]]`."""

    def __init__(self, blueprint: Blueprint, envs: int, explore: bool, learns_filter: bool) -> None:
        self._blueprint, self._explore = blueprint, explore
        self.encoder, self.decode = blueprint.new_encoder(), blueprint.new_decoder()
        size, mask, width = self.encoder.size, self.encoder.mask, blueprint.actions.width
        self.current, self.chosen = np.zeros((envs, size), np.float32), np.zeros((envs, width), np.float32)
        self.filled, self.digests = np.zeros(envs, np.int64), np.zeros(envs, np.uint64)
        self.action_columns = slice(size + mask.stop - mask.start, None)
        self.records = np.zeros((envs, 0, self.action_columns.start + width), np.float32)
        self._moments = np.array([moments.empty(size), moments.empty(size)])
        self._filter = acting.NO_FILTER
        if blueprint.filters_observations:
            self._filter = acting.LEARNING_FILTER if learns_filter else acting.FROZEN_FILTER
        self._fixed = (
            np.array(blueprint.actions.choices, np.int64),
            np.array([self._filter, explore, mask.start, mask.stop - mask.start], np.int64),
            np.array([blueprint.observation_clip, blueprint.log_std_clip], np.float64),
            self._moments,
            self.encoder.bounds,
            self.current,
            aligned_zeros(blueprint.network.activations_size + CHUNK_ROWS * size),
            self.chosen,
            self.filled,
            self.digests,
        )
        self._parameters = aligned_zeros(0)

    def begin(self, parameters: Floats, filter_moments: Doubles) -> None:
        self._parameters = parameters
        self._moments[0], self._moments[1] = filter_moments, 0
        self.filled[:] = 0

    def prepare(self, first: int, last: int, steps: int, rng: np.random.Generator) -> Callable[[], int]:
        """Make room and draw noise for `steps` more steps of some envs, which have all taken equally many.

        Returns the call that acts for them once. That gives ALL_WELL, or an env whose observation needs inspecting.
        """
        start = int(self.filled[first])
        if (lacking := start + steps - self.records.shape[1]) > 0:
            self.records = np.pad(self.records, ((0, 0), (0, max(lacking, start)), (0, 0)))
        self.draw_noise(first, last, steps, rng)
        layers = self._blueprint.network.policy_layers
        return functools.partial(acting.act, first, last, layers, self._parameters, *self._fixed, self.records)

    def draw_noise(self, first: int, last: int, steps: int, rng: np.random.Generator) -> None:
        if self._explore:
            start, noise = self.filled[first], rng.standard_normal((last - first, steps, self.chosen.shape[1]), "f4")
            self.records[first:last, start : start + steps, self.action_columns] = noise

    def seen(self, env: int) -> Floats:
        """The env's current observation as the network would get it, leaving the filter as it is."""
        row: Floats = self.current[env].copy()
        if self._filter != acting.NO_FILTER:
            acting.normalise(self._moments[0], self._blueprint.observation_clip, row, row)
        return row

    def fold_current(self, env: int) -> None:
        self.digests[env] = acting.fold(self.digests[env], self.current[env])

    def new_moments(self) -> Doubles | None:
        return self._moments[1].copy() if self._filter == acting.LEARNING_FILTER else None
