"""Threads of the user's that outlive their trial. They must not be taken for the next trial's."""

import sys
import sysconfig
import threading
import traceback
import weakref
from collections.abc import Iterable
from pathlib import Path

_left_behind: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()


def leave_behind(own: threading.Thread, others: Iterable[threading.Thread]) -> None:
    """A library's idle thread, such as that of a pool or a progress bar, may rightly serve the next trial too."""
    _left_behind.update([own, *(one for one in others if isinstance(one, threading.Timer) or _runs_users_code(one))])


def is_left_behind() -> bool:
    return threading.current_thread() in _left_behind


def any_left_behind() -> bool:
    return any(thread.is_alive() for thread in _left_behind)


def _runs_users_code(thread: threading.Thread) -> bool:
    if not (frame := sys._current_frames().get(thread.ident or 0)):
        return False
    libraries = *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")), "<frozen"
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(frame)]
    return any(not file.startswith((*libraries, str(Path(__file__).parents[1]))) for file in files)
