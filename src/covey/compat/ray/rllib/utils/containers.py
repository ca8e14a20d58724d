"""Ray's helpers for dicts and lists."""

import copy
import json
from collections.abc import Mapping, Sequence
from typing import Any

from covey.common.errors import ConfigError
from covey.store.values import plain


class _NotProvided:
    """An option that is given this keeps its value."""


NotProvided = _NotProvided()


def merge_dicts(d1: Mapping[Any, Any], d2: Mapping[Any, Any]) -> dict[Any, Any]:
    return deep_update(copy.deepcopy(dict(d1)), d2, True)


def deep_update(
    original: dict[Any, Any],
    new_dict: Mapping[Any, Any],
    new_keys_allowed: bool = False,
    allow_new_subkey_list: Sequence[str] | None = None,
    override_all_if_type_changes: Sequence[str] | None = None,
    override_all_key_list: Sequence[str] | None = None,
) -> dict[Any, Any]:
    """In place."""
    for key, value in new_dict.items():
        if key not in original and not new_keys_allowed:
            raise ConfigError(f"deep_update got the unknown key {key!r}. Pass new_keys_allowed=True.")
        old: Any = original.get(key)
        merges = isinstance(old, dict) and isinstance(value, dict) and key not in (override_all_key_list or ())
        if merges and key in (override_all_if_type_changes or ()) and "type" in old:
            merges = value.get("type", old["type"]) == old["type"]
        takes_new = new_keys_allowed or key in (allow_new_subkey_list or ())
        original[key] = deep_update(old, value, takes_new, None, None, override_all_key_list) if merges else value
    return original


def flatten_dict(dt: Mapping[Any, Any], delimiter: str = "/", *, flatten_list: bool = False) -> dict[Any, Any]:
    flat: dict[Any, Any] = {}
    for key, value in dt.items():
        branch = dict(enumerate(value)) if flatten_list and isinstance(value, list) else value
        if isinstance(branch, dict):
            inner = flatten_dict(branch, delimiter, flatten_list=flatten_list)
            flat |= {f"{key}{delimiter}{path}": leaf for path, leaf in inner.items()}
        else:
            flat[key] = value
    return flat


def unflatten_dict(dt: Mapping[str, Any], delimiter: str = "/") -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for path, value in dt.items():
        branch, (*parents, leaf) = nested, path.split(delimiter)
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    return nested


def force_list(elements: Any = None) -> list[Any]:
    return [] if elements is None else list(elements) if type(elements) in (list, tuple, set) else [elements]


def force_tuple(elements: Any = None) -> tuple[Any, ...]:
    return tuple(force_list(elements))


class SafeFallbackEncoder(json.JSONEncoder):
    def default(self, o: Any) -> Any:
        return plain(o)
