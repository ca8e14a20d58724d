"""Helpers for messages."""

import difflib
import reprlib
from collections.abc import Iterable

from covey.common import secrets
from covey.common.nested import as_number


class _MaskingRepr(reprlib.Repr):
    """Masks text before it is shortened, since half of a secret would no longer be recognised."""

    def repr_str(self, value: str, level: int) -> str:
        return super().repr_str(secrets.masked(value), level)


_brief = _MaskingRepr()
_brief.maxstring = _brief.maxother = 80


def brief(value: object) -> str:
    try:
        return secrets.masked(_brief.repr(value))
    except ValueError:  # Python prints no integer of over 4,300 digits
        return "a very long number"


def nearest(name: object, known: Iterable[str]) -> str | None:
    """The known name that `name` is most probably a slip for, if any."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    text = str(name).lower()
    for usual in (f"{text}_total", f"{text}_mean", "_".join(text.split("_")[::-1])):
        if usual in by_lower_case:
            return by_lower_case[usual]
    matches = difflib.get_close_matches(str(name).lower()[:200], by_lower_case, n=1, cutoff=0.7)
    return by_lower_case[matches[0]] if matches else None


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence to append to a message, with its leading space, or nothing."""
    match = nearest(name, known)
    return f" You probably mean {match!r}." if match else ""


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{figure(count)} {noun if count == 1 else plural or noun + 's'}"


def figure(number: float) -> str:
    return f"{int(number):,}" if abs(number) < 1e15 and number == int(number) else f"{as_number(number):g}"


def listed(items: Iterable[object], conjunction: str = "and", most: int = 8) -> str:
    words = [str(item) for item in items]
    if len(words) > most:
        return f"{', '.join(words[:most])} {conjunction} {len(words) - most} more"
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def gibibytes(size: float) -> str:
    return f"{as_number(size) / 2**30:,.1f} GiB"


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02d} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02d} min"
