"""The main loop of a host process. Requests arrive on standard input and replies leave on standard output."""

import contextlib
import faulthandler
import gc
import io
import os
import pickle
import signal
import sys
from typing import IO, Any

import cloudpickle

from covey.backends import wire
from covey.backends.hosted_object import HostedObject, attempt
from covey.common import threads, watchdog, windows
from covey.common.tracebacks import Failure


class Hangup(BaseException):
    """The driver is gone or will not wait. Unwinding lets every env be closed."""


class _Server:
    def __init__(self) -> None:
        self.hosted = HostedObject()
        self._factories: dict[int, bytes] = {}
        self._folder = os.getcwd()  # noqa: PTH109

    def handle(self, message: bytes) -> Any:
        request, *arguments = pickle.loads(message)
        return getattr(self, request)(*arguments)

    def create(self, preamble: bytes | None, number: int, factory: bytes | None, args: bytes) -> None:
        if factory:
            self._factories[number] = factory
        if preamble:
            pickle.loads(preamble)()
        os.chdir(self._folder)  # the last hosted object may have moved
        # Unpacked anew each time, so that no hosted object sees what another did to the objects that travel with it.
        self.hosted.create(pickle.loads(self._factories[number]), pickle.loads(args))

    def call(self, method: str, args: tuple[Any, ...]) -> Any:
        return self.hosted.call(method, args)

    def release(self) -> Any:
        try:
            return self.hosted.release()
        finally:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(OSError, ValueError):
                    stream.flush()
            os.write(2, wire.END_OF_OUTPUT)


def _take_over_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Move the message pipes out of user code's reach. Whatever it prints then goes to standard error."""
    sys.stdout.flush()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace", line_buffering=True)
    replies.write(b"\n" + wire.GREETING)
    return requests, replies


def _leave_signals_to_the_driver() -> None:
    """A job scheduler signals every process at once, and the driver needs its workers alive to save them."""

    def hang_up(number: int, frame: object) -> None:
        signal.signal(number, lambda *_: None)
        raise Hangup

    # Handlers, unlike SIG_IGN, are not inherited by the programs that an env starts.
    defaults = {number: signal.signal(number, lambda *_: None) for number in (signal.SIGINT, signal.SIGTERM)}
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, lambda *_: None)
    else:
        defaults[signal.SIGHUP] = signal.signal(signal.SIGHUP, hang_up)
        os.register_at_fork(after_in_child=lambda: [signal.signal(*default) for default in defaults.items()])


def main() -> None:
    _leave_signals_to_the_driver()
    windows.end_descendants_with_this_process()
    requests, replies = _take_over_standard_streams()
    faulthandler.enable(file=2, all_threads=False)
    watchdog.allow_in_this_process()
    server = _Server()
    with contextlib.suppress(Hangup, BrokenPipeError):
        while (message := wire.receive(requests)) is not None:
            value, failure, notices = attempt(lambda: server.handle(message))
            try:
                reply = cloudpickle.dumps((value, failure, notices, not threads.any_left_behind()))
            except Exception as error:
                failure = Failure("ConfigError", f"A worker returned something that cannot be pickled: {error}")
                reply = pickle.dumps((None, failure, notices, False))
            wire.send(replies, reply)
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, lambda *_: None)  # nothing is left to interrupt but the closing itself
    attempt(server.hosted.release)
    gc.freeze()  # spares the interpreter a last collection, which is most of the time it takes to exit
