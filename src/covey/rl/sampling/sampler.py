"""A trial's sampling and evaluation workers, started when first needed."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import psutil

from covey.backends.protocol import Backend
from covey.common.errors import EnvError
from covey.common.notices import notify
from covey.envs.batch.episodes import EpisodeObserver
from covey.envs.spaces import SpaceData, gymnasium_space
from covey.placement.feasibility import require_room
from covey.placement.layout import deal
from covey.rl.data.fragment import Sample
from covey.rl.kernel_cache import ensure_compiled
from covey.rl.policy.description import PolicyDescription
from covey.rl.sampling.layout import ProcessLayout, lay_out
from covey.rl.sampling.pool import WorkerPool
from covey.rl.sampling.recipe import Snapshot, WorkerRecipe
from covey.rl.settings import Settings
from covey.store.state import State

GENERATIONS_PER_BATCH = 1_000_000  # keeps the seeds of workers started at different times apart


@dataclass(frozen=True)
class Resources:
    """What a trainer is handed by whoever runs it."""

    cpus: float
    make_backend: Callable[[], Backend] | None  # None keeps every worker in this process
    observer: Callable[[Any], EpisodeObserver] | None = None
    gpus: float = 0
    remote_cpus: Mapping[str, int] = dataclasses.field(default_factory=dict)  # spare CPUs by node


class Sampler:
    def __init__(
        self,
        settings: Settings,
        resources: Resources,
        describe: Callable[[Any, tuple[SpaceData, SpaceData]], PolicyDescription],
    ) -> None:
        self._settings, self._resources, self._describe = settings, resources, describe
        self._steps = dict(zip(settings.worker_indices, settings.fragment_lengths, strict=True))
        self._sampling: WorkerPool | None = None
        self._evaluation: WorkerPool | None = None
        self._saved: dict[str, list[State]] = {}  # until the workers start
        self._generation = 0
        self.layout: ProcessLayout | None = None
        self._description: PolicyDescription | None = None  # of the policy that they will be given
        self.training_description: PolicyDescription | None = (
            None  # with the spaces of the training envs, once those are seen
        )

    def _recipe(self, is_evaluation: bool) -> WorkerRecipe:
        settings = self._settings.for_evaluation if is_evaluation else self._settings
        # The source and the observer stand for these, which may be large or unpicklable.
        bare = dataclasses.replace(self._settings, env=None, env_config={}, evaluation_config={}, callbacks=None)
        return WorkerRecipe(
            bare, self._describe, settings.find_env(), settings.explore, is_evaluation, self._resources.observer
        )

    def _start(self, is_evaluation: bool) -> WorkerPool:
        ensure_compiled()
        recipe, around = self._recipe(is_evaluation), self._resources
        if self.layout is None:
            may_start_processes = around.make_backend is not None
            self.layout = lay_out(self._settings, around.cpus, around.remote_cpus, may_start_processes, is_evaluation)
        layout = self.layout.evaluation if is_evaluation else self.layout.sampling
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
        seen = self._describe(self._settings, (observed, acted))
        image_words = sum(image.words for image in seen.body.images)
        least = self._settings.least_memory(seen.vector_size, image_words, seen.actions.width)
        require_room(least, psutil.virtual_memory().total)  # the plan may not have known the spaces
        self.training_description, self._description = seen, self._description or seen

    def _require_same_spaces(self, recipe: WorkerRecipe, index: int, observed: SpaceData, acted: SpaceData) -> None:
        assert self._description is not None
        ours, who = (
            self._description,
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
        if acted != (saved := (self.training_description or ours).action_space):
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
        return self.layout.sampling.processes if self.layout else 0

    def kept_ready(self) -> contextlib.AbstractContextManager[None]:
        group = self.sampling.only_group
        return group.kept_ready() if group else contextlib.nullcontext()

    def sample_round(self, snapshots: Mapping[str, Snapshot]) -> list[Sample]:
        """Each worker's, in their order. The first also counts the processes that had to be restarted."""
        pool = self._sampling or self.sampling
        if group := pool.only_group:
            return group.sample(snapshots, self._steps)
        before, (first, *others) = pool.restarts, pool.call("sample", snapshots, self._steps)
        return [first._replace(restarts=first.restarts + pool.restarts - before), *others]

    def start_evaluation(self, snapshots: Mapping[str, Snapshot], number: int) -> None:
        """Each worker's share is fixed beforehand. Taking the first episodes to finish would favour short ones."""
        settings, indices = self._settings, self._settings.evaluation_worker_indices
        total, is_steps = settings.evaluation_duration, settings.evaluation_duration_unit == "timesteps"
        if total == "auto":
            total, is_steps = settings.evaluation_steps, True
        shares = map(len, deal(int(total), len(indices)))
        quotas = {i: (math.inf, n) if is_steps else (n, math.inf) for i, n in zip(indices, shares, strict=True)}
        self.evaluation.start("evaluate", copy.deepcopy(snapshots), number, quotas)

    def save(self) -> dict[str, list[State]]:
        pools = {"sampling": self._sampling, "evaluation": self._evaluation}
        return {role: pool.call("save") if pool else self._saved.get(role, []) for role, pool in pools.items()}

    def load(self, saved: dict[str, list[State]], description: PolicyDescription, batches: int) -> None:
        """Workers go on from `saved` if they are as many as it has, and start on fresh episodes otherwise."""
        self.close()
        envs = [self._settings.num_envs_per_worker] * len(self._settings.worker_indices)
        self._saved = saved if [len(worker["slots"]) for worker in saved.get("sampling", [])] == envs else {}
        self._description, self._generation = description, batches * GENERATIONS_PER_BATCH

    def close(self) -> None:
        pools, self._sampling, self._evaluation = (self._sampling, self._evaluation), None, None
        for pool in filter(None, pools):
            pool.close()


def _without_bounds(space: SpaceData) -> SpaceData:
    bare = {key: value for key, value in space.items() if key not in ("low", "high", "dtype")}
    return bare | {"parts": list(map(_without_bounds, space["parts"]))} if "parts" in space else bare
