"""Keeping the cluster's token out of logs. covey never needs it: Ray reads it by itself."""

import functools
import os
from pathlib import Path


@functools.cache
def _token() -> str:
    try:
        path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
        return (os.environ.get("RAY_AUTH_TOKEN") or path.read_text()).strip()
    except OSError:
        return ""


def without_token(text: str) -> str:
    return text.replace(_token(), "[token]") if _token() else text
