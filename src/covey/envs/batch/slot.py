"""One env of a batch, with its episode in progress."""

import abc
import hashlib
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from covey.common.arrays import Array, Floats
from covey.common.notices import notify
from covey.envs.adapter import AdaptedEnv, BaseAdapter
from covey.envs.batch.episodes import Episode, EpisodeObserver, InfoMetrics
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.durations import StepDurations
from covey.envs.observations import ObservationEncoder
from covey.envs.snapshot import Snapshots


class _Encoding:
    """Stands in for a slot's memoryview, for observations of any kind."""

    def __init__(self, encoder: ObservationEncoder, row: Floats) -> None:
        self._write, self._row = encoder.write, row

    def __setitem__(self, everything: slice, observation: Any) -> None:
        self._write(observation, self._row)


Adapter = TypeVar("Adapter", bound=BaseAdapter)


class BaseSlot(abc.ABC, Generic[Adapter]):
    """`identity` tells this worker's episodes from those of any other."""

    def __init__(self, index: int, observers: Sequence[EpisodeObserver], identity: Callable[[], object]) -> None:
        self.index, self.observers, self._identity = index, observers, identity
        self.env: Adapter
        self.snapshots: Snapshots | None = None
        self.limit: int | None = None
        self.episodes_begun = self.length = 0
        self.origin: dict[str, Any] = {}  # what it takes to begin the episode in progress again

    def attach(self, env: Adapter, default_limit: int | None) -> None:
        self.env, self.snapshots, self.limit = env, None, env.time_limit or default_limit
        for observer in self.observers:
            observer.on_env_created(env.env, self.index)

    def begin_episode(self, seed: int | None, global_state: Array | None) -> None:
        self.origin = {"seed": seed, "env": self.snapshots and self.snapshots.take(), "globals": global_state}
        self.env.changes.begin_episode()
        self.length = 0
        self.episodes_begun += 1
        self._reset(seed)
        self.snapshots = self.snapshots or self.env.new_snapshots()

    @abc.abstractmethod
    def _reset(self, seed: int | None) -> None: ...

    def _episode_id(self) -> int:
        name = hashlib.blake2b(repr((self._identity(), self.index, self.episodes_begun)).encode(), digest_size=8)
        return int.from_bytes(name.digest()) >> 1

    @property
    def _has_callbacks(self) -> bool:
        return not all(isinstance(observer, InfoMetrics | StepDurations) for observer in self.observers)

    def point_out_cut(self) -> None:
        if not self.env.time_limit:
            notify(
                f"An evaluation episode had not ended after {self.limit:,} steps, and was cut there. If that is "
                "too soon, raise evaluation(evaluation_max_episode_steps=...)."
            )


class EnvSlot(BaseSlot[AdaptedEnv]):
    """The batch's loop steps `env` and updates `length` and `total_reward` itself, for speed."""

    def __init__(
        self,
        index: int,
        row: Floats,
        encoder: ObservationEncoder,
        observers: Sequence[EpisodeObserver],
        identity: Callable[[], object],
    ) -> None:
        super().__init__(index, observers, identity)
        self.row, self.encoder = row, encoder
        # A memoryview takes a float32 vector of its own length faster than NumPy does, and refuses anything else.
        self.sink: Any = row.data if encoder.is_vector else _Encoding(encoder, row)
        self.finished: list[EpisodeSummary] = []
        self.episode: Episode | None = None
        self.total_reward = 0.0

    def _reset(self, seed: int | None) -> None:
        self.total_reward = 0.0
        observation, info = self.env.reset(seed)
        self.encoder.write(observation, self.row)
        self.open_episode(observation, info)

    def open_episode(self, observation: Any, info: Any) -> None:
        if self.observers:
            row_bytes = self.row.nbytes if self._has_callbacks else None
            self.episode = Episode(self._episode_id(), self.index, observation, info, row_bytes)
            for observer in self.observers:
                observer.on_start(self.episode)

    def write_slowly(self, observation: Any) -> None:
        """For an observation that `sink` refused. The next will most likely be of the same kind."""
        self.sink = _Encoding(self.encoder, self.row)
        self.sink[:] = observation

    def observe_step(self, action: Any, observation: Any, reward: float, info: Any) -> None:
        assert self.episode is not None
        self.episode.add_step(action, observation, reward, info)
        for observer in self.observers:
            observer.on_step(self.episode)

    def end_episode(self, terminated: bool) -> None:
        extras = None
        if self.episode:
            self.episode.is_terminated, self.episode.is_truncated = bool(terminated), not terminated
            for observer in self.observers:
                observer.on_end(self.episode)
            extras = self.episode.extras()
        self.finished.append(EpisodeSummary(self.total_reward, self.length, extras))
