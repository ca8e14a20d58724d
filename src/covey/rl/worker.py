"""A logical worker: its envs, its random streams and its share of each batch. It computes the same anywhere."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from covey.common.arrays import Array, Doubles
from covey.common.errors import CoveyError, EnvError
from covey.common.global_random import GlobalRandom
from covey.common.notices import notify
from covey.common.tracebacks import describe_failure
from covey.common.watchdog import Watchdog
from covey.envs.adapter import AdaptedEnv
from covey.envs.observations import BadValueError
from covey.envs.random_play import as_reward
from covey.envs.source import EnvContext
from covey.envs.spaces import SpaceData
from covey.rl import replay
from covey.rl.actor import Actor, NativeActor
from covey.rl.blueprint import Blueprint
from covey.rl.episodes import EpisodeObserver, InfoMetrics
from covey.rl.fragment import EpisodeSummary, Fragment
from covey.rl.kernels.acting import ALL_WELL
from covey.rl.lane import Lane
from covey.rl.learner_choice import require_torch
from covey.rl.recipe import WorkerRecipe
from covey.rl.streams import Purpose, stream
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
        self._uses_globals: bool | None = None  # known after the first fragment, and once true, true for good
        self._restarts = self._faults_in_a_row = 0
        self._envs: list[AdaptedEnv] = []
        try:
            with self._globals:
                for index in range(1 if recipe.is_evaluation else self._settings.num_envs_per_worker):
                    self._envs.append(self._make_env(index))
                self._build_lanes()
            if saved and not recipe.is_evaluation:
                self._restore(saved)
            elif saved or not recipe.is_evaluation:
                with self._globals, self._watchdog:
                    for lane in self._lanes:
                        self._begin_episode(lane, self._env_seed(lane))
                        replay.restore_env(lane, saved and saved["env"])
        except BaseException:
            self.close()
            raise

    def _seed_streams(self, generation: int) -> None:
        self._place: tuple[int, ...] = (self._recipe.is_evaluation, self.worker_index, generation)
        self._rng = np.random.default_rng(stream(self._settings.seed, Purpose.NOISE, *self._place))
        self._globals = GlobalRandom(stream(self._settings.seed, Purpose.GLOBALS, *self._place))

    def _env_seed(self, lane: Lane) -> int:
        return int(stream(self._settings.seed, Purpose.ENV, *self._place, lane.index).generate_state(1)[0] >> 1)

    def env_context(self, index: int) -> EnvContext:
        recipe = self._recipe
        return EnvContext(recipe.source.config, self.worker_index, index, recipe.num_workers, self._is_replacement)

    def _make_env(self, index: int) -> AdaptedEnv:
        return self._recipe.source.make(self.env_context(index))

    def _build_lanes(self) -> None:
        settings, recipe, first = self._settings, self._recipe, self._envs[0]
        self.blueprint = Blueprint.of(settings, first.observation_space, first.action_space)
        self._actor = self._new_actor()
        observers: list[EpisodeObserver] = [InfoMetrics(settings.info_metrics)] if settings.info_metrics else []
        observers += [recipe.observer(self)] if recipe.observer else []
        self._lanes = [
            Lane(index, self._actor, observers, lambda: (settings.seed, self._place))
            for index in range(len(self._envs))
        ]
        for lane, env in zip(self._lanes, self._envs, strict=True):
            self._attach(lane, env)

    def _new_actor(self) -> Actor:
        arguments = self.blueprint, len(self._envs), self._recipe.explore, not self._recipe.is_evaluation
        if not self.blueprint.design:
            return NativeActor(*arguments)
        require_torch(f"The network ({self.blueprint.design})")
        from covey.rl.with_torch.actor import TorchActor

        return TorchActor(*arguments, self._settings)

    def load_weights(self, parameters: Any) -> Any:
        return self._actor.load(parameters)

    def _attach(self, lane: Lane, env: AdaptedEnv) -> None:
        lane.attach(env, self._settings.evaluation_max_episode_steps if self._recipe.is_evaluation else None)
        for observer in lane.observers:
            observer.on_env_created(env.env, lane.index)

    def spaces(self) -> list[tuple[SpaceData, SpaceData]]:
        return [(env.observation_space, env.action_space) for env in self._envs]

    def sample(self, weights: Any, filter_moments: Doubles, steps: int) -> Fragment:
        """Take `steps` steps in each env, and with complete episodes go on until each has ended its own."""
        lanes, restarts_before = self._lanes, self._restarts
        self._begin_fragment(weights, filter_moments)
        started = perf_counter()
        with self._globals:
            self._advance(lanes, steps)
            for lane in lanes:
                while len(lane.rewards) < steps:  # a broken episode was dropped
                    self._advance([lane], steps - len(lane.rewards))
                if self._settings.batch_mode == "complete_episodes":
                    self._finish_episode(lane)
        seconds = perf_counter() - started
        self._uses_globals = self._uses_globals or self._globals.was_used()

        records, start, endings = [], 0, np.zeros(sum(len(lane.rewards) for lane in lanes), np.uint8)
        for lane in lanes:
            try:
                records.append(lane.end_fragment(self._settings.max_replay_steps))
            except BadValueError as error:
                raise self._located(lane, error) from None
            for row, ending in lane.endings.items():
                endings[start + row] = ending
            start += len(lane.rewards)
        finals = [row for lane in lanes for row in lane.final_observations]
        return Fragment(
            records=np.concatenate(records),
            rewards=np.array([reward for lane in lanes for reward in lane.rewards]),
            endings=endings,
            final_observations=np.array(finals, np.float32).reshape(-1, self.blueprint.input_width),
            rows_per_env=np.array([len(lane.rewards) for lane in lanes], np.int64),
            episodes=[episode for lane in lanes for episode in lane.finished],
            moments=self._actor.new_moments(),
            env_seconds=seconds - self._inference_seconds,
            inference_seconds=self._inference_seconds,
            restarts=self._restarts - restarts_before,
        )

    def _begin_fragment(self, weights: Any, filter_moments: Doubles) -> None:
        self._actor.begin(weights, filter_moments)
        self._inference_seconds = 0.0
        for lane in self._lanes:
            lane.begin_fragment()

    def _finish_episode(self, lane: Lane) -> None:
        while lane.length:
            if lane.length > MOST_EPISODE_STEPS:
                raise EnvError(
                    f"batch_mode='complete_episodes' waits for each episode to end, and one of {lane.env.name} has "
                    f"run for {MOST_EPISODE_STEPS:,} steps. Set `horizon`, or use 'truncate_episodes'."
                )
            self._advance([lane], STRETCH, until_episode_ends=True)

    def evaluate(
        self, weights: Any, filter_moments: Doubles, number: int, episodes: float, steps: float
    ) -> list[EpisodeSummary]:
        """Play whole episodes up to either count. Evaluation `number` plays the same ones whatever came before."""
        lane, finished = self._lanes[0], list[EpisodeSummary]()
        if not (episodes and steps):
            return finished
        self._seed_streams(number)
        with self._globals:
            self._begin_episode(lane, self._env_seed(lane))
            while len(finished) < episodes and steps > 0:
                self._begin_fragment(weights, filter_moments)
                self._advance([lane], int(min(STRETCH, steps)), until_episode_ends=True)
                finished += lane.finished
                steps -= len(lane.rewards)
        if not lane.env.time_limit and any(episode.length == lane.limit for episode in finished):
            notify(
                f"An evaluation episode had not ended after {lane.limit:,} steps, and was cut there. If that is "
                "too soon, raise evaluation(evaluation_max_episode_steps=...)."
            )
        return finished

    def _advance(self, lanes: Sequence[Lane], steps: int, until_episode_ends: bool = False) -> None:
        """The hot loop. Whatever is not needed on an ordinary step happens in other methods."""
        actor, watchdog, first, last = self._actor, self._watchdog, lanes[0].index, lanes[-1].index + 1
        act, decode, everything = actor.prepare(first, last, steps, self._rng), actor.decode, slice(None)
        chosen, is_observed, inference_seconds = actor.chosen[first:last], bool(lanes[0].observers), 0.0
        now = perf_counter()
        for step in range(steps):
            while (suspect := act()) != ALL_WELL:
                self._inspect(self._lanes[suspect])
            actions = decode(chosen)
            inference_seconds += perf_counter() - now
            for lane, action in zip(lanes, actions):  # noqa: B905
                try:
                    observation, reward, terminated, truncated, info = lane.env.step(action)
                    lane.length += 1
                    if type(reward) is not float or reward - reward:  # which NaN and infinity make true
                        reward = as_reward(reward)
                    lane.rewards.append(reward)
                    lane.total_reward += reward
                    if is_observed:
                        lane.observe_step(action, observation, reward, info)
                    if terminated or truncated or lane.length == lane.limit:
                        self._end_episode(lane, observation, terminated)
                    else:
                        try:
                            lane.sink[everything] = observation
                        except (TypeError, ValueError, NotImplementedError):
                            lane.write_slowly(observation)
                except (Exception, SystemExit) as error:
                    self._restart(lane, error)
                    actor.draw_noise(lane.index, lane.index + 1, steps - step - 1, self._rng)
                if (now := perf_counter()) > watchdog.feed_after:
                    watchdog.feed()
            if until_episode_ends and not lanes[0].length:
                break
        self._inference_seconds += inference_seconds

    def _end_episode(self, lane: Lane, observation: Any, terminated: bool) -> None:
        lane.end_episode(observation, terminated)
        self._faults_in_a_row = 0
        self._watchdog.feed()
        lane.begin_episode(None, self._global_state)

    def _global_state(self) -> Array | None:
        """Copying it at every reset costs as much as several steps, so that is done only for envs that need it."""
        return None if self._uses_globals is False or self._recipe.is_evaluation else self._globals.save_live()

    def _begin_episode(self, lane: Lane, seed: int) -> None:
        try:
            self._watchdog.feed()
            lane.begin_episode(seed, self._global_state)
        except (Exception, SystemExit) as error:
            self._restart(lane, error)

    def _where(self, lane: Lane) -> str:
        role = "evaluation worker" if self._recipe.is_evaluation else "worker"
        return f"{role} {self.worker_index}, env {lane.index}, step {lane.length} of episode {lane.episodes_begun}"

    def _located(self, lane: Lane, error: BadValueError) -> EnvError:
        return EnvError(f"{lane.env.name} ({self._where(lane)}): {error}.")

    def _inspect(self, lane: Lane) -> None:
        try:
            self._actor.encoder.inspect(lane.row, self._where(lane))
        except BadValueError as error:
            raise self._located(lane, error) from None

    def _restart(self, lane: Lane, error: BaseException) -> None:
        """Replace an env that raised, and start a fresh episode, so that the same steps do not break it again."""
        if isinstance(error, BadValueError):
            raise self._located(lane, error) from None
        if isinstance(error, CoveyError):
            raise error
        self._restarts += 1
        self._faults_in_a_row += 1
        what = f"{lane.env.name} raised {type(error).__name__}: {error} ({self._where(lane)})"
        if refusal := self._recipe.why_not_restart(self._restarts, self._faults_in_a_row):
            raise EnvError(f"{what}. {refusal}") from error
        notify(f"{what}. It was restarted, and that episode dropped.\n{describe_failure(error)}", topic="env restarted")
        lane.drop_episode()
        self._watchdog.feed()
        self._envs.pop(lane.index).close()
        self._is_replacement = True
        with self._watchdog.paused():
            self._envs.insert(lane.index, self._make_env(lane.index))
        self._attach(lane, self._envs[lane.index])
        self._begin_episode(lane, int(self._rng.integers(2**31)))

    def save(self) -> State:
        if self._recipe.is_evaluation:  # each evaluation seeds its own streams and episodes
            return {"env": replay.save_env(self._lanes[0])}
        return {
            "rng": self._rng.bit_generator.state,
            "globals": self._globals.save(),
            "uses_globals": self._uses_globals,
            "restarts": self._restarts,
            "generation": self._place[-1],
            "lanes": [replay.save_lane(lane) for lane in self._lanes],
        }

    def _restore(self, saved: State) -> None:
        problems, self._place = [], (*self._place[:-1], saved.get("generation", 0))
        with self._watchdog:
            for lane, saved_lane in zip(self._lanes, saved["lanes"], strict=True):
                try:
                    problems.append(replay.restore_lane(lane, saved_lane, self._globals, self._watchdog.feed))
                except (Exception, SystemExit) as error:
                    problems.append(f"replaying it raised {type(error).__name__}: {error}")
        self._rng.bit_generator.state = saved["rng"]
        self._globals.load(saved["globals"])
        self._uses_globals, self._restarts = saved["uses_globals"], saved["restarts"]
        for lane, problem in zip(self._lanes, problems, strict=True):
            if problem:
                notify(
                    f"An episode of {lane.env.name} that was in progress could not be restored: {problem}. A new one "
                    "was started, so training goes on, but not bit for bit as it would have.",
                    topic="episode not restored",
                )
                with self._globals, self._watchdog:
                    self._begin_episode(lane, int(self._rng.integers(2**31)))

    @property
    def envs(self) -> list[Any]:
        return [env.env for env in self._envs]

    @property
    def env(self) -> Any:
        return self._envs[0].env

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]:
        return [func(env) for env in self.envs]

    def apply(self, func: Callable[["RolloutWorker"], Any]) -> Any:
        with self._globals:
            return func(self)

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()
