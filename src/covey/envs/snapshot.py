"""What an env carries from one episode into the next: its random generators, and whatever `get_state` gives."""

import contextlib
import copy
import inspect
import random
from collections.abc import Callable
from typing import Any

import numpy as np

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class RestoreError(Exception):
    """A snapshot cannot be restored. The message says why."""


class Snapshots:
    """Takes and restores them for one env, which has been reset once."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.before_replayed_step: Callable[[], None] = lambda: None  # where restoring takes steps in the env
        attributes = getattr(env, "__dict__", {})
        self._names = [
            name
            for name, value in attributes.items()
            if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom)
        ]
        self.has_state = False
        with contextlib.suppress(AttributeError, TypeError, ValueError):
            inspect.signature(env.get_state).bind()
            inspect.signature(env.set_state).bind("state")
            self.has_state = True

    def take(self) -> dict[str, Any]:
        snapshot: dict[str, Any] = {"generators": {name: _state(getattr(self._env, name)) for name in self._names}}
        if self.has_state:
            snapshot["state"] = copy.deepcopy(self._env.get_state())
        return snapshot

    def restore(self, snapshot: dict[str, Any]) -> None:
        if self.has_state and "state" in snapshot:
            self._env.set_state(copy.deepcopy(snapshot["state"]))
        for name in self._names:
            if (state := snapshot["generators"].get(name)) is not None:
                _set_state(getattr(self._env, name), state)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if isinstance(generator, random.Random) else None


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.setstate(state)
