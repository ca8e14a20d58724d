"""Stepping several envs at once, each in a thread of its own, so that they wait side by side."""

import concurrent.futures
import random
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from covey.envs.adapter import AdaptedEnv, Step


class StepThreads:
    def __init__(self, count: int) -> None:
        self._threads = [ThreadPoolExecutor(1, f"covey-env-{index}") for index in range(count)]
        self.has_drawn = False  # whether a step has used the global generators. Timing decides the order of such draws

    def step(self, envs: Sequence[AdaptedEnv], actions: Iterable[Any]) -> list[Future[Step]]:
        """Returns once all have ended, with what each has returned or raised."""
        before = _global_positions()
        steps = [
            thread.submit(env.step, action) for thread, env, action in zip(self._threads, envs, actions, strict=True)
        ]
        concurrent.futures.wait(steps)
        self.has_drawn |= _global_positions() != before
        return steps

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown(wait=False)  # a step that is stuck may only end when its env is closed


def _global_positions() -> tuple[object, ...]:
    numpy: Any = np.random.get_state(legacy=False)
    return random.getstate(), numpy["state"]["pos"], numpy["state"]["key"][0], numpy["has_gauss"]
