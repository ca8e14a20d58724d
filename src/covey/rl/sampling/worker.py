"""A logical worker: its envs, its random streams and its share of each batch. It computes the same anywhere."""

import functools
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from covey.common.arrays import Array
from covey.common.errors import EnvError
from covey.common.global_random import GlobalRandom
from covey.common.notices import notify
from covey.common.watchdog import Watchdog
from covey.envs.adapter import AdaptedEnv
from covey.envs.batch.episode_restore import DIFFERS
from covey.envs.batch.episodes import EpisodeObserver, InfoMetrics
from covey.envs.batch.gymnasium_batch import GymnasiumBatch, Owner
from covey.envs.batch.protocol import BROKEN, Ending, EnvBatch, EpisodeSummary
from covey.envs.source import EnvContext
from covey.envs.spaces import SpaceData
from covey.rl.data.fragment import DEFAULT_POLICY, Fragment, Sample
from covey.rl.kernels.acting import ALL_WELL
from covey.rl.sampling.actor import Actor, NativeActor
from covey.rl.sampling.recipe import Snapshot, WorkerRecipe
from covey.rl.sampling.rollout import NotFiniteError
from covey.rl.streams import Purpose, stream
from covey.rl.with_torch import require_torch
from covey.store.state import State

MOST_EPISODE_STEPS = 1_000_000
STRETCH = 256  # steps prepared at a time when it is not known how many are needed


class RolloutWorker:
    def __init__(
        self, recipe: WorkerRecipe, worker_index: int, generation: int, saved: State | None, watchdog: Watchdog
    ) -> None:
        """`generation` makes a replacement worker play other episodes than the one that it replaces."""
        self.worker_index, self._recipe, self._settings = worker_index, recipe, recipe.settings
        self._watchdog, self._is_replacement = watchdog, generation > 0
        self._seed_streams(generation)
        self._uses_globals: bool | None = None  # known after the first fragments, and once true, true for good
        self._slots = 1 if recipe.is_evaluation else self._settings.num_envs_per_worker
        self._is_even = True  # whether all slots have equally many rows in the fragment
        self._inference_seconds = 0.0
        with self.global_random:
            self._envs: EnvBatch = GymnasiumBatch(self._slots, self._as_owner())
        try:
            with self.global_random:
                self._connect()
            if saved and not recipe.is_evaluation:
                self._restore(saved)
            elif saved or not recipe.is_evaluation:
                with self.global_random, self._watchdog:
                    for slot in range(self._slots):
                        self._reset(slot, self._env_seed(slot))
                        self._envs.load_between_episodes(slot, saved and saved["env"])
        except BaseException:
            self.close()
            raise

    def _seed_streams(self, generation: int) -> None:
        self._place: tuple[int, ...] = (self._recipe.is_evaluation, self.worker_index, generation)
        self._rng = np.random.default_rng(stream(self._settings.seed, Purpose.NOISE, *self._place))
        self.global_random = GlobalRandom(stream(self._settings.seed, Purpose.GLOBALS, *self._place))

    def _env_seed(self, slot: int) -> int:
        return int(stream(self._settings.seed, Purpose.ENV, *self._place, slot).generate_state(1)[0] >> 1)

    def _draw_seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _as_owner(self) -> Owner:
        is_evaluation = self._recipe.is_evaluation
        return Owner(
            f"{'evaluation worker' if is_evaluation else 'worker'} {self.worker_index}",
            self._make_env,
            self._watchdog,
            lambda: (self._settings.seed, self._place),
            self._draw_seed,
            self._global_state,
            self._recipe.why_not_restart,
            self._settings.evaluation_max_episode_steps if is_evaluation else None,
        )

    def env_context(self, index: int) -> EnvContext:
        recipe = self._recipe
        return EnvContext(recipe.source.config, self.worker_index, index, recipe.num_workers, self._is_replacement)

    def _make_env(self, index: int, is_replacement: bool) -> AdaptedEnv:
        self._is_replacement |= is_replacement
        return self._recipe.source.make(self.env_context(index))

    def _global_state(self) -> Array | None:
        """Copying it at every reset costs as much as several steps, so that is done only for envs that need it."""
        return None if self._uses_globals is False or self._recipe.is_evaluation else self.global_random.save_live()

    def note_use_of_globals(self) -> None:
        """Call this after sampling, once the caller's global generators are back."""
        self._uses_globals = self._uses_globals or self.global_random.was_used()

    def _connect(self) -> None:
        settings, recipe = self._settings, self._recipe
        description = recipe.describe(settings, self._envs.spaces()[0])
        observers: list[EpisodeObserver] = [InfoMetrics(settings.info_metrics)] if settings.info_metrics else []
        observers += [recipe.observer(self)] if recipe.observer else []
        encoder = description.new_encoder()
        self._envs.connect(encoder, description.new_decoder(), observers)
        kind: type[Actor] = NativeActor
        if not description.is_mlp:
            require_torch(f"The network ({description.body})")
            from covey.rl.sampling.torch_actor import TorchActor

            kind = TorchActor
        self.actor = kind(description, encoder, self._envs, recipe)
        self._rollout = self.actor.rollout
        self._no_observations = np.zeros((0, self.actor.recorded_width), np.float32)

    def spaces(self) -> list[tuple[SpaceData, SpaceData]]:
        return self._envs.spaces()

    def _reset(self, slot: int, seed: int) -> None:
        self._envs.reset(slot, seed)
        self._rollout.drop_episode(slot)
        self.actor.begin_episode(slot)

    def sample(self, weights: Any, snapshot: Snapshot, steps: int) -> Sample:
        """Take `steps` steps in each env, and with complete episodes go on until each has ended its own.

        The global generators must be this worker's.
        """
        actor, envs, restarts_before, started = self.actor, self._envs, self._envs.restarts, perf_counter()
        actor.begin(weights, snapshot)
        self._inference_seconds, self._is_even = 0.0, self._settings.batch_mode == "truncate_episodes"
        self._advance(0, self._slots, 0, steps)
        rows = steps * self._slots if self._is_even else sum(self._complete(slot, steps) for slot in range(self._slots))
        try:
            records, rewards, endings, spans, truncated = self._rollout.close_fragment(rows)
        except NotFiniteError as error:
            envs.inspect(error.slot)
            raise
        finals = np.array(truncated) if truncated else self._no_observations
        fragment = Fragment(records, rewards, endings, spans, finals, actor.last_observations(), actor.new_moments())
        restarts, seconds = envs.restarts - restarts_before, perf_counter() - started
        return Sample(
            {DEFAULT_POLICY: fragment}, rows, envs.take_finished(), restarts, seconds, self._inference_seconds
        )

    def _complete(self, slot: int, steps: int) -> int:
        """Returns its rows."""
        while (rows := self._rollout.rows(slot)) < steps:  # a broken episode was dropped
            self._advance(slot, slot + 1, rows, steps - rows)
        while self._settings.batch_mode == "complete_episodes" and (length := self._envs.progress(slot)[0]):
            if length > MOST_EPISODE_STEPS:
                raise EnvError(
                    f"batch_mode='complete_episodes' waits for each episode to end, and one of {self._envs.name} has "
                    f"run for {MOST_EPISODE_STEPS:,} steps. Set `horizon`, or use 'truncate_episodes'."
                )
            self._advance(slot, slot + 1, self._rollout.rows(slot), STRETCH, until_episode_ends=True)
        return self._rollout.rows(slot)

    def evaluate(
        self, weights: Any, snapshot: Snapshot, number: int, episodes: float, steps: float
    ) -> list[EpisodeSummary]:
        """Play whole episodes up to either count. Evaluation `number` plays the same ones whatever came before."""
        finished: list[EpisodeSummary] = []
        if not (episodes and steps):
            return finished
        self._seed_streams(number)
        self._rollout.drifts[:] = 0
        with self.global_random:
            self._reset(0, self._env_seed(0))
            self.actor.begin(weights, snapshot)
            while len(finished) < episodes and steps > 0:
                self._rollout.clear()
                self._advance(0, 1, 0, int(min(STRETCH, steps)), until_episode_ends=True)
                finished += self._envs.take_finished()
                steps -= self._rollout.rows(0)
        return finished

    def _advance(self, first: int, last: int, start: int, steps: int, until_episode_ends: bool = False) -> None:
        """The hot loop, for slots that each have `start` rows."""
        actor, envs, rollout = self.actor, self._envs, self._rollout
        act, chosen, inference_seconds = actor.prepare(first, last, start + steps), rollout.chosen[first:last], 0.0
        if self._recipe.explore:
            rollout.draw_noise(first, last, start, steps, self._rng)
        for step in range(steps):
            before = perf_counter()
            while (suspect := act()) != ALL_WELL:
                envs.inspect(suspect)
            inference_seconds += perf_counter() - before
            endings = envs.step(first, last, chosen)
            if actor.needs_rewards:
                actor.note_rewards(first, last)
            if endings:
                self._note_endings(endings, steps - step - 1)
                if until_episode_ends:
                    break
        self._inference_seconds += inference_seconds

    def _note_endings(self, endings: Sequence[Ending], steps_left: int) -> None:
        actor, rollout = self.actor, self._rollout
        for slot, how, final in endings:
            if how == BROKEN:
                rollout.drop_episode(slot)
                self._is_even = False
            else:
                rollout.end_episode(slot, how, None if final is None else actor.as_recorded(slot, final))
            actor.begin_episode(slot)
        for slot in dict.fromkeys(ending.slot for ending in endings if ending.how == BROKEN and self._recipe.explore):
            rollout.draw_noise(slot, slot + 1, rollout.rows(slot), steps_left, self._rng)

    def save(self) -> State:
        if self._recipe.is_evaluation:  # each evaluation seeds its own streams and episodes
            return {"env": self._envs.save_between_episodes(0)}
        return {
            "rng": self._rng.bit_generator.state,
            "globals": self.global_random.save(),
            "uses_globals": self._uses_globals,
            "restarts": self._envs.restarts,
            "generation": self._place[-1],
            "drifts": self._rollout.drifts.copy(),
            "slots": [self._save_slot(slot) for slot in range(self._slots)],
        }

    def _save_slot(self, slot: int) -> State:
        actor = self.actor
        ours = {
            "actions": self._rollout.played(slot),
            "checksum": actor.checksum(slot),
            "memory": actor.save_memory(slot),
        }
        return self._envs.save(slot) | ours

    def _restore(self, saved: State) -> None:
        self._place = (*self._place[:-1], saved["generation"])
        with self._watchdog:
            problems = [self._restore_slot(*pair) for pair in enumerate(saved["slots"])]
        self._rng.bit_generator.state = saved["rng"]
        self.global_random.load(saved["globals"])
        self._uses_globals, self._envs.restarts = saved["uses_globals"], saved["restarts"]
        self._rollout.drifts[:] = saved["drifts"]
        for slot, problem in enumerate(problems):
            if problem:
                notify(
                    f"An episode of {self._envs.name} that was in progress could not be restored: {problem}. A new one "
                    "was started, so training goes on, but not bit for bit as it would have.",
                    topic="episode not restored",
                )
                with self.global_random, self._watchdog:
                    self._reset(slot, self._draw_seed())

    def _restore_slot(self, slot: int, saved: State) -> str:
        """Returns why that failed, or nothing."""
        try:
            if problem := self._envs.load(
                slot, saved, self.global_random, functools.partial(self._before_replay, slot)
            ):
                return problem
        except (Exception, SystemExit) as error:
            return f"replaying it raised {type(error).__name__}: {error}"
        self._rollout.set_played(slot, saved["actions"])
        if saved.get("memory") is not None:  # older weights made it, so replaying cannot
            self.actor.load_memory(slot, saved["memory"])
        return "" if self.actor.checksum(slot) == saved["checksum"] else DIFFERS

    def _before_replay(self, slot: int) -> None:
        self._watchdog.feed()
        self.actor.fold_observation(slot)

    @property
    def envs(self) -> list[Any]:
        return self._envs.envs

    @property
    def env(self) -> Any:
        return self.envs[0]

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]:
        return [func(env) for env in self.envs]

    def apply(self, func: Callable[["RolloutWorker"], Any]) -> Any:
        with self.global_random:
            return func(self)

    def close(self) -> None:
        self._envs.close()
