"""The driver's handle on one host process: its pipes, its output, and news of its death."""

import collections
import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Protocol

from covey.backends import process_tree, wire
from covey.backends.protocol import OutputSink, Slot
from covey.common.thread_limits import worker_variables
from covey.common.tracebacks import Failure
from covey.common.watchdog import TIMEOUT_BANNER

LONGEST_LINE = 65536
CRASH_BANNERS = "Fatal Python error", "Windows fatal exception"
LOWEST_CRASH_STATUS = 0xC0000000  # on Windows, where a crash is told by an exit code


class Process(Protocol):
    """A host process, here or on another machine."""

    slot: Slot
    known_factories: set[int]
    sinks: collections.deque[OutputSink]

    def send(self, message: bytes) -> None: ...

    def dismiss(self, is_busy: bool) -> None: ...

    def end(self, patience_seconds: float) -> None: ...


class HostProcess:
    """`deliver` gets each reply as bytes, and at last a Failure that says how the process ended.

    Threads do the blocking reads, because Windows cannot wait on several pipes at once. `is_users` says whether this
    process's limits on threads are the user's, and so hold for the new one. On a cluster's node they are Ray's.
    """

    def __init__(
        self, slot: Slot, deliver: Callable[["HostProcess", bytes | Failure], None], is_users: bool = False
    ) -> None:
        self.slot, self._deliver = slot, deliver
        self.mark = process_tree.MARK_PREFIX + os.urandom(12).hex().upper()
        self.known_factories: set[int] = set()
        self.sinks: collections.deque[OutputSink] = collections.deque()
        self._last_lines: collections.deque[str] = collections.deque(maxlen=60)
        environ = os.environ | worker_variables(slot.threads, is_users) | {self.mark: "1"}
        if slot.devices is not None:
            environ["CUDA_VISIBLE_DEVICES"] = ",".join(slot.devices)
        self._popen = process_tree.start_python(
            "covey.backends.host", environ, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        self.pid = self._popen.pid
        self._readers = [threading.Thread(target=read, daemon=True) for read in (self._read_replies, self._read_output)]
        self._exit_watcher = threading.Thread(target=self._await_death, daemon=True)
        for thread in (*self._readers, self._exit_watcher):
            thread.start()

    def send(self, message: bytes) -> None:
        assert self._popen.stdin is not None
        with contextlib.suppress(OSError, ValueError):  # its death is reported like any other
            wire.send(self._popen.stdin, message)

    def dismiss(self, is_busy: bool) -> None:
        assert self._popen.stdin is not None
        with contextlib.suppress(OSError):
            self._popen.stdin.close()
        if is_busy and self._popen.returncode is None:
            process_tree.hang_up(self.pid)

    def end(self, patience_seconds: float) -> None:
        """Wait for a dismissed process to leave, and kill it if it does not."""
        self._exit_watcher.join(max(0.0, patience_seconds))
        if self._exit_watcher.is_alive():
            self._popen.kill()
            self._exit_watcher.join()

    def _read_replies(self) -> None:
        assert self._popen.stdout is not None
        with self._popen.stdout as pipe:
            while pipe.readline() not in (wire.GREETING, b""):
                pass
            while (message := wire.receive(pipe)) is not None:
                self._deliver(self, message)

    def _read_output(self) -> None:
        assert self._popen.stderr is not None
        with self._popen.stderr as pipe:
            while line := pipe.readline(LONGEST_LINE):
                if text := line.removesuffix(wire.END_OF_OUTPUT).decode(errors="replace"):
                    self._last_lines.append(text[:300].rstrip())
                    if self.sinks:
                        self.sinks[0](text)
                if line.endswith(wire.END_OF_OUTPUT) and self.sinks:
                    self._last_lines.clear()
                    self.sinks.popleft()(None)
        while self.sinks:
            self.sinks.popleft()(None)

    def _await_death(self) -> None:
        code = self._popen.wait()
        process_tree.kill_trees({self.pid: self.mark})
        for reader in self._readers:
            reader.join(2)  # a stray descendant could hold the pipes open for ever
        self._deliver(self, _cause_of_death(code, list(self._last_lines)))


def _cause_of_death(code: int, last_lines: list[str]) -> Failure:
    banners = [at for at, line in enumerate(last_lines) if line.startswith((TIMEOUT_BANNER, *CRASH_BANNERS))]
    # faulthandler's report says where the user's code stood; covey's own frames would only bury that.
    report = last_lines[banners[-1] :] if banners else last_lines[-10:]
    ours = f'  File "{os.path.dirname(os.path.dirname(__file__))}'  # noqa: PTH120
    shown = "\n".join(line for line in report if not line.startswith((ours, '  File "<string>"', "Extension modules")))
    if banners and report[0].startswith(TIMEOUT_BANNER):
        kind, message = "Timeout", "One call into the env outlasted sample_timeout_s. If that is normal, raise it."
    elif code < 0 and sys.platform != "win32":
        name = signal.strsignal(-code) or f"signal {-code}"
        hint = " The system may have run out of memory." if -code == signal.SIGKILL else ""
        kind, message = "WorkerDied", f"The process was ended by a signal: {name}.{hint}"
    elif code >= LOWEST_CRASH_STATUS:
        kind, message = "WorkerDied", f"The process crashed, with the Windows status 0x{code:X}."
    else:
        kind, message = "WorkerDied", f"The process exited with code {code}."
    return Failure(kind, message, shown.strip() and f"{shown.strip()}\n\n{kind}: {message}")
