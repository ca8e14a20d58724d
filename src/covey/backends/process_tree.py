"""Starting a Python process so that it, and all that it starts, can be found and ended later.

The process leads its own process group and carries a unique mark in its environment. Its descendants keep at
least one of the two, unless they go out of their way to shed both.
"""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

MARK_PREFIX = "COVEY_WORKER_"
HANGUP_SECONDS = 1.5  # how long a process has to close its envs before it is killed


def start_python(module: str, environ: Mapping[str, str], **streams: Any) -> "subprocess.Popen[bytes]":
    """Run `module.main()` with this process's import path. The user's main script is not run again."""
    code = f"import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; import {module}; {module}.main()"
    # Apart from the terminal's group, so that Ctrl-C reaches only the driver.
    if sys.platform == "win32":
        streams["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        streams["start_new_session"] = True
    path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
    return subprocess.Popen([sys.executable, "-c", code, *path], env=environ, stdin=subprocess.PIPE, **streams)


def hang_up(pid: int) -> None:
    """Ask a worker to drop what it is doing, close its envs and leave. Windows has no way to ask."""
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGHUP)


def kill_trees(marks_by_pid: Mapping[int, str]) -> None:
    import psutil

    marks = set(marks_by_pid.values())
    marked = []
    for process in map(_with_environment, psutil.pids()):
        if process and not marks.isdisjoint(process[1]):
            marked.append(process[0])
    if sys.platform != "win32":
        for leader in {*marks_by_pid, *(process.pid for process in marked)}:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(leader, signal.SIGKILL)
    for process in marked:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _with_environment(pid: int) -> tuple[Any, dict[str, str]] | None:
    import psutil

    try:
        process = psutil.Process(pid)
        return process, process.environ()
    except (psutil.Error, OSError):
        return None
