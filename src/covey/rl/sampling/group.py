"""The logical workers that share one process."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from covey.common.global_random import Turns
from covey.common.watchdog import Watchdog
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.spaces import SpaceData
from covey.rl.data.fragment import DEFAULT_POLICY, Sample
from covey.rl.kernel_cache import ensure_compiled
from covey.rl.sampling.recipe import Snapshot, WorkerRecipe
from covey.store.state import State


class WorkerGroup:
    """Every method returns one item per worker. Arguments that differ between workers are keyed by worker index."""

    def __init__(self, recipe: WorkerRecipe, indices: range, generation: int, saved: Mapping[int, State]) -> None:
        ensure_compiled()  # on a node of its own, nobody has yet
        from covey.rl.sampling.worker import (
            RolloutWorker,
        )  # which loads Numba, and only a group's own process needs that

        self._workers: list[RolloutWorker] = []
        self._watchdog = Watchdog(recipe.settings.sample_timeout_s)
        self._turns, self._is_ready = Turns(), False
        try:
            for index in indices:
                self._workers.append(RolloutWorker(recipe, index, generation, saved.get(index), self._watchdog))
        except BaseException:
            self.close()
            raise

    def spaces(self) -> list[list[tuple[SpaceData, SpaceData]]]:
        return [worker.spaces() for worker in self._workers]

    @contextlib.contextmanager
    def kept_ready(self) -> Iterator[None]:
        """Spares many short rounds their set-up. Between them, nothing may take long or use the global generators."""
        try:
            with self._watchdog, self._turns:
                self._is_ready = True
                yield
        finally:
            self._is_ready = False
        for worker in self._workers:
            worker.note_use_of_globals()

    def sample(self, snapshots: Mapping[str, Snapshot], steps: Mapping[int, int]) -> list[Sample]:
        snapshot = snapshots[DEFAULT_POLICY]
        weights = self._workers[0].actor.load(snapshot.parameters)
        if self._is_ready:
            return self._sample(weights, snapshot, steps)
        with self.kept_ready():
            return self._sample(weights, snapshot, steps)

    def _sample(self, weights: Any, snapshot: Snapshot, steps: Mapping[int, int]) -> list[Sample]:
        samples = []
        for worker in self._workers:
            self._turns.give_to(worker.global_random)
            samples.append(worker.sample(weights, snapshot, steps[worker.worker_index]))
        return samples

    def evaluate(
        self, snapshots: Mapping[str, Snapshot], number: int, quotas: Mapping[int, tuple[float, float]]
    ) -> list[list[EpisodeSummary]]:
        snapshot = snapshots[DEFAULT_POLICY]
        weights = self._workers[0].actor.load(snapshot.parameters)
        with self._watchdog:
            return [w.evaluate(weights, snapshot, number, *quotas[w.worker_index]) for w in self._workers]

    def save(self) -> list[State]:
        return [worker.save() for worker in self._workers]

    def apply(self, function: Callable[[Any], Any]) -> list[Any]:
        return [worker.apply(function) for worker in self._workers]

    def close(self) -> None:
        with self._watchdog:
            while self._workers:
                self._watchdog.feed()
                self._workers.pop().close()
