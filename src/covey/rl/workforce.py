"""A trial's sampling and evaluation workers, started when first needed."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import psutil

from covey.backends.protocol import Backend
from covey.common.arrays import Doubles
from covey.common.errors import EnvError
from covey.common.notices import notify
from covey.envs.spaces import SpaceData, gymnasium_space
from covey.placement.feasibility import require_room
from covey.placement.layout import deal
from covey.rl.arrangement import Arrangement, arrange
from covey.rl.blueprint import Blueprint
from covey.rl.episodes import EpisodeObserver
from covey.rl.fragment import Fragment
from covey.rl.kernel_cache import ensure_compiled
from covey.rl.pool import WorkerPool
from covey.rl.recipe import WorkerRecipe
from covey.rl.settings import PPOSettings
from covey.rl.sizes import least_memory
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
        self._blueprint: Blueprint | None = None  # of the policy that they will be given
        self.training_blueprint: Blueprint | None = None  # with the spaces of the training envs, once those are seen

    def _recipe(self, is_evaluation: bool) -> WorkerRecipe:
        settings = self._settings.for_evaluation if is_evaluation else self._settings
        # The source and the observer stand for these, which may be large or unpicklable.
        bare = dataclasses.replace(self._settings, env=None, env_config={}, evaluation_config={}, callbacks=None)
        return WorkerRecipe(bare, settings.find_env(), settings.explore, is_evaluation, self._surroundings.observer)

    def _start(self, is_evaluation: bool) -> WorkerPool:
        ensure_compiled()
        recipe, around = self._recipe(is_evaluation), self._surroundings
        if self.arrangement is None:
            may_start_processes = around.make_backend is not None
            self.arrangement = arrange(self._settings, around.cpus, around.afield, may_start_processes, is_evaluation)
        layout = self.arrangement.evaluation if is_evaluation else self.arrangement.sampling
        saved = dict(
            zip(recipe.indices, self._saved.get("evaluation" if is_evaluation else "sampling", []), strict=False)
        )
        pool = WorkerPool(recipe, layout, around.make_backend, 0 if saved else self._generation, saved)
        try:
            spaces_by_worker = pool.call("spaces")
            if not is_evaluation:
                self._take_spaces(*spaces_by_worker[0][0])
            for index, spaces in zip(recipe.indices, spaces_by_worker, strict=True):
                for observation_space, action_space in spaces:
                    self._require_same_spaces(recipe, index, observation_space, action_space)
        except BaseException:
            pool.close()
            raise
        return pool

    def _take_spaces(self, observed: SpaceData, acted: SpaceData) -> None:
        seen = Blueprint.of(self._settings, observed, acted)
        images = seen.design.images if seen.design else ()
        least = least_memory(self._settings, seen.vector_size, sum(image.words for image in images))
        require_room(least, psutil.virtual_memory().total)  # the plan may not have known the spaces
        self.training_blueprint, self._blueprint = seen, self._blueprint or seen

    def _require_same_spaces(self, recipe: WorkerRecipe, index: int, observed: SpaceData, acted: SpaceData) -> None:
        assert self._blueprint is not None
        ours, who = (
            self._blueprint,
            f"{recipe.source.name} in {'evaluation ' if recipe.is_evaluation else ''}worker {index}",
        )
        for role, expected, found in (
            ("observation_space", _without_bounds(ours.observation_space), _without_bounds(observed)),
            ("action_space", _without_bounds(ours.action_space), _without_bounds(acted)),
        ):
            if expected != found:
                raise EnvError(
                    f"The {role} of {who} is {found}, but the policy is for {expected}. All envs of one policy need "
                    "the same spaces."
                )
        if acted != (saved := (self.training_blueprint or ours).action_space):
            notify(
                f"The action_space of {who} is {gymnasium_space(acted)}, and its actions are fitted to that. But "
                f"compute_single_action and a saved policy give actions for {gymnasium_space(saved)}.",
                topic="action bounds",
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
        self._blueprint, self._generation = blueprint, batches * GENERATIONS_PER_BATCH

    def close(self) -> None:
        pools, self._sampling, self._evaluation = (self._sampling, self._evaluation), None, None
        for pool in filter(None, pools):
            pool.close()


def _without_bounds(space: SpaceData) -> SpaceData:
    bare = {key: value for key, value in space.items() if key not in ("low", "high", "dtype")}
    return bare | {"parts": list(map(_without_bounds, space["parts"]))} if "parts" in space else bare
