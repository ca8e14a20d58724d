"""An object in a throw-away process, for work that may crash, hang or leave something behind."""

import time
from collections.abc import Callable
from typing import Any

from covey.backends.protocol import Backend, Slot
from covey.common.errors import CoveyError

TICK_SECONDS = 0.5  # Windows delivers Ctrl-C only between waits
START_SECONDS = 60.0


class NoAnswerError(CoveyError):
    """The object raised, took its process down, or took too long."""


class Aside:
    """It has `backend` to itself, and closes it. What the object prints or notices is dropped."""

    def __init__(self, backend: Backend, factory: Callable[..., Any], *arguments: Any) -> None:
        self._backend, self._is_broken = backend, False
        try:
            self._host = backend.host(factory, arguments, Slot(), lambda text: None)
            self._answer(START_SECONDS)
        except BaseException:
            backend.close()
            raise

    def ask(self, patience_seconds: float, method: str, *arguments: Any) -> Any:
        if self._is_broken:
            raise NoAnswerError("its process is gone or stuck")
        self._host.call(method, *arguments)
        return self._answer(patience_seconds)

    def _answer(self, seconds: float) -> Any:
        deadline, self._is_broken = time.monotonic() + seconds, True
        while time.monotonic() < deadline:
            if reply := self._backend.wait(TICK_SECONDS):
                self._is_broken = reply.died
                if reply.failure:
                    raise NoAnswerError(reply.failure.message)
                return reply.value
        raise NoAnswerError(f"it gave no answer within {seconds:.0f} s")

    def __enter__(self) -> "Aside":
        return self

    def __exit__(self, *exception: object) -> None:
        self._backend.close()
