"""Checks on the arguments of public functions."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from covey.common.errors import ConfigError
from covey.common.limits import require_within
from covey.common.nested import as_number
from covey.common.wording import brief, suggestion


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    number = _number(value)
    if most is not None:
        require_within(name, number, most)
    if number % 1 or number < least:  # the remainder of NaN and of infinity is NaN
        raise ConfigError(f"{name} must be a whole number, {least} or more; got {brief(value)}.")
    return int(number)


def positive_number(name: str, value: Any) -> float:
    if not _number(value) > 0:
        raise ConfigError(f"{name} must be a number above 0; got {brief(value)}.")
    return _number(value)


def amount(name: str, value: Any, most: float = math.inf) -> float:
    if not 0 <= _number(value) <= most:
        bounds = ", 0 or more" if most == math.inf else f" from 0 to {most:g}"
        raise ConfigError(f"{name} must be a number{bounds}; got {brief(value)}.")
    return _number(value)


def _number(value: Any) -> float:
    return math.nan if isinstance(value, bool) else as_number(value)


def without_effect(caller: str, given: Mapping[str, Any], inert: Mapping[str, str], known: Iterable[str]) -> list[str]:
    """A notice for each of Ray's arguments that means nothing here. Any other argument is an error."""
    for name in given:
        if name not in inert:
            raise ConfigError(f"{caller} has no argument {name!r}.{suggestion(name, [*known, *inert])}")
    return [f"{name} has no effect: {inert[name]}." for name, value in given.items() if value is not None]
