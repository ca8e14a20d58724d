"""Keeping credentials out of what is printed and stored."""

import re

_BEFORE_HOST = re.compile(r"(?<=://)(?:[^\s/@:?]+:[^\s@?]*|[^\s/@:?]+)@")
_IN_QUERY = re.compile(r"(?i)(?<=[?&])\w*(?:key|secret|token|sig|password|credential)\w*=[^\s&'\"]*&?")


def without_secrets(text: str) -> str:
    """Each URI in it loses its user and password, and any key or token in its query."""
    return _IN_QUERY.sub("", _BEFORE_HOST.sub("", text))
