"""Things that a user should hear about once, wherever in the process tree they were noticed."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from covey.common import secrets


@dataclass(frozen=True)
class Notice:
    """Notices with the same `topic` count as one, although their figures may differ."""

    text: str
    topic: str = ""

    @property
    def key(self) -> str:
        return self.topic or self.text


_collectors: list[list[Notice]] = []
_printed: set[str] = set()


def notify(text: str, topic: str = "") -> None:
    """Hand a notice to whoever is collecting them, or else print it, once per process."""
    notice = Notice(secrets.masked(text), topic)
    if _collectors:
        if all(notice.key != earlier.key for earlier in _collectors[-1]):
            _collectors[-1].append(notice)
    elif notice.key not in _printed:
        _printed.add(notice.key)
        print(f"covey: {notice.text}", file=sys.stderr, flush=True)


def pass_on(notices: list[Notice] | tuple[Notice, ...]) -> None:
    for notice in notices:
        notify(notice.text, notice.topic)


@contextlib.contextmanager
def collecting() -> Iterator[list[Notice]]:
    collected: list[Notice] = []
    _collectors.append(collected)
    try:
        yield collected
    finally:
        _collectors.pop()
