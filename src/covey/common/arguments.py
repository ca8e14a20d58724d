"""Checks on the arguments of public functions."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from covey.common.errors import ConfigError
from covey.common.wording import brief, suggestion


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Real) or float(value) % 1 or value < least:
        raise ConfigError(f"{name} must be a whole number, {least} or more; got {brief(value)}.")
    return int(float(value))


def positive_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) > 0:
        raise ConfigError(f"{name} must be a number above 0; got {brief(value)}.")
    return float(value)


def amount(name: str, value: Any, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= most:
        bounds = ", 0 or more" if most == math.inf else f" from 0 to {most:g}"
        raise ConfigError(f"{name} must be a number{bounds}; got {brief(value)}.")
    return float(value)


def without_effect(caller: str, given: Mapping[str, Any], inert: Mapping[str, str], known: Iterable[str]) -> list[str]:
    """A notice for each of Ray's arguments that means nothing here. Any other argument is an error."""
    for name in given:
        if name not in inert:
            raise ConfigError(f"{caller} has no argument {name!r}.{suggestion(name, [*known, *inert])}")
    return [f"{name} has no effect: {inert[name]}." for name, value in given.items() if value is not None]
