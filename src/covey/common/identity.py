"""A random key by which covey knows what this user has written."""

import contextlib
import functools
import hmac
import os
from pathlib import Path

import platformdirs

KEY_BYTES = 32

borrowed: list[bytes] = []  # a trial uses its driver's key, since it may run on another machine


def key() -> bytes:
    return borrowed[-1] if borrowed else _own_key(platformdirs.user_state_path("covey") / "key")


def signature(data: bytes) -> str:
    """Nobody without the key can compute it, or learn anything about `data` from it."""
    return hmac.digest(key(), data, "sha256").hex()


@functools.cache
def _own_key(path: Path) -> bytes:
    from filelock import FileLock

    made = os.urandom(KEY_BYTES)
    with contextlib.suppress(OSError):  # without a home to write to, the key lasts as long as the process
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock"), timeout=5):
            path.touch(mode=0o600)
            if len(stored := path.read_bytes()) == KEY_BYTES:
                return stored
            path.write_bytes(made)
    return made
