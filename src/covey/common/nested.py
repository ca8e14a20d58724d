"""Nested configs and results, and the slash paths that name their leaves."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

Config = dict[str, Any]
Metrics = dict[str, Any]


def flatten(nested: Mapping[Any, Any], prefix: str = "", skip: str | None = None) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if key == skip:
            continue
        if isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{key}/"))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def copy_containers(value: Any) -> Any:
    """Copy dicts, lists and tuples at any depth. Other objects, which may be large, are shared."""
    if type(value) is dict:
        return {key: copy_containers(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(copy_containers, value))
    return value


def as_number(value: object) -> float:
    """The value as a float, or NaN if it is not a number."""
    return float(value) if isinstance(value, float | int | Real) else math.nan
