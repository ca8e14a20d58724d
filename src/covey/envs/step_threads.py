"""Stepping several envs at once, each in a thread of its own, so that they wait side by side."""

import random
import threading
from collections.abc import Iterable, Sequence
from queue import SimpleQueue
from typing import Any

import numpy as np

from covey.envs.adapter import AdaptedEnv, Step


class StepCall:
    def __init__(self, env: AdaptedEnv, action: Any) -> None:
        self._env, self._action = env, action
        self._outcome: Step | BaseException

    def run(self) -> None:
        try:
            self._outcome = self._env.step(self._action)
        except BaseException as error:
            self._outcome = error

    def result(self) -> Step:
        """Raises what the env raised."""
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome


class StepThreads:
    """Executors would add half a millisecond to a step of 8 envs, and keep a process alive whose env is stuck."""

    def __init__(self, count: int) -> None:
        self._requests = [SimpleQueue[StepCall | None]() for _ in range(count)]
        self._ended = SimpleQueue[None]()
        self.has_drawn = False  # whether a step has used the global generators. Timing decides the order of such draws
        for requests in self._requests:
            threading.Thread(target=self._serve, args=(requests,), name="covey-env", daemon=True).start()

    def _serve(self, requests: SimpleQueue[StepCall | None]) -> None:
        while call := requests.get():
            call.run()
            self._ended.put(None)

    def step(self, envs: Sequence[AdaptedEnv], actions: Iterable[Any]) -> list[StepCall]:
        """Returns once all have ended."""
        before = _global_positions()
        calls = [StepCall(env, action) for env, action in zip(envs, actions, strict=True)]
        for requests, call in zip(self._requests, calls, strict=True):
            requests.put(call)
        for _ in calls:
            self._ended.get()
        self.has_drawn |= _global_positions() != before
        return calls

    def close(self) -> None:
        """It does not wait, since a step that is stuck may only end when its env is closed."""
        for requests in self._requests:
            requests.put(None)


def _global_positions() -> tuple[object, ...]:
    numpy: Any = np.random.get_state(legacy=False)
    return random.getstate(), numpy["state"]["pos"], numpy["state"]["key"][0], numpy["has_gauss"]
