"""A worker that trains on one vector env. All its slots step together, and some steps give a slot no row."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from covey.common.errors import EnvError, OptionError
from covey.common.notices import notify
from covey.common.watchdog import Watchdog
from covey.envs.actions import batch_decoder
from covey.envs.batch.episodes import EpisodeObserver
from covey.envs.batch.vector_batch import VectorBatch
from covey.envs.vector import VectorEnvAdapter
from covey.rl.data.fragment import DEFAULT_POLICY, Sample
from covey.rl.kernels.acting import EARLIER_STEPS, FILLED, FIRST_STEP, IS_IDLE
from covey.rl.sampling.recipe import Seen, Snapshot, WorkerRecipe
from covey.rl.sampling.single_agent_worker import SingleAgentWorker
from covey.rl.sampling.worker import Streams
from covey.store.state import State


class VectorWorker(SingleAgentWorker):
    kind = "vector"
    _envs: VectorBatch

    def __init__(self, recipe: WorkerRecipe, streams: Streams, watchdog: Watchdog, first: VectorEnvAdapter) -> None:
        super().__init__(recipe, streams, watchdog, first)
        if first.has_own_size:
            self._slots = first.size

    @property
    def _env_count(self) -> int:
        return 1

    def _new_batch(self) -> VectorBatch:
        batch = VectorBatch(self._adapted, self._owner)
        if self._settings.batch_mode == "complete_episodes":
            raise EnvError(
                f"The envs of {self._name} step together, so none can wait for the others to end their episodes. Use "
                "batch_mode='truncate_episodes'."
            )
        if batch.active != self._slots:
            raise EnvError(
                f"{self._name} is a vector of {batch.active:,} envs, but num_envs_per_worker is {self._slots:,}. "
                f"Make it with config['num_envs'] envs, or set env_runners(num_envs_per_env_runner={batch.active})."
            )
        if self._slots != self._settings.num_envs_per_worker:
            self._check_own_size()
        return batch

    def _check_own_size(self) -> None:
        settings = dataclasses.replace(self._settings, num_envs_per_worker=self._slots)
        for option, message in settings.conflicts():
            raise OptionError(f"{self._name} is a vector of {self._slots:,} envs. {message}", option)
        if self._settings.num_envs_per_worker > 1:
            notify(
                f"{self._name} is a vector of {self._slots:,} envs, so num_envs_per_worker only multiplies the steps "
                "of a worker's round."
            )

    def seen(self) -> Seen:
        return super().seen()._replace(vector_size=self._slots)

    def _new_decoder(self) -> Any:
        own = self._description
        return batch_decoder(own.action_space, own.normalize_actions, own.clip_actions)

    def _connect(self, observers: list[EpisodeObserver]) -> None:
        super()._connect(observers)
        self._envs.is_idle = self._rollout.cursors[:, IS_IDLE]

    def sample(self, weights: Any, snapshots: Mapping[str, Snapshot], steps: int) -> Sample:
        steps = math.ceil(steps * self._settings.num_envs_per_worker / self._slots)
        sample = super().sample(weights, snapshots, steps)
        fragment = sample.fragments[DEFAULT_POLICY]
        if not (lengths := fragment.spans[:, 0]).all():
            spans, last = fragment.spans[lengths > 0], fragment.last_observations[lengths > 0]
            sample.fragments[DEFAULT_POLICY] = fragment._replace(spans=spans, last_observations=last)
        return sample._replace(lacking=steps * self._slots - sample.env_steps)

    def _fill(self, steps: int) -> int:
        """Up to the quota and never past it, since a few rows too many would make a minibatch of their own."""
        filled, quota = self._rollout.cursors[:, FILLED], steps * self._slots
        self._advance(0, self._slots, 0, steps)
        while (rows := int(filled.sum())) + max(1, self._envs.active) <= quota:
            self._advance(0, self._slots, int(filled.max()), 1)
        return rows

    def _draw_noise(self, first: int, last: int, start: int, steps: int) -> None:
        if not start:
            return super()._draw_noise(first, last, start, steps)
        rollout, width = self._rollout, self._rollout.chosen.shape[1]
        noise = self._rng.standard_normal((last, width), np.float32)
        rollout.records[np.arange(last), rollout.cursors[:, FILLED], -width:] = noise
        return None

    def save(self) -> State:
        return super().save() | {"num_envs_per_worker": self._settings.num_envs_per_worker}

    def _can_restore(self, saved: State) -> bool:
        return super()._can_restore(saved) and len(saved["slots"]) == self._slots

    def _save_slot(self, slot: int) -> State:
        return self._envs.save(slot) | {"memory": self.actor.save_memory(slot)}

    def _restore_slot(self, slot: int, saved: State) -> str:
        if slot and self._problem:
            return self._problem
        self._problem = "its state could not be set"  # in case that raises
        self._problem = self._envs.load(slot, saved, self.streams.global_random, lambda: None)
        if not self._problem:
            length = 0 if self._envs.is_idle[slot] else self._envs.progress(slot)[0]
            self._rollout.cursors[slot, [EARLIER_STEPS, FIRST_STEP]] = length
            if saved["memory"] is not None:
                self.actor.load_memory(slot, saved["memory"])
        return self._problem

    _problem = ""
