"""A logical worker: its envs, its random streams and its share of each batch. It computes the same anywhere."""

import abc
import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic

import numpy as np

from covey.common.arrays import Array
from covey.common.errors import EnvError
from covey.common.global_random import GlobalRandom
from covey.common.notices import notify
from covey.common.watchdog import Watchdog
from covey.envs.adapter import AdaptedEnv
from covey.envs.agents.adapter import AgentsEnv
from covey.envs.batch.episodes import EpisodeObserver, InfoMetrics
from covey.envs.batch.owner import Owner
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.batch.slot import Adapter
from covey.envs.changes import Setup
from covey.envs.compiled.parameters import ParameterKeeper
from covey.envs.correction import CorrectedEnv, correctable, find_rule
from covey.envs.provenance import Provenance, of_env
from covey.envs.rllib_vector import RLlibVectorAdapter
from covey.envs.soft_horizon import with_soft_horizon
from covey.envs.source import EnvContext
from covey.envs.turns import TurnEnv
from covey.envs.vector import VectorEnvAdapter
from covey.rl.compiled_envs import compile_if_asked
from covey.rl.data.fragment import Sample
from covey.rl.sampling.env_watch import EnvWatch
from covey.rl.sampling.recipe import Quota, Seen, Snapshot, UserObserver, WorkerRecipe
from covey.rl.streams import Purpose, stream
from covey.store import live_state
from covey.store.state import State

MOST_EPISODE_STEPS = 1_000_000


class Streams:
    """A worker's randomness. `generation` makes a replacement play other episodes than the one that it replaces."""

    def __init__(self, recipe: WorkerRecipe, worker_index: int, generation: int) -> None:
        self._recipe, self.worker_index = recipe, worker_index
        self.rng = np.random.default_rng(0)
        self.uses_globals: bool | None = None  # known after the first fragments, and once true, true for good
        self.seed(generation)

    def seed(self, generation: int) -> None:
        self.place: tuple[int, ...] = (self._recipe.is_evaluation, self.worker_index, generation)
        self.rng.bit_generator.state = np.random.PCG64(self._stream(Purpose.NOISE)).state  # others hold the generator
        self.global_random = GlobalRandom(self._stream(Purpose.GLOBALS))

    def _stream(self, purpose: Purpose, *slot: int) -> np.random.SeedSequence:
        return stream(
            0 if self._recipe.plays_same_episodes else self._recipe.settings.seed, purpose, *self.place, *slot
        )

    def env_seed(self, slot: int) -> int:
        return int(self._stream(Purpose.ENV, slot).generate_state(1)[0] >> 1)

    def draw_seed(self) -> int:
        return int(self.rng.integers(2**31))

    def global_state(self) -> Array | None:
        """Copying it at every reset costs as much as several steps, so that is done only for envs that need it."""
        return None if self.uses_globals is False or self._recipe.is_evaluation else self.global_random.save_live()

    def note_use_of_globals(self) -> None:
        """Call this after sampling, once the caller's global generators are back."""
        self.uses_globals = self.uses_globals or self.global_random.was_used()

    def save(self) -> State:
        generators = {"rng": self.rng.bit_generator.state, "globals": self.global_random.save()}
        return generators | {"uses_globals": self.uses_globals, "generation": self.place[-1]}

    def load(self, saved: State) -> None:
        self.rng.bit_generator.state, self.uses_globals = saved["rng"], saved["uses_globals"]
        self.global_random.load(saved["globals"])


def env_context(recipe: WorkerRecipe, worker_index: int, index: int, is_replacement: bool) -> EnvContext:
    envs = 1 if recipe.is_evaluation else recipe.settings.num_envs_per_worker
    return EnvContext(recipe.source.config, worker_index, index, recipe.num_workers, is_replacement, envs)


def make_env(recipe: WorkerRecipe, context: EnvContext) -> Any:
    settings, source = recipe.settings, recipe.source
    soft_horizon = source.horizon if settings.soft_horizon else None
    if soft_horizon:
        source = dataclasses.replace(source, horizon=None)
    env = source.make(context)
    if settings.correct is not None:
        env = CorrectedEnv(correctable(env), find_rule(settings.correct))
    else:
        compile_if_asked(env)
    if soft_horizon:
        env = _with_soft_horizon(recipe, env, soft_horizon)
    env.never_terminates = settings.no_done_at_end
    return env


def _with_soft_horizon(recipe: WorkerRecipe, env: AdaptedEnv | AgentsEnv, horizon: int) -> AdaptedEnv | AgentsEnv:
    if isinstance(env, VectorEnvAdapter) and not recipe.is_evaluation:
        if not isinstance(env, RLlibVectorAdapter):
            env.close()
            raise EnvError(f"soft_horizon cannot end the episodes of {env.name}, which resets its envs by itself.")
        env.time_limit, env.resets_at_time_limit = horizon, False
        return env
    if isinstance(env.env, TurnEnv) and not recipe.is_evaluation:  # whose own loop goes on at any horizon
        env.time_limit = horizon
        return env
    return with_soft_horizon(env, horizon, 0 if recipe.is_evaluation else recipe.settings.max_replay_steps)


class RolloutWorker(abc.ABC, Generic[Adapter]):
    """Its first env is made before it, since that decides its kind. Call `start` next, and `close` in any case."""

    is_compiled = False  # with its whole loop

    def __init__(self, recipe: WorkerRecipe, streams: Streams, watchdog: Watchdog, first: Adapter) -> None:
        self._recipe, self._settings, self.streams, self._watchdog = recipe, recipe.settings, streams, watchdog
        self.worker_index, self._is_replacement = streams.worker_index, streams.place[-1] > 0
        self._slots = 1 if recipe.is_evaluation else self._settings.num_envs_per_worker
        self.plays_same_episodes = recipe.plays_same_episodes
        self._adapted, self._name = [first], first.name
        self._parameters = ParameterKeeper()
        self.env_watch = EnvWatch(self._adapted, self._episode_length)
        self.user_attributes: set[str] = set()  # the names of those that the user's code has set on this worker
        self._observer: UserObserver | None = None
        self.snapshots: Mapping[str, Snapshot] = {}  # those that it is acting with, for its observer
        self._counts_crashes = self._settings.crashed_episodes == "penalize"
        self._lowest_returns: dict[str, float] = {}  # of whole episodes, by policy. A crash's penalty follows from it
        self._owner = Owner(
            f"{'evaluation worker' if recipe.is_evaluation else 'worker'} {self.worker_index}",
            self._make_env,
            watchdog,
            lambda: (self._settings.seed, streams.place),
            streams.draw_seed,
            streams.global_state,
            recipe.why_not_restart,
            self._note_crash,
            self._settings.evaluation_max_episode_steps if recipe.is_evaluation else None,
        )

    def start(self, saved: State | None) -> None:
        """`saved` is from `save`, or else, for a worker whose process has died, from `env_changes`."""
        settings, recipe, streams = self._settings, self._recipe, self.streams
        with streams.global_random:
            while len(self._adapted) < self._env_count:
                self._adapted.append(self._make_env(len(self._adapted), False))
            observers: list[EpisodeObserver] = [InfoMetrics(settings.info_metrics)] if settings.info_metrics else []
            if recipe.observer:
                self._observer = recipe.observer(self)
                observers.append(self._observer)
            self._connect(observers)
        self._parameters.watch(self._adapted)
        if saved and "env" in saved:
            self._restore_for_evaluation(saved)
        elif saved and "slots" in saved and self._can_restore(saved):
            self._restore(saved)
        else:
            with streams.global_random, self._watchdog:
                self._parameters.load(saved or {})
                self.env_watch.take_over(saved or {})
                for slot in range(0 if recipe.is_evaluation else self._slots):
                    self._reset(slot, streams.env_seed(slot))

    def _restore_for_evaluation(self, saved: State) -> None:
        """Each evaluation begins its own episodes, so there is none to replay."""
        self._parameters.load(saved)
        self._load_user_memory(saved)
        with self.streams.global_random, self._watchdog:
            self.env_watch.begin_replay(saved)
            self._reset(0, self.streams.env_seed(0))
            self.env_watch.end_replay(saved)
            self._load_between_episodes(saved["env"])
        self._load_user_memory(saved)

    @property
    def _env_count(self) -> int:
        return self._slots

    def env_context(self, index: int) -> EnvContext:
        return env_context(self._recipe, self.worker_index, index, self._is_replacement)

    def _make_env(self, index: int, is_replacement: bool) -> Any:
        self._is_replacement |= is_replacement
        env = make_env(self._recipe, self.env_context(index))
        self._parameters.hand_over(index, env)
        return env

    @abc.abstractmethod
    def _connect(self, observers: list[EpisodeObserver]) -> None: ...

    @abc.abstractmethod
    def seen(self) -> Seen: ...

    @abc.abstractmethod
    def _reset(self, slot: int, seed: int) -> None: ...

    @abc.abstractmethod
    def _episode_length(self, slot: int) -> int: ...

    @abc.abstractmethod
    def _note_crash(self, slot: int) -> None:
        """The slot's env has raised, and is about to be replaced."""

    @property
    def _learns_from_crashes(self) -> bool:
        """Not if clipping would shrink the penalty below the costs that it stands for, since a crash would then pay."""
        has_costs = any(lowest < 0 for lowest in self._lowest_returns.values())
        return self._counts_crashes and not (self._settings.clip_rewards and has_costs)

    @abc.abstractmethod
    def load_weights(self, snapshots: Mapping[str, Snapshot]) -> Any:
        """In the form that `sample` and `evaluate` take. All the workers of a process share that."""

    @abc.abstractmethod
    def sample(self, weights: Any, snapshots: Mapping[str, Snapshot], steps: int) -> Sample:
        """Take `steps` steps in each env, and with complete episodes go on until each has ended its own.

        The global generators must be this worker's.
        """

    @property
    def _notes_origins(self) -> bool:
        return bool(self._observer and self._observer.revises and not self._recipe.is_evaluation)

    def revised_sample(self, weights: Any, snapshots: Mapping[str, Snapshot], steps: int) -> Sample:
        """As `sample`, with any changes that the observer makes."""
        sample = self.sample(weights, snapshots, steps)
        if self._observer and self._observer.revises:
            return sample._replace(fragments=self._observer.revised(sample.fragments))
        return sample

    @abc.abstractmethod
    def evaluate(
        self, weights: Any, snapshots: Mapping[str, Snapshot], number: int, quota: Quota
    ) -> list[EpisodeSummary]:
        """Evaluation `number` plays the same episodes whatever came before."""

    def _evaluated(self, finished: list[EpisodeSummary], quota: Quota) -> list[EpisodeSummary]:
        """Those that the quota asked for, with the cut ones marked. The reset after the last may have crashed too."""
        episodes: list[EpisodeSummary] = []
        limit = None if self._adapted[0].time_limit else self._owner.default_limit
        steps = 0
        for episode in finished:
            if quota.is_met(len(episodes), steps):
                break
            episodes.append(dataclasses.replace(episode, cut=episode.length == limit))
            steps += episode.length
        return episodes

    def evaluate_alike(self, weights: Any, snapshots: Mapping[str, Snapshot], quota: Quota) -> list[EpisodeSummary]:
        """Each episode has streams of its own, so it begins alike however long the earlier ones were."""
        played, steps = list[EpisodeSummary](), quota.steps
        while len(played) < quota.episodes and steps > 0:
            if not (found := self.evaluate(weights, snapshots, len(played), Quota(1, steps))):
                break
            played.append(found[0])
            steps -= found[0].length
        return played

    def _require_to_end(self, length: int) -> None:
        if length > MOST_EPISODE_STEPS:
            raise EnvError(
                f"batch_mode='complete_episodes' waits for each episode to end, and one of {self._name} has run for "
                f"{MOST_EPISODE_STEPS:,} steps. Set `horizon`, or use 'truncate_episodes'."
            )

    def save(self) -> State:
        if self._recipe.is_evaluation:  # each evaluation seeds its own streams and episodes
            return {"env": self._save_between_episodes()} | self._save_user_state()
        slots = [self._save_slot(slot) for slot in range(self._slots)]
        counts = {"restarts": self._owner.restarts, "lowest_returns": dict(self._lowest_returns)}
        return self.streams.save() | counts | {"slots": slots} | self._save_user_state()

    def env_changes(self) -> State:
        """What the user's code has set on the envs."""
        return self._parameters.save() | self.env_watch.save()

    def _save_user_state(self) -> State:
        """What the user's code has done to the envs, and what its callbacks in this worker remember."""
        state = self.env_changes()
        if self._observer:
            state["callbacks"] = self._observer.save()
        if self.user_attributes:
            state["attributes"] = {name: live_state.capture_value(vars(self)[name]) for name in self.user_attributes}
        return state

    @contextlib.contextmanager
    def _restoring_user_state(self, saved: State) -> Iterator[None]:
        """Callbacks see replayed episodes for a second time, so they get their state back both before and after."""
        self._load_user_memory(saved)
        with self._parameters.replaying(saved):
            with self.streams.global_random:
                self.env_watch.begin_replay(saved)
            yield
            with self.streams.global_random:
                self.env_watch.end_replay(saved)
        self._load_user_memory(saved)

    def _load_user_memory(self, saved: State) -> None:
        if self._observer and "callbacks" in saved:
            self._observer.load(saved["callbacks"])
        for name, stored in saved.get("attributes", {}).items():
            if live_state.is_whole(stored):
                self.user_attributes.add(name)
                vars(self)[name] = live_state.restore_value(stored, None)
            else:
                notify(f"worker.{name} is not restored, since it is not data. Set it again in on_checkpoint_loaded.")

    @abc.abstractmethod
    def _save_between_episodes(self) -> Any: ...

    @abc.abstractmethod
    def _load_between_episodes(self, saved: Any) -> None: ...

    @abc.abstractmethod
    def _save_slot(self, slot: int) -> State: ...

    @abc.abstractmethod
    def _can_restore(self, saved: State) -> bool:
        """Whether a worker of this kind saved it."""

    @abc.abstractmethod
    def _restore_slot(self, slot: int, saved: State) -> str:
        """Returns why that failed, or nothing."""

    def _restore_slots(self, saved: State) -> list[str]:
        """Returns, for each slot, why that failed, or nothing."""
        problems = []
        with self._watchdog, self._restoring_user_state(saved):
            for slot, own in enumerate(saved["slots"]):
                try:
                    problems.append(self._restore_slot(slot, own))
                except (Exception, SystemExit) as error:
                    problems.append(f"replaying it raised {type(error).__name__}: {error}")
        return problems

    def _restore(self, saved: State) -> None:
        streams = self.streams
        streams.place = (*streams.place[:-1], saved["generation"])
        problems = self._restore_slots(saved)
        streams.load(saved)
        self._owner.restarts = saved["restarts"]
        self._lowest_returns = dict(saved.get("lowest_returns", {}))
        for slot, problem in enumerate(problems):
            if problem:
                notify(
                    f"An episode of {self._name} that was in progress could not be restored: {problem}. A new one "
                    "was started, so training goes on, but not bit for bit as it would have.",
                    topic="episode not restored",
                )
                with streams.global_random, self._watchdog:
                    self._reset(slot, streams.draw_seed())

    @property
    def provenance(self) -> Provenance:
        return of_env(self._adapted[0].unwrapped)

    @property
    def envs(self) -> list[Any]:
        """The user's own objects."""
        self.env_watch.note_access()
        return [own for env in self._adapted for own in env.sub_envs]

    @property
    def env(self) -> Any:
        self.env_watch.note_access()
        return self._adapted[0].env

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]:
        return [func(env) for env in self.envs]

    def apply(self, func: Callable[[Any], Any], setup: Setup) -> Any:
        with self.streams.global_random, self.env_watch.of_function(setup):
            if setup is Setup.NO:
                return func(self)
            with self._parameters.setting_up(is_repeated=setup is Setup.REPEATED):
                return func(self)

    def close(self) -> None:
        while self._adapted:
            self._adapted.pop().close()
