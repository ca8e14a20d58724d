"""RLlib's flat observations: discrete values one-hot, and a Dict's parts in the order of their sorted keys."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from covey.compat.ray import ray_names
from covey.envs.observations import ObservationEncoder
from covey.envs.spaces import gymnasium_space, space_data


def flat_size(space: Any) -> int:
    return int(spaces.flatdim(space))


def flat_space(space: Any) -> Any:
    """What a model is told that it will see. A Box stays as it is."""
    if isinstance(space, spaces.Box):
        return space
    flat: Any = spaces.Box(-1, 1, (flat_size(space),), np.float32)
    flat.original_space = space
    return flat


class Preprocessor:
    def __init__(self, obs_space: Any, options: Any = None) -> None:
        data = space_data(obs_space, "observation_space")
        self._encoder, self.observation_space = ObservationEncoder(data), flat_space(gymnasium_space(data))
        self.shape = self.observation_space.shape
        self.size = math.prod(self.shape)

    def transform(self, observation: Any) -> Any:
        return self._encoder.encode(observation).reshape(self.shape)


def get_preprocessor(space: Any) -> type[Preprocessor]:
    return Preprocessor


def restore_original_dimensions(obs: Any, obs_space: Any, tensorlib: Any = None) -> Any:
    """A batch of flat rows, nested as the original space is. Discrete parts stay one-hot."""
    space = getattr(obs_space, "original_space", obs_space)
    if not isinstance(space, spaces.Dict | spaces.Tuple) or not hasattr(obs, "shape"):
        return obs
    keys: Any = sorted(space.spaces) if isinstance(space, spaces.Dict) else range(len(space))
    parts, start = {}, 0
    for key in keys:
        part, start = obs[..., start : (end := start + flat_size(space[key]))], end
        is_array = isinstance(space[key], spaces.Box | spaces.MultiBinary)
        parts[key] = (
            part.reshape(*part.shape[:-1], *space[key].shape or ())
            if is_array
            else restore_original_dimensions(part, space[key])
        )
    return parts if isinstance(space, spaces.Dict) else list(parts.values())


__getattr__ = ray_names.fallback(__name__)
