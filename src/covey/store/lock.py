"""A lock between processes, which also works on network mounts that have no file locks."""

import contextlib
import math
import os
import socket
import sys
import threading
import time
from pathlib import Path

from covey.store.files import UNSUPPORTED

HEARTBEAT_SECONDS, STALE_SECONDS = 5.0, 60.0


class Lock:
    """Without file locks, the holder is named in a second file, which it keeps touching."""

    def __init__(self, path: Path) -> None:
        self._path, self._owner_file = path, path.with_name(f"{path.name}.owner")
        self._held = contextlib.ExitStack()

    def acquire(self, seconds: float = math.inf) -> bool:
        """Whether it came free within `seconds`."""
        from filelock import FileLock, Timeout

        if not self._has_file_locks():
            return self._claim(time.monotonic() + seconds)
        try:
            self._held.enter_context(FileLock(self._path, -1 if seconds == math.inf else seconds, thread_local=False))
        except Timeout:
            return False
        return True

    def release(self) -> None:
        self._held.close()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()

    def is_held_elsewhere(self) -> bool:
        try:
            if not self._path.exists():
                return False
            return not self.acquire(0) if self._has_file_locks() else self._owner_lives()
        except OSError:
            return False  # a folder that cannot be written has no holder
        finally:
            self.release()

    def _has_file_locks(self) -> bool:
        if sys.platform == "win32":
            return True
        import fcntl

        with self._path.open("a+b") as file:
            try:
                fcntl.flock(file.fileno(), fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError as error:
                return error.errno not in UNSUPPORTED
        return True

    def _claim(self, deadline: float) -> bool:
        while True:
            with contextlib.suppress(FileExistsError), self._owner_file.open("x", encoding="utf-8") as file:
                file.write(f"{os.getpid()} {socket.gethostname()}")
                break
            if not self._owner_lives():
                self._owner_file.unlink(missing_ok=True)
            elif time.monotonic() >= deadline:
                return False
            else:
                time.sleep(0.05)
        is_released = threading.Event()
        threading.Thread(target=self._keep_touching, args=(is_released,), daemon=True).start()
        self._held.callback(self._owner_file.unlink, missing_ok=True)
        self._held.callback(is_released.set)
        return True

    def _keep_touching(self, is_released: threading.Event) -> None:
        while not is_released.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(self._owner_file)

    def _owner_lives(self) -> bool:
        import psutil

        try:
            pid, _, host = self._owner_file.read_text(encoding="utf-8").partition(" ")
            is_fresh = time.time() - self._owner_file.stat().st_mtime < STALE_SECONDS
        except FileNotFoundError:
            return False
        return is_fresh and (host != socket.gethostname() or psutil.pid_exists(int(pid)))
