"""A batch of separate Gymnasium envs, stepped one after another. One that raises is replaced."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from covey.common.arrays import Array, Floats
from covey.common.errors import CoveyError, EnvError
from covey.common.global_random import GlobalRandom
from covey.common.notices import notify
from covey.common.tracebacks import describe_failure
from covey.common.watchdog import Watchdog
from covey.envs.actions import Decode
from covey.envs.adapter import AdaptedEnv
from covey.envs.batch import episode_restore
from covey.envs.batch.episodes import EpisodeObserver
from covey.envs.batch.protocol import BROKEN, TERMINATED, TRUNCATED, Ending, EpisodeSummary
from covey.envs.batch.slot import EnvSlot
from covey.envs.observations import BadValueError, ObservationEncoder
from covey.envs.random_play import as_reward
from covey.envs.spaces import SpaceData
from covey.store.state import State

_EVERYTHING = slice(None)


@dataclass(frozen=True)
class Owner:
    """What the batch asks of its worker."""

    label: str  # for messages
    make_env: Callable[[int, bool], AdaptedEnv]  # from the slot, and whether it replaces one that raised
    watchdog: Watchdog
    identity: Callable[[], object]
    draw_seed: Callable[[], int]
    global_state: Callable[[], Array | None]  # to keep with an episode that begins
    why_not_restart: Callable[[int, int], str]  # from the faults in all, and those in a row
    default_limit: int | None = None  # of an episode's steps, where the env has none


class GymnasiumBatch:
    def __init__(self, count: int, owner: Owner) -> None:
        self._owner, self._watchdog = owner, owner.watchdog
        self.restarts = self._faults_in_a_row = 0
        self._envs: list[AdaptedEnv] = []
        self._endings: list[Ending] = []
        self._has_finished = False
        try:
            for index in range(count):
                self._envs.append(owner.make_env(index, False))
        except BaseException:
            self.close()
            raise
        self.name = self._envs[0].name

    @property
    def envs(self) -> list[Any]:
        return [env.env for env in self._envs]

    def spaces(self) -> list[tuple[SpaceData, SpaceData]]:
        return [(env.observation_space, env.action_space) for env in self._envs]

    def connect(self, encoder: ObservationEncoder, decode: Decode, observers: Sequence[EpisodeObserver]) -> None:
        self.observations = np.zeros((len(self._envs), encoder.width), np.float32)
        self.rewards = np.zeros(len(self._envs))
        self._reward_sink: Any = self.rewards.data
        self._decode, self._is_observed = decode, bool(observers)
        rows = enumerate(self.observations)
        self._slots = [EnvSlot(index, row, encoder, observers, self._owner.identity) for index, row in rows]
        for slot, env in zip(self._slots, self._envs, strict=True):
            slot.attach(env, self._owner.default_limit)

    def reset(self, slot: int, seed: int) -> None:
        self._begin_episode(self._slots[slot], seed)
        self._endings.clear()

    def step(self, first: int, last: int, actions: Floats) -> Sequence[Ending]:
        """The hot loop. Whatever is not needed on an ordinary step happens in other methods."""
        rewards, watchdog = self._reward_sink, self._watchdog
        for slot, action in zip(self._slots[first:last], self._decode(actions)):  # noqa: B905
            try:
                observation, reward, terminated, truncated, info = slot.env.step(action)
                slot.length += 1
                if type(reward) is not float or reward - reward:  # which NaN and infinity make true
                    reward = as_reward(reward)
                rewards[slot.index] = reward
                slot.total_reward += reward
                if self._is_observed:
                    slot.observe_step(action, observation, reward, info)
                if terminated or truncated or slot.length == slot.limit:
                    self._end_episode(slot, observation, terminated, truncated)
                else:
                    try:
                        slot.sink[_EVERYTHING] = observation
                    except (TypeError, ValueError, NotImplementedError):
                        slot.write_slowly(observation)
            except (Exception, SystemExit) as error:
                self._restart(slot, error)
            if perf_counter() > watchdog.feed_after:
                watchdog.feed()
        if not self._endings:
            return ()
        endings, self._endings = self._endings, []
        return endings

    def _end_episode(self, slot: EnvSlot, observation: Any, terminated: bool, truncated: bool) -> None:
        if terminated:
            self._endings.append(Ending(slot.index, TERMINATED))
        else:
            final = slot.encoder.encode(observation)
            slot.encoder.require_finite(final)
            self._endings.append(Ending(slot.index, TRUNCATED, final))
            if not (truncated or slot.env.time_limit):
                notify(
                    f"An evaluation episode had not ended after {slot.limit:,} steps, and was cut there. If that is "
                    "too soon, raise evaluation(evaluation_max_episode_steps=...)."
                )
        slot.end_episode(terminated)
        self._faults_in_a_row, self._has_finished = 0, True
        self._watchdog.feed()
        slot.begin_episode(None, self._owner.global_state())

    def _begin_episode(self, slot: EnvSlot, seed: int) -> None:
        try:
            self._watchdog.feed()
            slot.begin_episode(seed, self._owner.global_state())
        except (Exception, SystemExit) as error:
            self._restart(slot, error)

    def _restart(self, slot: EnvSlot, error: BaseException) -> None:
        """Replace an env that raised, and start a fresh episode, so that the same steps do not break it again."""
        if isinstance(error, BadValueError):
            raise self._located(slot.index, error) from None
        if isinstance(error, CoveyError):
            raise error
        self.restarts += 1
        self._faults_in_a_row += 1
        what = f"{self.name} raised {type(error).__name__}: {error} ({self._where(slot.index)})"
        if refusal := self._owner.why_not_restart(self.restarts, self._faults_in_a_row):
            raise EnvError(f"{what}. {refusal}") from error
        notify(f"{what}. It was restarted, and that episode dropped.\n{describe_failure(error)}", topic="env restarted")
        self._endings.append(Ending(slot.index, BROKEN))
        self._watchdog.feed()
        self._envs.pop(slot.index).close()
        with self._watchdog.paused():
            self._envs.insert(slot.index, self._owner.make_env(slot.index, True))
        slot.attach(self._envs[slot.index], self._owner.default_limit)
        self._begin_episode(slot, self._owner.draw_seed())

    def progress(self, slot: int) -> tuple[int, float]:
        return self._slots[slot].length, self._slots[slot].total_reward

    def take_finished(self) -> list[EpisodeSummary]:
        finished: list[EpisodeSummary] = []
        if self._has_finished:
            self._has_finished = False
            for slot in self._slots:
                finished += slot.finished
                slot.finished.clear()
        return finished

    def _where(self, index: int) -> str:
        slot = self._slots[index]
        return f"{self._owner.label}, env {index}, step {slot.length} of episode {slot.episodes_begun}"

    def _located(self, slot: int, error: BadValueError) -> EnvError:
        return EnvError(f"{self.name} ({self._where(slot)}): {error}.")

    def inspect(self, slot: int) -> None:
        try:
            self._slots[slot].encoder.inspect(self.observations[slot], self._where(slot))
        except BadValueError as error:
            raise self._located(slot, error) from None

    def save(self, slot: int) -> State:
        return episode_restore.save_slot(self._slots[slot])

    def load(self, slot: int, saved: State, global_random: GlobalRandom, before_step: Callable[[], None]) -> str:
        actions = None if saved["actions"] is None else self._decode(saved["actions"])
        return episode_restore.restore_slot(self._slots[slot], saved, actions, global_random, before_step)

    def save_between_episodes(self, slot: int) -> Any:
        return episode_restore.save_env(self._slots[slot])

    def load_between_episodes(self, slot: int, saved: Any) -> None:
        episode_restore.restore_env(self._slots[slot], saved)

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()
