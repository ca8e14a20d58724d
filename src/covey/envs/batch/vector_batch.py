"""A vector env as a batch. Python runs for each step and each episode, but only observers cost more for each env."""

import math
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from covey.common.arrays import Array, Floats, Ints
from covey.common.global_random import GlobalRandom
from covey.common.wording import brief
from covey.envs.batch import episode_restore
from covey.envs.batch.episodes import EpisodeObserver
from covey.envs.batch.owner import Owner
from covey.envs.batch.protocol import BROKEN, CONTINUES, TERMINATED, TRUNCATED, Ending, EpisodeSummary
from covey.envs.batch.slot import EnvSlot
from covey.envs.durations import StepDurations
from covey.envs.observations import BadValueError, ObservationEncoder
from covey.envs.random_play import as_reward
from covey.envs.snapshot import Snapshots
from covey.envs.spaces import SpaceData
from covey.envs.vector import DISABLED, NEXT_STEP, VectorEnvAdapter
from covey.store.state import State

NO_STATE = "a vector env cannot replay one env's episode, and this one has no get_state() and set_state()"


class VectorBatch:
    """An env that is reset at its next step ignores that step's action. Its slot is idle meanwhile, and has no row.

    That step then gives an `Ending` that says CONTINUES.
    """

    is_idle: Ints  # set by whoever acts

    def __init__(self, envs: list[Any], owner: Owner) -> None:
        """The list, of one vector env, stays its owner's."""
        self._envs, self._owner, self.name = envs, owner, envs[0].name
        self._size, self._steps, self._idle = envs[0].size, 0, list[int]()
        self._finished: list[EnvSlot] = []
        self._culprit = 0  # the slot that a bad value is from

    @property
    def _env(self) -> VectorEnvAdapter:
        return self._envs[0]  # type: ignore[no-any-return]

    @property
    def active(self) -> int:
        return int(self._size - len(self._idle))

    def spaces(self) -> list[tuple[SpaceData, SpaceData]]:
        return [(self._env.observation_space, self._env.action_space)]

    def connect(
        self, encoder: ObservationEncoder, decode: Callable[[Floats], Any], observers: Sequence[EpisodeObserver]
    ) -> None:
        """`decode` gives the actions of all envs as one batch."""
        self._encoder, self._decode, self._is_observed = encoder, decode, bool(observers)
        self.observations, self.rewards = np.zeros((self._size, encoder.width), np.float32), np.zeros(self._size)
        self._returns, self._begun_at = np.zeros(self._size), [0] * self._size
        rows = enumerate(self.observations)
        self._slots = [EnvSlot(index, row, encoder, observers, self._owner.identity) for index, row in rows]
        self._slots[0].attach(self._env, None)

    def reset(self, slot: int, seed: int) -> None:
        """Slot 0 stands for all."""
        if not slot:
            try:
                self._owner.watchdog.feed()
                observations, infos = self._env.reset_all(seed)
                self._idle, self.is_idle[:] = [], 0
                self._write(observations, ())
                self._begin(range(self._size), observations, infos)
            except (Exception, SystemExit) as error:
                self._restart(error)

    def _restart(self, error: BaseException) -> list[Ending]:
        self._owner.replace_env(self._told(self._culprit if isinstance(error, BadValueError) else 0), error, self._envs)
        self.reset(0, self._owner.draw_seed())
        return [Ending(slot, BROKEN) for slot in range(self._size)]

    def _told(self, slot: int) -> EnvSlot:
        own = self._slots[slot]
        own.env, (own.length, own.total_reward) = self._env, self.progress(slot)
        return own

    def _begin(self, slots: Sequence[int], observations: Any, infos: Any) -> None:
        for slot in slots:
            self._begun_at[slot], self._returns[slot] = self._steps, 0.0
            self._slots[slot].episodes_begun += 1
            if self._is_observed:
                self._slots[slot].open_episode(
                    self._env.observation_of(observations, slot), self._env.info_of(infos, slot)
                )

    def _write(self, observations: Any, unused: Sequence[int]) -> None:
        if not self._env.write_rows(self._encoder, observations, self.observations):
            for slot in sorted(set(range(self._size)).difference(unused)):
                self._culprit = slot
                try:
                    observation = self._env.observation_of(observations, slot)
                except (LookupError, TypeError):
                    raise BadValueError(f"{brief(observations)} is no batch of {self._size} observations") from None
                self._encoder.write(observation, self.observations[slot])

    def step(self, first: int, last: int, actions: Floats) -> Sequence[Ending]:
        try:
            return self._step(self._decode(actions))
        except (Exception, SystemExit) as error:
            return self._restart(error)
        finally:
            if perf_counter() > self._owner.watchdog.feed_after:
                self._owner.watchdog.feed()

    def _step(self, actions: Any) -> list[Ending]:
        env, woken, self._culprit = self._env, self._idle, 0
        observations, rewards, terminated, truncated, infos = env.step_all(actions)
        self._steps += 1
        self._take_rewards(rewards)
        terminated = self._per_env("terminated", terminated)
        has_ended = needs_reset = terminated | self._per_env("truncated", truncated)
        if env.time_limit:
            has_ended = has_ended | (self._steps - np.array(self._begun_at) >= env.time_limit)
            needs_reset = has_ended if env.resets_at_time_limit else needs_reset
        if env.never_terminates:
            terminated = np.zeros(self._size, bool)
        ended: list[int] = has_ended.nonzero()[0].tolist()
        if self._is_observed:
            self._observe(actions, observations, infos, {*range(self._size)}.difference(woken), has_ended)
        endings = [self._end(slot, bool(terminated[slot]), observations, infos) for slot in ended]
        if ended and env.mode == DISABLED:
            observations, infos = env.reset_ended(needs_reset)
        if env.mode != NEXT_STEP:
            self._write(observations, ())
            self._begin(ended, observations, infos)
            return endings
        self._write(observations, ended)
        if woken or ended:
            self._idle, self.is_idle[:] = ended, has_ended
            self._begin(woken, observations, infos)
        return endings + [Ending(slot, CONTINUES) for slot in woken]

    def _per_env(self, name: str, values: Any, dtype: Any = bool) -> Array:
        try:
            array = np.asarray(values, dtype)
            return array if array.shape == (self._size,) else array.reshape(self._size)
        except (TypeError, ValueError):
            raise BadValueError(f"{name} is {brief(values)}, not one value for each of {self._size} envs") from None

    def _take_rewards(self, rewards: Any) -> None:
        self.rewards[:] = self._per_env("rewards", rewards, None)
        self._returns += self.rewards
        if not math.isfinite(self.rewards.dot(self.rewards)):
            for slot in sorted(set(range(self._size)).difference(self._idle)):
                self._culprit = slot
                as_reward(self.rewards[slot])

    def _observe(self, actions: Any, observations: Any, infos: Any, slots: set[int], has_ended: Array) -> None:
        env = self._env
        for slot in sorted(slots):
            if has_ended[slot]:
                observation, info = env.final_observation(observations, infos, slot), env.final_info(infos, slot)
            else:
                observation, info = env.observation_of(observations, slot), env.info_of(infos, slot)
            self._slots[slot].observe_step(env.action_of(actions, slot), observation, float(self.rewards[slot]), info)

    def _end(self, slot: int, terminated: bool, observations: Any, infos: Any) -> Ending:
        self._culprit, final = slot, None
        if self.is_idle[slot]:
            raise BadValueError(f"its autoreset_mode is {NEXT_STEP}, but this env has ended at the step that resets it")
        observation = self._env.final_observation(observations, infos, slot)
        if not terminated:
            self._encoder.require_finite(final := self._encoder.encode(observation))
        own = self._told(slot)
        own.end_episode(terminated)
        self._finished.append(own)
        self._owner.faults_in_a_row = 0
        return Ending(slot, TERMINATED if terminated else TRUNCATED, final)

    def progress(self, slot: int) -> tuple[int, float]:
        return self._steps - self._begun_at[slot], float(self._returns[slot])

    def take_finished(self) -> list[EpisodeSummary]:
        finished: list[EpisodeSummary] = []
        for slot in sorted(self._finished, key=lambda slot: slot.index):
            finished += slot.finished
            slot.finished.clear()
        self._finished.clear()
        return finished

    def inspect(self, slot: int) -> None:
        own = self._told(slot)
        try:
            self._encoder.inspect(self.observations[slot], self._owner.where(own))
        except BadValueError as error:
            raise self._owner.located(own, error) from None

    def save(self, slot: int) -> State:
        """Slot 0 holds the env's own state, if it gives one."""
        own, (length, total_reward) = self._told(slot), self.progress(slot)
        own.snapshots = own.snapshots or Snapshots(self._env.env)
        if not own.snapshots.has_state:
            return {"vector": None}
        counts = {"length": length, "return": total_reward, "episodes_begun": own.episodes_begun}
        copy = counts | {"row": self.observations[slot].copy(), "is_idle": bool(self.is_idle[slot])}
        return {"vector": copy, "env": None if slot else episode_restore.save_env(own)}

    def load(self, slot: int, saved: State, global_random: GlobalRandom, before_step: Callable[[], None]) -> str:
        if not (copy := saved.get("vector")) or not (slot or saved["env"]):
            return NO_STATE
        if not all(isinstance(observer, StepDurations) for observer in self._slots[slot].observers):
            return "a vector env cannot replay an episode for callbacks or info_metrics"
        own = self._told(slot)
        if not slot:
            with global_random:
                self.reset(0, 0)
            own.snapshots = Snapshots(self._env.env)
            episode_restore.restore_env(own, saved["env"])
        self._begun_at[slot], self._returns[slot] = self._steps - copy["length"], copy["return"]
        self.observations[slot], self.is_idle[slot], own.episodes_begun = (
            copy["row"],
            copy["is_idle"],
            copy["episodes_begun"],
        )
        self._idle += [slot] * copy["is_idle"]
        return ""

    def save_between_episodes(self, slot: int) -> Any:
        raise NotImplementedError("evaluation plays a vector's first env, as a batch of one")

    def load_between_episodes(self, slot: int, saved: Any) -> None:
        raise NotImplementedError("evaluation plays a vector's first env, as a batch of one")
