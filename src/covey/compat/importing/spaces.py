"""Gymnasium's and Gym's spaces, from the stand-ins that a pickle gives for them."""

from typing import Any

import numpy as np
from gymnasium import spaces

from covey.compat.importing.pickles import attributes, code_of, is_from, short_name
from covey.compat.importing.trained import RefusedError
from covey.envs.spaces import SpaceData, leaves, space_data


def unpickled_space(stand_in: Any) -> spaces.Space[Any]:
    """A Dict keeps the order that its keys had."""
    state = attributes(stand_in)
    match short_name(stand_in) if is_from(stand_in, "gymnasium") or is_from(stand_in, "gym") else None:
        case "Box":
            return spaces.Box(state["low"], state["high"], dtype=state["dtype"])
        case "Discrete":
            return spaces.Discrete(state["n"], start=state.get("start", 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(state["nvec"], state["dtype"], start=state.get("start"))
        case "MultiBinary":
            return spaces.MultiBinary(state["n"])
        case "Tuple":
            return spaces.Tuple(map(unpickled_space, state["spaces"]))
        case "Dict":
            return spaces.Dict([(key, unpickled_space(part)) for key, part in state["spaces"].items()])
    raise RefusedError(f"it has a space of the kind {code_of(stand_in)}")


def described(space: spaces.Space[Any]) -> SpaceData:
    """Refuses the spaces that libraries lay out or number in different ways."""
    data = space_data(space, "space")
    for _, leaf in leaves(data):
        if np.any(leaf.get("start", 0)):
            raise RefusedError(f"it has a {leaf['kind']} space that does not start at 0")
    _require_text_keys(data)
    return data


def _require_text_keys(space: SpaceData) -> None:
    for key in space.get("keys", ()):
        if not isinstance(key, str):
            raise RefusedError(f"it has a Dict space with the key {key!r}, which is no text")
    for part in space.get("parts", ()):
        _require_text_keys(part)


def described_actions(space: spaces.Space[Any]) -> SpaceData:
    data = described(space)
    for _, leaf in leaves(data):
        if leaf["kind"] == "Box" and np.dtype(leaf["dtype"]).kind != "f":
            raise RefusedError(f"its actions are a Box of {leaf['dtype']}, which covey takes for choices")
    return data
