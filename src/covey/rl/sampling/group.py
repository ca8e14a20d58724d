"""The logical workers that share one process."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

from covey.array.cpu.kernel_cache import ensure_compiled
from covey.common.errors import ConfigError
from covey.common.global_random import Turns
from covey.common.notices import notify
from covey.common.watchdog import Watchdog
from covey.envs.adapter import AdaptedEnv
from covey.envs.agents.adapter import AgentsEnv
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.changes import Setup
from covey.envs.turns import TurnEnv
from covey.envs.vector import VectorEnvAdapter
from covey.rl.agents.settings import AgentMapping
from covey.rl.data.fragment import Sample
from covey.rl.kernels import ACTING, ENV_STEPS
from covey.rl.policy.description import PolicySpaces
from covey.rl.policy.placement import acts_on_torch
from covey.rl.sampling.recipe import Quota, Seen, Snapshot, WorkerRecipe
from covey.store.state import State

if TYPE_CHECKING:
    from covey.rl.sampling.agents_worker import AgentsWorker
    from covey.rl.sampling.worker import RolloutWorker


class WorkerGroup:
    """Every method returns one item per worker. Arguments that differ between workers are keyed by worker index."""

    def __init__(self, recipe: WorkerRecipe, indices: range, generation: int, saved: Mapping[int, State]) -> None:
        ensure_compiled(ACTING)  # on a node of its own, nobody has yet
        self._workers: list[RolloutWorker[Any]] = []
        self._watchdog = Watchdog(recipe.settings.sample_timeout_s)
        self._turns, self._is_ready = Turns(), False
        try:
            for index in indices:
                self._workers.append(self._new_worker(recipe, index, generation))
                self._workers[-1].start(saved.get(index))
        except BaseException:
            self.close()
            raise
        self._is_compiled = all(worker.is_compiled for worker in self._workers)  # then no global generator is used

    def _new_worker(self, recipe: WorkerRecipe, index: int, generation: int) -> "RolloutWorker[Any]":
        """Workers load Numba, and only a group's own process needs that."""
        from covey.rl.sampling.worker import Streams, env_context, make_env

        streams = Streams(recipe, index, generation)
        with streams.global_random:
            first = make_env(recipe, env_context(recipe, index, 0, generation > 0))
        if isinstance(first, AgentsEnv):
            from covey.rl.sampling.agents_worker import AgentsWorker

            if recipe.settings.reshape_rewards or recipe.settings.info_keys:
                first.close()
                raise ConfigError(
                    "reshape_rewards and info_keys need an env with one agent. For several, change the rewards in a "
                    "wrapper, and put what a loss needs into the observation."
                )
            return AgentsWorker(recipe, streams, self._watchdog, first)
        if isinstance(first.env, TurnEnv) and not recipe.is_evaluation:
            from covey.rl.sampling.turns_worker import TurnsWorker

            return TurnsWorker(recipe, streams, self._watchdog, first)
        if isinstance(first, VectorEnvAdapter) and not recipe.is_evaluation:
            from covey.rl.sampling.vector_worker import VectorWorker

            return VectorWorker(recipe, streams, self._watchdog, first)
        if first.is_compiled and _can_compile_loop(recipe, first):
            ensure_compiled(ENV_STEPS)
            from covey.rl.sampling.compiled_worker import CompiledWorker

            return CompiledWorker(recipe, streams, self._watchdog, first)
        if recipe.steps_in_threads:
            from covey.rl.sampling.threaded_worker import ThreadedWorker

            return ThreadedWorker(recipe, streams, self._watchdog, first)
        from covey.rl.sampling.single_agent_worker import SingleAgentWorker

        return SingleAgentWorker(recipe, streams, self._watchdog, first)

    @property
    def lone_compiled_worker(self) -> Any:
        return self._workers[0] if len(self._workers) == 1 and self._workers[0].is_compiled else None

    def seen(self) -> list[Seen]:
        return [worker.seen()._replace(provenance=worker.provenance) for worker in self._workers]

    def adopt(self, recipe: WorkerRecipe) -> list[Seen]:
        for worker in self._of_agents:
            worker.adopt(recipe)
        return self.seen()

    @property
    def _of_agents(self) -> list["AgentsWorker"]:
        return cast("list[AgentsWorker]", self._workers)

    @contextlib.contextmanager
    def kept_ready(self) -> Iterator[None]:
        """Spares many short rounds their set-up. Between them, nothing may take long or use the global generators."""
        if self._is_ready:
            yield
            return
        try:
            with self._watchdog, contextlib.nullcontext() if self._is_compiled else self._turns:
                self._is_ready = True
                yield
        finally:
            self._is_ready = False
        for worker in self._workers:
            worker.streams.note_use_of_globals()

    def _load(self, snapshots: Mapping[str, Snapshot]) -> Any:
        for worker in self._workers:
            worker.snapshots = snapshots
        return self._workers[0].load_weights(snapshots)

    def sample(self, snapshots: Mapping[str, Snapshot], steps: Mapping[int, int]) -> list[Sample]:
        if not self._is_ready:
            with self.kept_ready():
                return self.sample(snapshots, steps)
        weights, samples = self._load(snapshots), []
        for worker in self._workers:
            if not self._is_compiled:
                self._turns.give_to(worker.streams.global_random)
            samples.append(worker.revised_sample(weights, snapshots, steps[worker.worker_index]))
        return samples

    def sample_rounds(
        self, snapshots: Mapping[str, Snapshot], steps: Mapping[int, int], rounds: int
    ) -> list[list[Sample]]:
        with self.kept_ready():
            weights, samples = self._load(snapshots), []
            for worker in self._workers:
                if not self._is_compiled:
                    self._turns.give_to(worker.streams.global_random)
                own = {name: snapshot.for_worker(worker.worker_index) for name, snapshot in snapshots.items()}
                samples.append([worker.revised_sample(weights, own, steps[worker.worker_index]) for _ in range(rounds)])
            return samples

    def evaluate(
        self, snapshots: Mapping[str, Snapshot], number: int, quotas: Mapping[int, Quota]
    ) -> list[list[EpisodeSummary]]:
        weights = self._load(snapshots)

        def played(worker: "RolloutWorker[Any]", quota: Quota) -> list[EpisodeSummary]:
            if worker.plays_same_episodes:
                return worker.evaluate_alike(weights, snapshots, quota)
            return worker.evaluate(weights, snapshots, number, quota) if all(quota) else []

        with self._watchdog:
            return [played(worker, quotas[worker.worker_index]) for worker in self._workers]

    def play(
        self,
        snapshots: Mapping[str, Snapshot],
        match: AgentMapping,
        explores: bool,
        number: int,
        quotas: Mapping[int, Quota],
    ) -> list[list[EpisodeSummary]]:
        weights = self._load(snapshots)
        with self._watchdog:
            return [
                w.play(match, explores, weights, snapshots, number, quotas[w.worker_index]) for w in self._of_agents
            ]

    def save(self) -> list[State]:
        return [worker.save() for worker in self._workers]

    def apply(self, function: Callable[[Any], Any], setup: Setup = Setup.NO) -> list[Any]:
        return [worker.apply(function, setup) for worker in self._workers]

    def env_changes(self) -> list[State]:
        return [worker.env_changes() for worker in self._workers]

    def close(self) -> None:
        with self._watchdog:
            while self._workers:
                self._watchdog.feed()
                self._workers.pop().close()


def _can_compile_loop(recipe: WorkerRecipe, env: AdaptedEnv) -> bool:
    from covey.envs.compiled.env import CompiledEnv

    own, description = env.env, recipe.describe(recipe.settings, PolicySpaces(env.observation_space, env.action_space))
    obstacles = {
        "it is wrapped": own is not env.unwrapped,
        "it has its own reset() or step() method": any(
            getattr(getattr(own, name), "__func__", None) is not getattr(CompiledEnv, name)
            for name in ("reset", "step")
        ),
        "soft_horizon or no_done_at_end changes how its episodes end": recipe.settings.changes_endings,
        "callbacks or env_task_fn watch its episodes": recipe.observer,
        "constraints need the costs of each": recipe.settings.steering_limits and not recipe.is_evaluation,
        "reshape_rewards or info_keys looks at each": recipe.settings.needs_step_notes and not recipe.is_evaluation,
        "learning needs the duration of each": env.duration_key is not None and not recipe.is_evaluation,
        "a custom algorithm needs its masks": recipe.settings.records_final_masks and description.mask_width,
        "the network sees lists, or only some fields": description.lists or description.whole_space,
        "the network needs torch": acts_on_torch(description),
        "the network sees images, or remembers earlier steps": description.body.images or description.layout.has_memory,
    }
    if reason := next((reason for reason, applies in obstacles.items() if applies), ""):
        notify(
            f"{env.name} is compiled, but each of its steps goes through Python, since {reason}.", topic="plain loop"
        )
    return not reason
