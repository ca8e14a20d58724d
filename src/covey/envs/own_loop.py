"""Runs a function that owns its loop, and lets it pause at any depth of its calls.

The function runs in a greenlet, which is a stack of its own on the caller's thread. So the two never run at once, the
function sees the caller's global random generators, and changing over takes about a microsecond.
"""

import contextlib
import contextvars
import threading
from collections.abc import Callable
from typing import Any

import greenlet

from covey.common.errors import EnvError
from covey.common.notices import notify

MOST_IGNORED = 100  # times that a function may catch `Abandoned` and pause again


class Abandoned(BaseException):
    """Unwinds a function whose caller needs no more of it. `except Exception` does not catch it."""


class OwnLoop:
    """`resume` and `abandon` are for the caller, and `pause` is for the function. `name` is for messages."""

    def __init__(self, function: Callable[[], object], name: str) -> None:
        self._function, self._name, self._thread = function, name, threading.get_ident()
        self._root = greenlet.greenlet(self._run)
        self._root.gr_context = contextvars.copy_context()
        self._caller = greenlet.getcurrent()
        self._paused = self._root  # or a greenlet that the function has started, as some simulators do
        self._is_abandoned, self._ignored = False, 0

    def _run(self, reply: None) -> None:
        self._function()

    def resume(self, reply: Any = None) -> Any:
        """Returns the function's next message, or None once it has returned. Its exceptions come out here."""
        if threading.get_ident() != self._thread:
            raise EnvError(f"An episode of {self._name} must be played and closed on the thread that reset it.")
        if (caller := greenlet.getcurrent()) is not self._caller:
            self._caller = self._root.parent = caller
        return self._paused.switch(reply)

    def pause(self, message: object) -> Any:
        """Hand `message` to the caller, and return its reply."""
        if threading.get_ident() != self._thread:
            raise EnvError(f"{self._name} asks for an action on a thread of its own. Ask on the one that runs it.")
        if not self._root:
            raise EnvError(
                f"{self._name} has used the agent of an episode that is over. Use the one it was given last."
            )
        if self._is_abandoned and self._ignored < MOST_IGNORED:
            self._ignored += 1
            raise Abandoned
        self._paused = greenlet.getcurrent()
        reply = self._caller.switch(message)
        if self._is_abandoned:
            raise Abandoned
        return reply

    @property
    def is_paused(self) -> bool:
        return bool(self._root)

    def abandon(self) -> None:
        """Unwind the function from where it has paused, so that its `finally` blocks run."""
        if not self.is_paused:
            return
        self._is_abandoned = True
        with contextlib.suppress(Abandoned):
            self.resume()
        if self.is_paused:
            notify(
                f"{self._name} went on after its episode was abandoned, so it was left where it stood, and its memory "
                "is not freed. Write `except Exception` in the place of a bare `except`."
            )
