"""One env of a worker, with its episode in progress."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from covey.common.arrays import Array, Floats
from covey.envs.adapter import AdaptedEnv
from covey.envs.snapshot import Snapshots
from covey.rl.actor import Actor
from covey.rl.episodes import Episode, EpisodeObserver, InfoMetrics
from covey.rl.fragment import CUT, TERMINATED, TRUNCATED, EpisodeSummary


class _Encoding:
    """Stands in for a lane's memoryview, for observations of any kind."""

    def __init__(self, lane: "Lane") -> None:
        self._lane, self._write, self._notes_rewards = lane, lane.actor.encoder.write, lane.actor.needs_rewards

    def __setitem__(self, everything: slice, observation: Any) -> None:
        lane = self._lane
        self._write(observation, lane.row)
        if self._notes_rewards:
            lane.actor.note_reward(lane.index, lane.rewards[-1])


class Lane:
    """The worker's loop steps `env` and updates `rewards`, `length` and `total_reward` itself, for speed."""

    def __init__(
        self, index: int, actor: Actor, observers: Sequence[EpisodeObserver], place: Callable[[], object]
    ) -> None:
        """`place` tells this worker's episodes from those of any other."""
        self.index, self.actor, self.observers, self._place = index, actor, observers, place
        self.row: Floats = actor.current[index]
        # A memoryview takes a float32 vector of its own length faster than NumPy does, and refuses anything else.
        self.sink: Any = (
            memoryview(self.row) if actor.encoder.is_vector and not actor.needs_rewards else _Encoding(self)
        )
        self.env: AdaptedEnv
        self.snapshots: Snapshots | None = None
        self.limit: int | None = None
        self.episodes_begun = 0
        # The episode in progress, and what it takes to play it again.
        self.episode: Episode | None = None
        self.length, self.total_reward = 0, 0.0
        self.origin: dict[str, Any] = {}
        self.earlier_actions: list[Floats] | None = []  # from earlier fragments; None once there are too many
        # The fragment in progress.
        self.rewards: list[float] = []
        self.endings: dict[int, int] = {}
        self.final_observations: list[Floats] = []
        self.finished: list[EpisodeSummary] = []
        self._episode_start = 0

    def attach(self, env: AdaptedEnv, default_limit: int | None) -> None:
        self.env, self.snapshots, self.limit = env, None, env.time_limit or default_limit

    def begin_episode(self, seed: int | None, global_state: Callable[[], Array | None]) -> None:
        self.origin = {"seed": seed, "env": self.snapshots and self.snapshots.take(), "globals": global_state()}
        self.length, self.total_reward, self.earlier_actions = 0, 0.0, []
        self._episode_start = len(self.rewards)
        self.episodes_begun += 1
        self.actor.begin_episode(self.index)
        observation, info = self.env.reset(seed)
        self.snapshots = self.snapshots or Snapshots(self.env.unwrapped)
        self.actor.encoder.write(observation, self.row)
        if self.observers:
            name = hashlib.blake2b(repr((self._place(), self.index, self.episodes_begun)).encode(), digest_size=8)
            has_callbacks = not all(isinstance(observer, InfoMetrics) for observer in self.observers)
            row_bytes = self.row.nbytes if has_callbacks else None
            self.episode = Episode(int.from_bytes(name.digest()) >> 1, self.index, observation, info, row_bytes)
            for observer in self.observers:
                observer.on_start(self.episode)

    def write_slowly(self, observation: Any) -> None:
        """For an observation that `sink` refused. The next will most likely be of the same kind."""
        self.sink = _Encoding(self)
        self.sink[:] = observation

    def observe_step(self, action: Any, observation: Any, reward: float, info: Any) -> None:
        assert self.episode is not None
        self.episode.add_step(action, observation, reward, info)
        for observer in self.observers:
            observer.on_step(self.episode)

    def end_episode(self, observation: Any, terminated: bool) -> None:
        if not terminated:
            _Encoding(self)[:] = observation
            self._note_final_observation()
        self.endings[len(self.rewards) - 1] = TERMINATED if terminated else TRUNCATED
        self._episode_start = len(self.rewards)
        extras = None
        if self.episode:
            self.episode.is_terminated, self.episode.is_truncated = bool(terminated), not terminated
            for observer in self.observers:
                observer.on_end(self.episode)
            extras = self.episode.extras()
        self.finished.append(EpisodeSummary(self.total_reward, self.length, extras))

    def _note_final_observation(self) -> None:
        self.actor.encoder.require_finite(self.row)
        self.final_observations.append(self.actor.seen(self.index))

    def drop_episode(self) -> None:
        """Forget the rows of an episode that broke."""
        del self.rewards[self._episode_start :]
        self.actor.filled[self.index] = self._episode_start

    def begin_fragment(self) -> None:
        self.rewards, self.endings, self.final_observations, self.finished = [], {}, [], []
        self._episode_start = 0

    def end_fragment(self, most_replay_steps: int) -> Floats:
        """Returns the fragment's records, as a view."""
        records = self.actor.records[self.index, : len(self.rewards)]
        if self._episode_start < len(records):
            self.endings[len(records) - 1] = CUT
            self._note_final_observation()
            if self.earlier_actions is None or self.length > most_replay_steps:
                self.earlier_actions = None
            else:
                self.earlier_actions.append(records[self._episode_start :, self.actor.action_columns].copy())
        return records

    def actions_so_far(self) -> Floats | None:
        if self.earlier_actions is None:
            return None
        return np.concatenate([self.actor.chosen[:0], *self.earlier_actions])
