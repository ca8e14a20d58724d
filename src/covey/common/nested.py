"""Nested configs and results, and the slash paths that name their leaves."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from covey.common.errors import ConfigError
from covey.common.spelled import OwnDict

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


def unflatten(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for path, value in flat.items():
        branch, rest = nested, path
        while "/" in rest and isinstance(inner := branch.setdefault(rest.partition("/")[0], {}), dict):
            branch, rest = inner, rest.partition("/")[2]
        branch[rest] = value
    return nested


def is_dict(value: object) -> bool:
    """Whether it is only data. A subclass of the user's counts as one object."""
    return type(value) is dict or isinstance(value, OwnDict)


def copy_containers(value: Any) -> Any:
    """Copy dicts, lists and tuples at any depth. Other objects, which may be large, are shared."""
    try:
        return _copied(value)
    except RecursionError:
        raise too_deep(value) from None


def _copied(value: Any) -> Any:
    if is_dict(value):
        return {key: _copied(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)([_copied(item) for item in value])
    return value


def too_deep(value: Any) -> ConfigError:
    """The error for a config or a result that a walk through it has found to have no bottom."""
    waiting: list[tuple[str, Any, frozenset[int]]] = [("", value, frozenset())]
    while waiting:
        path, item, holders = waiting.pop()
        if id(item) in holders:
            return ConfigError(
                f"{path.lstrip('/')} holds the {type(item).__name__} that it is itself part of, so it has no end and "
                "cannot be stored. Put a copy there, or leave it out."
            )
        if isinstance(item, Mapping | list | tuple):
            inner = item.items() if isinstance(item, Mapping) else enumerate(item)
            waiting += [(f"{path}/{key}", child, holders | {id(item)}) for key, child in inner]
    return ConfigError("Dicts and lists lie within each other too deeply to be stored. Use a flatter form.")


def is_same(first: Any, second: Any) -> bool:
    """Whether two values are equal. Arrays count as equal only if they are one object."""
    try:
        return first is second or bool(first == second)
    except ValueError:
        return False


def merged(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> dict[Any, Any]:
    """`old` with the values of `new`, at any depth. A grid_search counts as one value."""
    result = dict(old)
    for key, value in new.items():
        are_branches = all(is_dict(one) and "grid_search" not in one for one in (value, old.get(key, ())))
        result[key] = merged(old[key], value) if are_branches else value
    return result


def as_number(value: object) -> float:
    """The value as a float, or NaN if it is not a number."""
    try:
        return float(value) if isinstance(value, float | int | Real) else math.nan
    except OverflowError:
        return math.inf if value > 0 else -math.inf  # type: ignore[operator]
