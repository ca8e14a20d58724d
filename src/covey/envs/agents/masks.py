"""An action mask that comes in `info`. A network sees it as a part of the observation."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from covey.envs.actions import action_shape
from covey.envs.fields import BESIDE_MASK
from covey.envs.observations import BadValueError
from covey.envs.spaces import SpaceData

OBSERVATION = BESIDE_MASK


def is_in_info(key: str | None, info_keys: Collection[Any], observed: SpaceData, acted: SpaceData) -> bool:
    return key in info_keys and key not in observed.get("keys", ()) and bool(action_shape(acted).choices)


def with_mask_space(key: str, observed: SpaceData, acted: SpaceData) -> SpaceData:
    mask = {"kind": "Box", "shape": [sum(action_shape(acted).choices)], "dtype": "int8", "low": 0, "high": 1}
    parts = dict(sorted({key: mask, OBSERVATION: observed}.items()))
    return {"kind": "Dict", "keys": list(parts), "parts": list(parts.values())}


def mask_in(key: str | None, holder: Any) -> Any:
    """Or None. Gymnasium's form for several choices is a tuple of masks."""
    mask = holder.get(key) if isinstance(holder, Mapping) else None
    return np.concatenate(mask) if type(mask) is tuple and mask and np.ndim(mask[0]) else mask


def with_mask(key: str, options: int, observation: Any, info: Any) -> dict[str, Any]:
    mask = mask_in(key, info)
    return {key: np.ones(options, np.int8) if mask is None else mask, OBSERVATION: observation}


def unannounced(key: str) -> BadValueError:
    return BadValueError(
        f"info has an {key!r}, but had none after reset() (return it from there too, or set action_mask_key=None)"
    )
