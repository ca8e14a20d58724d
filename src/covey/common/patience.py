"""Telling a slow server from one that is gone, while a run waits for its last uploads."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

SLOWEST_BYTES_PER_SECOND = 10_000  # a transfer that is slower than this counts as stuck


class Patience:
    """Runs out when nothing has arrived for `seconds`, unless a transfer is under way and the server still answers.

    Clients do not report the progress of one large file. So `probe`, a small request that raises if it fails, stands
    in for that.
    """

    def __init__(self, seconds: float, probe: Callable[[], object]) -> None:
        self._seconds, self._probe = seconds, probe
        self._progress_at = self._answered_at = self._probed_at = time.monotonic()
        self._is_probing = False
        self._bytes_under_way = 0
        self._lock = threading.Lock()

    def note_progress(self) -> None:
        """Something has arrived for good, so that a retry will not send it again."""
        self._progress_at = time.monotonic()

    def note_answer(self) -> None:
        self._answered_at = time.monotonic()

    @contextlib.contextmanager
    def transfer(self, size: int) -> Iterator[None]:
        with self._lock:
            self._bytes_under_way += size
        try:
            yield
        finally:
            with self._lock:
                self._bytes_under_way -= size

    def lasts(self) -> bool:
        """Whether to go on waiting. Call it several times a second, since it also starts the probes."""
        now, under_way = time.monotonic(), self._bytes_under_way
        heard_at = max(self._progress_at, self._answered_at)
        if under_way and not self._is_probing and now - max(heard_at, self._probed_at) > self._seconds / 10:
            self._is_probing, self._probed_at = True, now
            threading.Thread(target=self._ask, daemon=True).start()
        if now - heard_at >= self._seconds:
            return False
        return now - self._progress_at < self._seconds + under_way / SLOWEST_BYTES_PER_SECOND

    def _ask(self) -> None:
        with contextlib.suppress(Exception):
            self._probe()
            self.note_answer()
        self._is_probing = False
