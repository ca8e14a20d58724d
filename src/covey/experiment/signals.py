"""The first Ctrl-C or SIGTERM asks for an orderly stop, and the second leaves at once."""

import signal
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

ECHO_SECONDS = 0.05  # `timeout` and job schedulers signal a process and then its group, which is one request
# SIGBREAK is Ctrl-Break, and the only one that a program on Windows can send to another.
STOP_SIGNALS = [signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]


class StopSignals:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake, self._received_at = wake, 0.0
        self._earlier_handlers: dict[signal.Signals, Any] = {}
        self.received: signal.Signals | None = None
        self._second: signal.Signals | None = None

    def __enter__(self) -> "StopSignals":
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                self._earlier_handlers[number] = signal.signal(number, self._handle)
        return self

    def _handle(self, number: int, frame: object) -> None:
        if self.received is None:
            self.received, self._received_at = signal.Signals(number), time.monotonic()
            self._wake()
        elif time.monotonic() - self._received_at > ECHO_SECONDS:
            self._second = signal.Signals(number)
            raise KeyboardInterrupt  # not SystemExit, which a trial in this process would take for its own

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self._second and self._second != signal.SIGINT:
            leave_for(self._second)


def leave_for(received: signal.Signals) -> NoReturn:
    """So that the process ends with the status that the signal stands for."""
    raise KeyboardInterrupt if received == signal.SIGINT else SystemExit(128 + received)
