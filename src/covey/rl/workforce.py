"""A trial's sampling and evaluation workers, started when first needed."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from covey.backends.protocol import Backend
from covey.common.arrays import Doubles
from covey.common.errors import EnvError
from covey.envs.source import find_env
from covey.envs.spaces import SpaceData
from covey.placement.layout import deal
from covey.rl.arrangement import Arrangement, arrange
from covey.rl.blueprint import Blueprint
from covey.rl.episodes import EpisodeObserver
from covey.rl.fragment import Fragment
from covey.rl.kernel_cache import ensure_compiled
from covey.rl.pool import WorkerPool
from covey.rl.recipe import WorkerRecipe
from covey.rl.settings import PPOSettings
from covey.store.state import State

GENERATIONS_PER_BATCH = 1_000_000  # keeps the seeds of workers started at different times apart


@dataclass(frozen=True)
class Surroundings:
    """What PPO is handed by whoever runs it."""

    cpus: float
    make_backend: Callable[[], Backend] | None  # None keeps every worker in this process
    observer: Callable[[Any], EpisodeObserver] | None = None
    gpus: float = 0
    afield: Mapping[str, int] = dataclasses.field(default_factory=dict)  # spare CPUs by node


class Workforce:
    def __init__(self, settings: PPOSettings, surroundings: Surroundings) -> None:
        self._settings, self._surroundings = settings, surroundings
        self._sampling: WorkerPool | None = None
        self._evaluation: WorkerPool | None = None
        self._saved: dict[str, list[State]] = {}  # until the workers start
        self._generation = 0
        self.arrangement: Arrangement | None = None
        self.blueprint: Blueprint | None = None

    def _recipe(self, is_evaluation: bool) -> WorkerRecipe:
        settings = self._settings
        changes = settings.evaluation_config if is_evaluation else {}
        env_config = {**settings.env_config, **changes.get("env_config", {})}
        horizon = changes.get("horizon", settings.horizon)
        source = find_env(changes.get("env") or settings.env, env_config, horizon)
        # The source and the observer stand for these, which may be large or unpicklable.
        bare = dataclasses.replace(settings, env=None, env_config={}, evaluation_config={}, callbacks=None)
        explore = changes.get("explore", settings.explore)
        return WorkerRecipe(bare, source, explore, is_evaluation, self._surroundings.observer)

    def _start(self, is_evaluation: bool) -> WorkerPool:
        ensure_compiled()
        recipe, around = self._recipe(is_evaluation), self._surroundings
        if self.arrangement is None:
            self.arrangement = arrange(
                self._settings, recipe.source, around.cpus, around.afield, around.make_backend is not None
            )
        layout = self.arrangement.evaluation if is_evaluation else self.arrangement.sampling
        saved = dict(
            zip(recipe.indices, self._saved.get("evaluation" if is_evaluation else "sampling", []), strict=False)
        )
        pool = WorkerPool(recipe, layout, around.make_backend, 0 if saved else self._generation, saved)
        try:
            for index, spaces in zip(recipe.indices, pool.call("spaces"), strict=True):
                for observation_space, action_space in spaces:
                    self._require_same_spaces(recipe, index, observation_space, action_space)
        except BaseException:
            pool.close()
            raise
        return pool

    def _require_same_spaces(self, recipe: WorkerRecipe, index: int, observed: SpaceData, acted: SpaceData) -> None:
        self.blueprint = self.blueprint or Blueprint.of(self._settings, observed, acted)
        ours = self.blueprint
        for role, expected, found in (
            ("observation_space", _without_bounds(ours.observation_space), _without_bounds(observed)),
            ("action_space", _without_bounds(ours.action_space), _without_bounds(acted)),
        ):
            if expected != found:
                raise EnvError(
                    f"The {role} of {recipe.source.name} in {'evaluation ' * recipe.is_evaluation}worker {index} is "
                    f"{found}, but the policy is for {expected}. All envs of one policy need the same spaces."
                )

    @property
    def sampling(self) -> WorkerPool:
        self._sampling = self._sampling or self._start(is_evaluation=False)
        return self._sampling

    @property
    def evaluation(self) -> WorkerPool:
        self._evaluation = self._evaluation or self._start(is_evaluation=True)
        return self._evaluation

    @property
    def processes(self) -> int:
        """How many the sampling workers are spread over."""
        return self.arrangement.sampling.processes if self.arrangement else 0

    def sample_round(self, parameters: Any, filter_moments: Doubles) -> tuple[list[Fragment], int]:
        """Each worker's fragment, and how many processes had to be restarted to get them."""
        pool, settings = self.sampling, self._settings
        restarts, steps = pool.restarts, dict(zip(settings.worker_indices, settings.fragment_lengths, strict=True))
        return pool.call("sample", parameters, filter_moments, steps), pool.restarts - restarts

    def start_evaluation(self, parameters: Any, filter_moments: Doubles, number: int) -> None:
        """Each worker's share is fixed beforehand. Taking the first episodes to finish would favour short ones."""
        settings, indices = self._settings, self._settings.evaluation_worker_indices
        total, is_steps = settings.evaluation_duration, settings.evaluation_duration_unit == "timesteps"
        if total == "auto":
            total, is_steps = settings.batch_steps, True
        shares = map(len, deal(int(total), len(indices)))
        quotas = {i: (math.inf, n) if is_steps else (n, math.inf) for i, n in zip(indices, shares, strict=True)}
        self.evaluation.start("evaluate", parameters.copy(), filter_moments, number, quotas)

    def save(self) -> dict[str, list[State]]:
        pools = {"sampling": self._sampling, "evaluation": self._evaluation}
        return {role: pool.call("save") if pool else self._saved.get(role, []) for role, pool in pools.items()}

    def load(self, saved: dict[str, list[State]], blueprint: Blueprint, batches: int) -> None:
        """Workers go on from `saved` if they are as many as it has, and start on fresh episodes otherwise."""
        self.close()
        envs = [self._settings.num_envs_per_worker] * len(self._settings.worker_indices)
        self._saved = saved if [len(worker["lanes"]) for worker in saved.get("sampling", [])] == envs else {}
        self.blueprint, self._generation = blueprint, batches * GENERATIONS_PER_BATCH

    def close(self) -> None:
        pools, self._sampling, self._evaluation = (self._sampling, self._evaluation), None, None
        for pool in filter(None, pools):
            pool.close()


def _without_bounds(space: SpaceData) -> SpaceData:
    bare = {key: value for key, value in space.items() if key not in ("low", "high", "dtype")}
    return bare | {"parts": list(map(_without_bounds, space["parts"]))} if "parts" in space else bare
