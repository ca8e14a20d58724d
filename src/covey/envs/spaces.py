"""Spaces as plain data, so that a checkpoint can hold them and old `gym` spaces serve as well as Gymnasium's."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from covey.common import limits
from covey.common.arrays import Array
from covey.common.errors import EnvError

SpaceData = dict[str, Any]
FieldPath = tuple[str | int, ...]

KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")
# Only an observation may have these. The last stands for any space that covey cannot encode.
SEQUENCE, TEXT, OTHER = "Sequence", "Text", "Other"
LONGEST_TEXT = 1000  # for a space of texts that does not say


def space_data(space: Any, role: str) -> SpaceData:
    """Describe a space of numbers, which the env has as its attribute `role`."""
    return _described(space, role, space_data)


def observation_data(space: Any, role: str) -> SpaceData:
    """Likewise for observations. They may hold lists, and fields that are no numbers, for a policy to leave out."""
    if _is_a(space, SEQUENCE) and hasattr(space, "feature_space"):  # a Tuple is one of Python's Sequences
        item = _field_data(space.feature_space, f"{role}.feature_space")
        return {"kind": SEQUENCE, "item": item, "is_stacked": bool(getattr(space, "stack", False))}
    return _described(space, role, _field_data)


def _field_data(space: Any, role: str) -> SpaceData:
    if _is_a(space, *KINDS, SEQUENCE) or not _is_a(space, "Space"):
        return observation_data(space, role)
    if np.dtype(space.dtype).kind == "U":  # besides Text, such spaces as MiniGrid's missions
        return {"kind": TEXT, "max_length": int(getattr(space, "max_length", LONGEST_TEXT))}
    return {"kind": OTHER, "name": type(space).__name__}


def _is_a(space: Any, *names: str) -> bool:
    return any(base.__name__ in names for base in type(space).__mro__)


def _described(space: Any, role: str, describe_part: Callable[[Any, str], SpaceData]) -> SpaceData:
    kind = next((base.__name__ for base in type(space).__mro__ if base.__name__ in KINDS), None)
    match kind:
        case "Box":
            low, high = _compact(space.low), _compact(space.high)
            return {"kind": kind, "shape": list(space.shape), "dtype": str(space.dtype), "low": low, "high": high}
        case "Discrete":
            dtype = np.dtype(getattr(space, "dtype", None) or np.int64)
            unusual = {} if dtype == np.int64 else {"dtype": str(dtype)}
            return {"kind": kind, "n": int(space.n), "start": int(getattr(space, "start", 0)), **unusual}
        case "MultiDiscrete":
            sizes = np.asarray(space.nvec)
            start = np.broadcast_to(getattr(space, "start", 0), sizes.shape)
            return {"kind": kind, "n": sizes.tolist(), "start": start.tolist(), "dtype": str(space.dtype)}
        case "MultiBinary":
            return {"kind": kind, "shape": list(space.shape)}
        case "Dict":
            keys = sorted(space.spaces, key=str)
            parts = [describe_part(space.spaces[key], f"{role}[{key!r}]") for key in keys]
            return {"kind": kind, "keys": keys, "parts": parts}
        case "Tuple":
            parts = [describe_part(part, f"{role}[{i}]") for i, part in enumerate(space.spaces)]
            return {"kind": kind, "parts": parts}
    raise EnvError(
        f"The env's {role} is {'missing' if space is None else f'a {type(space).__name__}'}. It must be one of "
        f"gymnasium.spaces' {', '.join(KINDS)}: set it in __init__, or wrap the env to convert it."
    )


def _compact(bound: Array) -> Any:
    return bound.flat[0].item() if bound.size and (bound == bound.flat[0]).all() else bound.tolist()


def box_bounds(box: SpaceData) -> tuple[Array, Array]:
    """Flat float64 lows and highs."""
    low, high = (np.broadcast_to(np.asarray(box[side], np.float64), box["shape"]).ravel() for side in ("low", "high"))
    return low, high


def leaves(space: SpaceData, path: FieldPath = ()) -> Iterator[tuple[FieldPath, SpaceData]]:
    if "parts" not in space:
        yield path, space
        return
    for key, part in parts_of(space).items():
        yield from leaves(part, (*path, key))


def parts_of(space: SpaceData) -> dict[Any, SpaceData]:
    """Those of a Dict by their keys, or of a Tuple by their positions."""
    parts = space.get("parts", ())
    return dict(zip(space.get("keys", range(len(parts))), parts, strict=True))


def is_numeric(leaf: SpaceData) -> bool:
    return leaf["kind"] in KINDS


def leaf_shape(leaf: SpaceData) -> tuple[int, ...]:
    return np.shape(leaf["n"]) if "n" in leaf else tuple(leaf["shape"])


def value_count(space: SpaceData) -> int:
    """With each option of a choice counted, as a network sees them. A Sequence counts as one of its items."""
    count = 0
    for _, leaf in leaves(space):
        if leaf["kind"] == SEQUENCE:
            count += value_count(leaf["item"])
        elif is_numeric(leaf):
            count += sum(np.ravel(leaf["n"]).tolist()) if "n" in leaf else math.prod(leaf["shape"])
    return count


def require_moderate(space: SpaceData, role: str) -> None:
    if (count := value_count(space)) > limits.SPACE_VALUES:
        advice = "Each option of a choice counts. Split a large choice into several, or use a Box."
        raise EnvError(limits.over_limit(f"The size of the env's {role}", count, limits.SPACE_VALUES, advice))


def without_bounds(space: SpaceData) -> SpaceData:
    bare = {key: value for key, value in space.items() if key not in ("low", "high", "dtype", "max_length")}
    if "item" in space:
        return bare | {"item": without_bounds(space["item"])}
    return bare | {"parts": list(map(without_bounds, space["parts"]))} if "parts" in space else bare


def space_text(space: SpaceData | None) -> str:
    if not space:
        return "missing"
    text = " ".join(str(gymnasium_space(space)).split())
    return re.sub(r"Text\(\d+, \d+, \w+=\w+\)", "Text", text)[:400]


def gymnasium_space(space: SpaceData) -> Any:
    from gymnasium import spaces

    match space["kind"]:
        case "Box":
            low, high = (np.full(space["shape"], space[side], space["dtype"]) for side in ("low", "high"))
            return spaces.Box(low, high, tuple(space["shape"]), np.dtype(space["dtype"]).type)
        case "Discrete":
            return spaces.Discrete(space["n"], start=space["start"], dtype=space.get("dtype", np.int64))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(space["n"], space["dtype"], start=space["start"])
        case "MultiBinary":
            return spaces.MultiBinary(space["shape"][0] if len(space["shape"]) == 1 else space["shape"])
        case "Dict":
            return spaces.Dict(dict(zip(space["keys"], map(gymnasium_space, space["parts"]), strict=True)))
        case "Tuple":
            return spaces.Tuple(map(gymnasium_space, space["parts"]))
        case "Sequence":
            return spaces.Sequence(gymnasium_space(space["item"]), stack=space["is_stacked"])
        case "Text":
            return spaces.Text(space["max_length"], min_length=0)
        case "Other":
            return type(space["name"], (spaces.Space,), {"__repr__": lambda self: space["name"]})()
    raise ValueError(f"There is no kind of space called {space['kind']!r}.")
