"""A batch of separate Gymnasium envs, stepped one after another. One that raises is replaced."""

from collections.abc import Callable, Iterable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from covey.common.arrays import Floats
from covey.common.global_random import GlobalRandom
from covey.envs.actions import Decode
from covey.envs.adapter import AdaptedEnv
from covey.envs.batch import episode_restore
from covey.envs.batch.episodes import EpisodeObserver
from covey.envs.batch.owner import Owner
from covey.envs.batch.protocol import BROKEN, TERMINATED, TRUNCATED, Ending, EpisodeSummary
from covey.envs.batch.slot import EnvSlot
from covey.envs.observations import BadValueError, ObservationEncoder
from covey.envs.random_play import as_reward
from covey.envs.spaces import SpaceData
from covey.store.state import State

_EVERYTHING = slice(None)


class GymnasiumBatch:
    def __init__(self, envs: list[AdaptedEnv], owner: Owner) -> None:
        """The list stays its owner's, who closes them."""
        self._envs, self._owner, self._watchdog, self.name = envs, owner, owner.watchdog, envs[0].name
        self._endings: list[Ending] = []
        self._has_finished = False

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
        if terminated and slot.env.never_terminates:
            terminated, truncated = False, True
        if terminated:
            self._endings.append(Ending(slot.index, TERMINATED))
        else:
            final = slot.encoder.encode(observation)
            slot.encoder.require_finite(final)
            self._endings.append(Ending(slot.index, TRUNCATED, final))
            if not truncated:
                slot.point_out_cut()
        slot.end_episode(terminated)
        self._owner.faults_in_a_row, self._has_finished = 0, True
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
        self._owner.replace_env(slot, error, self._envs)
        self._endings.append(Ending(slot.index, BROKEN))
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

    def inspect(self, slot: int) -> None:
        own = self._slots[slot]
        try:
            own.encoder.inspect(self.observations[slot], self._owner.where(own))
        except BadValueError as error:
            raise self._owner.located(own, error) from None

    def save(self, slot: int) -> State:
        return episode_restore.save_slot(self._slots[slot])

    def load(self, slot: int, saved: State, global_random: GlobalRandom, before_step: Callable[[], None]) -> str:
        own = self._slots[slot]
        replay = None if saved["actions"] is None else lambda: _replay(own, self._decode(saved["actions"]), before_step)
        return episode_restore.restore_slot(own, saved, global_random, replay, self._watchdog.feed)

    def save_between_episodes(self, slot: int) -> Any:
        return episode_restore.save_env(self._slots[slot])

    def load_between_episodes(self, slot: int, saved: Any) -> None:
        episode_restore.restore_env(self._slots[slot], saved)


def _replay(slot: EnvSlot, actions: Iterable[Any], before_step: Callable[[], None]) -> str:
    for action in actions:
        before_step()
        slot.env.changes.replay_step(slot.length)
        observation, reward, terminated, truncated, info = slot.env.step(action)
        if terminated or truncated:
            return episode_restore.DIFFERS
        slot.length += 1
        slot.total_reward += as_reward(reward)
        slot.encoder.write(observation, slot.row)
        if slot.observers:
            slot.observe_step(action, observation, as_reward(reward), info)
    return ""
