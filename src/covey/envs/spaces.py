"""Spaces as plain data, so that a checkpoint can hold them and old `gym` spaces serve as well as Gymnasium's."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from covey.common import limits
from covey.common.arrays import Array
from covey.common.errors import EnvError

SpaceData = dict[str, Any]
FieldPath = tuple[str | int, ...]

KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")


def space_data(space: Any, role: str) -> SpaceData:
    """Describe `space`, which the env has as its attribute `role`."""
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
            parts = [space_data(space.spaces[key], f"{role}[{key!r}]") for key in keys]
            return {"kind": kind, "keys": keys, "parts": parts}
        case "Tuple":
            return {"kind": kind, "parts": [space_data(part, f"{role}[{i}]") for i, part in enumerate(space.spaces)]}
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
    for key, part in zip(space.get("keys", range(len(space["parts"]))), space["parts"], strict=True):
        yield from leaves(part, (*path, key))


def leaf_shape(leaf: SpaceData) -> tuple[int, ...]:
    return np.shape(leaf["n"]) if "n" in leaf else tuple(leaf["shape"])


def value_count(space: SpaceData) -> int:
    """With each option of a choice counted, as a network sees them."""
    return sum(
        sum(np.ravel(leaf["n"]).tolist()) if "n" in leaf else math.prod(leaf["shape"]) for _, leaf in leaves(space)
    )


def require_moderate(space: SpaceData, role: str) -> None:
    if (count := value_count(space)) > limits.SPACE_VALUES:
        advice = "Each option of a choice counts. Split a large choice into several, or use a Box."
        raise EnvError(limits.over_limit(f"The size of the env's {role}", count, limits.SPACE_VALUES, advice))


def without_bounds(space: SpaceData) -> SpaceData:
    bare = {key: value for key, value in space.items() if key not in ("low", "high", "dtype")}
    return bare | {"parts": list(map(without_bounds, space["parts"]))} if "parts" in space else bare


def space_text(space: SpaceData | None) -> str:
    return " ".join(str(gymnasium_space(space)).split())[:400] if space else "missing"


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
    return spaces.Tuple(map(gymnasium_space, space["parts"]))
