"""What lets a process join the cluster. The token is only kept out of logs: Ray reads it by itself."""

import functools
import os
from pathlib import Path

TICKET = "COVEY_CLUSTER_TICKET"  # in a trial's process on a node: what it takes to start samplers on other nodes


@functools.cache
def _token() -> str:
    try:
        path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
        return (os.environ.get("RAY_AUTH_TOKEN") or path.read_text()).strip()
    except OSError:
        return ""


def without_token(text: str) -> str:
    return text.replace(_token(), "[token]") if _token() else text
