"""A small process that outlives a killed driver just long enough to end its workers.

A thread in each worker could not do this: it cannot run while an env holds the GIL.
"""

import contextlib
import signal
import sys

from covey.backends import family


def main() -> None:
    """Read "PID MARK" for each worker that starts and "PID" for each that ends, until the driver's pipe closes."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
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
            family.hang_up(worker)
    psutil.wait_procs(workers, timeout=family.HANGUP_SECONDS)
    family.kill_families(living)
