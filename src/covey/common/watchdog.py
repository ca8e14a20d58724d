"""Ends a worker process that is stuck in one call of user code.

faulthandler's timer is a C thread, so it fires even while the stuck call holds the GIL, and it prints where the
call stands. Only processes that covey started are ever ended.
"""

import contextlib
import faulthandler
import math
from collections.abc import Iterator
from time import perf_counter

TIMEOUT_BANNER = "Timeout ("  # how faulthandler's report begins

_may_end_process = False


def allow_in_this_process() -> None:
    global _may_end_process
    _may_end_process = True


class Watchdog:
    """Inside `with`, the process ends if over `seconds` pass between two calls of `feed`."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds if _may_end_process else None
        self.feed_after = math.inf  # hot loops compare the clock with this, and call `feed` only when it is past

    def __enter__(self) -> "Watchdog":
        self.feed_after = -math.inf if self._seconds else math.inf
        self.feed()
        return self

    def feed(self) -> None:
        if self._seconds and (now := perf_counter()) > self.feed_after:
            # Setting the timer starts a thread, so it is set with some slack and left alone for that long.
            slack = min(1.0, self._seconds / 4)
            faulthandler.dump_traceback_later(self._seconds + slack, exit=True, file=2)
            self.feed_after = now + slack

    def __exit__(self, *exception: object) -> None:
        self.feed_after = math.inf
        if self._seconds:
            faulthandler.cancel_dump_traceback_later()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For making an env, which may rightly take far longer than any step."""
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()
