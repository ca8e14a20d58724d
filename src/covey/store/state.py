"""A tree of dicts, lists and arrays as one JSON file and one safetensors file. No pickle is involved."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from covey.common.arrays import Array

STATE, ARRAYS = "state.json", "state.safetensors"
State = dict[str, Any]


def write_state(folder: Path, state: State) -> None:
    from safetensors.numpy import save

    arrays: dict[str, Array] = {}

    def without_arrays(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[path] = np.array(value, order="C")
            return {"$tensor": path}
        if isinstance(value, dict):
            return {key: without_arrays(item, f"{path}/{key}".lstrip("/")) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [without_arrays(item, f"{path}/{index}") for index, item in enumerate(value)]
        return value

    (folder / STATE).write_text(json.dumps(without_arrays(state, "")), encoding="utf-8")
    (folder / ARRAYS).write_bytes(save(arrays))


def read_state(folder: Path) -> State:
    from safetensors.numpy import load

    arrays = load((folder / ARRAYS).read_bytes())
    state: State = json.loads(
        (folder / STATE).read_bytes(), object_hook=lambda d: arrays[d["$tensor"]].copy() if "$tensor" in d else d
    )
    return state
