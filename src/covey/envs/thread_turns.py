"""An inbox for episodes that a function in this process drives, on a thread of its own or on several."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from covey.common.errors import CoveyError, EnvError
from covey.envs.observations import BadValueError
from covey.envs.random_play import as_reward
from covey.envs.turns import Lost, Reply, Turn

CLOSING_SECONDS = 1.0  # that the function gets to unwind. It may be waiting for something else


@dataclass
class _Episode:
    name: str = ""  # in its turns, from the first on. A time limit makes several episodes of it, each with its own
    rewards: list[Any] = field(default_factory=list)  # since its last action
    info: dict[str, Any] = field(default_factory=dict)
    replies: "queue.SimpleQueue[Reply | None]" = field(default_factory=queue.SimpleQueue)  # None once it is closed


class ThreadTurns:
    """`start`, `take` and `close` are for whoever answers. The rest is for `drive`, and raises SystemExit once closed.

    That ends a thread without a word, runs its `finally` blocks, and passes through `except Exception`.
    """

    def __init__(self, drive: Callable[[], object], name: str) -> None:
        self._drive, self._name = drive, name
        self._thread: threading.Thread | None = None
        self._turns: queue.SimpleQueue[Turn | BaseException] = queue.SimpleQueue()
        self._open: dict[object, _Episode] = {}
        self._numbers, self._lock, self._is_closed = itertools.count(), threading.Lock(), False

    def start(self) -> None:
        if not self._thread:
            self._thread = threading.Thread(target=self._run, name=self._name, daemon=True)
            self._thread.start()

    def _run(self) -> None:
        try:
            self._drive()
        except BaseException as error:
            self._turns.put(error)
        else:
            self._turns.put(EnvError(f"{self._name}.run() has returned. It must go on starting episodes for ever."))

    def take(self, most: int, seconds: float) -> list[Turn | Lost]:
        turns: list[Turn | Lost] = []
        with contextlib.suppress(queue.Empty):
            while len(turns) < most:
                turn = self._turns.get(block=not turns, timeout=seconds)
                if isinstance(turn, Turn):
                    turns.append(turn)
                    continue
                self._turns.put(turn)  # so that no later call waits for a function that has ended
                if turns:
                    break
                if isinstance(turn, CoveyError):
                    raise turn
                raise EnvError(f"{self._name}.run() raised {type(turn).__name__}: {turn}") from turn
        return turns

    def close(self) -> None:
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
            for episode in self._open.values():
                episode.replies.put(None)
        if self._thread and not was_closed and self._thread is not threading.current_thread():
            self._thread.join(CLOSING_SECONDS)

    @property
    def open_count(self) -> int:
        return len(self._open)

    def begin(self, key: object) -> None:
        with self._lock:
            if self._is_closed:
                raise SystemExit
            if key in self._open:
                raise EnvError(f"{self._name} has started the episode {key!r}, which is already open.")
            self._open[key] = _Episode()

    def _episode(self, key: object) -> _Episode:
        if self._is_closed:
            raise SystemExit
        if key not in self._open:
            raise EnvError(f"{self._name} has no open episode {key!r}. It has ended, or was never started.")
        return self._open[key]

    def pay(self, key: object, reward: Any, info: Mapping[str, Any]) -> None:
        episode = self._episode(key)
        episode.rewards.append(reward)
        episode.info.update(info)

    def ask(self, key: object, observation: Any, taken_action: Any = None) -> Any:
        """Wait for the action. After a time limit, the same observation begins a new episode."""
        episode = self._episode(key)
        while True:
            self._send(episode, observation, taken_action=taken_action)
            if (reply := episode.replies.get()) is None:
                raise SystemExit
            if not reply.is_done:
                return reply.action
            episode.name = ""

    def terminate(self, key: object, observation: Any) -> None:
        episode = self._episode(key)
        with self._lock:
            del self._open[key]
        if episode.name:  # else it has had no decision
            self._send(episode, observation, terminated=True)

    def _send(self, episode: _Episode, observation: Any, **facts: Any) -> None:
        def reply(reply: Reply) -> None:
            if reply.error:  # raised for whoever answers, where the function cannot catch it
                raise EnvError(f"{self._name}: {reply.error}.")
            episode.replies.put(reply)

        if not episode.name:  # what it was paid so far goes to its first step
            episode.name = str(next(self._numbers))
            self._turns.put(Turn(episode.name, reply, observation, is_first=True, **facts))
            return
        rewards, info, episode.rewards, episode.info = episode.rewards, episode.info, [], {}
        try:
            reward = sum(map(as_reward, rewards), 0.0)
        except BadValueError as error:
            self._turns.put(EnvError(f"{self._name}: {error}."))
        else:
            self._turns.put(Turn(episode.name, reply, observation, reward=reward, info=info, **facts))
