"""A small process that outlives a killed driver just long enough to end its workers.

A thread in each worker could not do this: it cannot run while an env holds the GIL.
"""

import contextlib
import os
import signal
import subprocess
import sys

from covey.backends import process_tree

DETACH = "COVEY_REAPER_DETACHES"


class Reaper:
    """The owner's end. With `detaches` the reaper is no child of the owner, whose children may die with it."""

    def __init__(self, detaches: bool = False) -> None:
        # Unmarked, it survives the killing of this process's process tree, and can still end the groups that it knows.
        unmarked = {name: value for name, value in os.environ.items() if not name.startswith(process_tree.MARK_PREFIX)}
        silence = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = process_tree.start_python(__name__, unmarked | {DETACH: "1" if detaches else ""}, **silence)

    def watch(self, pid: int, mark: str) -> None:
        self._tell(f"{pid} {mark}")

    def forget(self, pid: int) -> None:
        self._tell(str(pid))

    def _tell(self, line: str) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):
            os.write(self._process.stdin.fileno(), f"{line}\n".encode())

    def close(self) -> None:
        self._process.communicate()


def main() -> None:
    """Read "PID MARK" for each worker that starts and "PID" for each that ends, until the driver's pipe closes."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, signal.SIG_IGN)
    elif os.environ.get(DETACH) and os.fork():
        return
    living: dict[int, str] = {}
    for line in sys.stdin:
        pid, *mark = line.split()
        if mark:
            living[int(pid)] = mark[0]
        else:
            living.pop(int(pid), None)
    if not living:
        return
    import psutil

    workers = []
    for worker in living:
        with contextlib.suppress(psutil.Error):
            workers.append(psutil.Process(worker))
            process_tree.hang_up(worker)
    psutil.wait_procs(workers, timeout=process_tree.HANGUP_SECONDS)
    process_tree.kill_trees(living)
