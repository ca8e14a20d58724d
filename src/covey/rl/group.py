"""The logical workers that share one process."""

from collections.abc import Callable, Mapping
from typing import Any

from covey.common.arrays import Doubles
from covey.common.watchdog import Watchdog
from covey.envs.spaces import SpaceData
from covey.rl.fragment import EpisodeSummary, Fragment
from covey.rl.kernel_cache import ensure_compiled
from covey.rl.recipe import WorkerRecipe
from covey.store.state import State


class WorkerGroup:
    """Every method returns one item per worker. Arguments that differ between workers are keyed by worker index."""

    def __init__(self, recipe: WorkerRecipe, indices: range, generation: int, saved: Mapping[int, State]) -> None:
        ensure_compiled()  # on a node of its own, nobody has yet
        from covey.rl.worker import RolloutWorker  # which loads Numba, and only a group's own process needs that

        self._workers: list[RolloutWorker] = []
        self._watchdog = Watchdog(recipe.settings.sample_timeout_s)
        try:
            for index in indices:
                self._workers.append(RolloutWorker(recipe, index, generation, saved.get(index), self._watchdog))
        except BaseException:
            self.close()
            raise

    def spaces(self) -> list[list[tuple[SpaceData, SpaceData]]]:
        return [worker.spaces() for worker in self._workers]

    def sample(self, parameters: Any, filter_moments: Doubles, steps: Mapping[int, int]) -> list[Fragment]:
        weights = self._workers[0].load_weights(parameters)
        with self._watchdog:
            return [worker.sample(weights, filter_moments, steps[worker.worker_index]) for worker in self._workers]

    def evaluate(
        self, parameters: Any, filter_moments: Doubles, number: int, quotas: Mapping[int, tuple[float, float]]
    ) -> list[list[EpisodeSummary]]:
        weights = self._workers[0].load_weights(parameters)
        with self._watchdog:
            return [w.evaluate(weights, filter_moments, number, *quotas[w.worker_index]) for w in self._workers]

    def save(self) -> list[State]:
        return [worker.save() for worker in self._workers]

    def apply(self, function: Callable[[Any], Any]) -> list[Any]:
        return [worker.apply(function) for worker in self._workers]

    def close(self) -> None:
        with self._watchdog:
            while self._workers:
                self._watchdog.feed()
                self._workers.pop().close()
