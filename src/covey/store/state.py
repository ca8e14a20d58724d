"""A tree of dicts, lists and arrays as one JSON file and one safetensors file. No pickle is involved."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from covey.common.arrays import Array
from covey.store.files import DamagedError

STATE, ARRAYS = "state.json", "state.safetensors"
State = dict[str, Any]
_TAGS = ("$tensor", "$pairs", "$items")  # an array, a dict whose keys JSON cannot hold, and a tuple


def write_state(folder: Path, state: State) -> None:
    from safetensors.numpy import save

    arrays: dict[str, Array] = {}

    def as_json(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            name = path.lstrip("/").encode(errors="replace").decode()
            while name in arrays or name == "__metadata__":  # keys may hold slashes, and 0 and "0" are two keys
                name += "'"
            arrays[name] = np.array(value, order="C")
            return {"$tensor": name}
        if isinstance(value, dict):
            items = {key: as_json(item, f"{path}/{key}") for key, item in value.items()}
            if all(isinstance(key, str) and key not in _TAGS for key in value):
                return items
            return {"$pairs": [[as_json(key, path), item] for key, item in items.items()]}
        if isinstance(value, list | tuple):
            listed = [as_json(item, f"{path}/{index}") for index, item in enumerate(value)]
            return {"$items": listed} if isinstance(value, tuple) else listed
        return value.item() if isinstance(value, np.generic) else value

    (folder / STATE).write_text(json.dumps(as_json(state, "")), encoding="utf-8")
    (folder / ARRAYS).write_bytes(save(arrays))


def read_state(folder: Path) -> State:
    from safetensors import SafetensorError
    from safetensors.numpy import load

    def from_json(found: dict[str, Any]) -> Any:
        if "$tensor" in found:
            return arrays[found["$tensor"]].copy()
        if "$items" in found:
            return tuple(found["$items"])
        return dict(found["$pairs"]) if "$pairs" in found else found

    try:
        arrays = load((folder / ARRAYS).read_bytes())
        state: State = json.loads((folder / STATE).read_bytes(), object_hook=from_json)
    except (FileNotFoundError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{folder} is damaged: {STATE} and {ARRAYS} cannot be read ({error}).") from None
    return state
