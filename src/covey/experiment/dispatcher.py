"""Calls into user code in the driver: subscribers, stoppers and the like. An error there must not cost any work."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from covey.common.errors import is_out_of_room
from covey.common.notices import Notice, collecting
from covey.experiment.events import Subscriber
from covey.store.records import TrialRecord

Value = TypeVar("Value")


class EventDispatcher:
    """The first error calls `on_error`, and is kept in `error` to be raised once the trials are saved."""

    def __init__(self, subscribers: Sequence[Subscriber], on_error: Callable[[], None]) -> None:
        self._subscribers, self._on_error = subscribers, on_error
        self._printed: collections.deque[tuple[TrialRecord, str]] = collections.deque()
        self.error: Exception | None = None

    def abort(self, error: Exception) -> None:
        self.error = self.error or error
        self._on_error()

    def guarded(self, function: Callable[..., Value], *args: Any) -> Value | None:
        """Notices that it gives go to the subscribers."""
        notices: list[Notice] = []
        try:
            with collecting() as notices:
                return function(*args)
        except Exception as error:
            if is_out_of_room(error):
                raise
            self.abort(error)
            return None
        finally:
            for notice in notices:
                self.tell("on_notice", notice, None)

    def tell(self, event: str, *args: Any) -> None:
        for subscriber in self._subscribers:
            self.guarded(getattr(subscriber, event), *args)

    def echo(self, trial: TrialRecord, line: str) -> None:
        """May be called from any thread. The line is passed on by the next `tick`."""
        self._printed.append((trial, line))

    def tick(self) -> None:
        while self._printed:
            self.tell("on_output", *self._printed.popleft())
        self.tell("on_tick")
