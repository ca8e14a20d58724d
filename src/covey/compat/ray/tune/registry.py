"""Names for envs and trainables."""

from typing import Any

from covey.common.errors import ConfigError
from covey.compat.ray import ray_names
from covey.envs.registry import register_env

__all__ = ["get_trainable_cls", "register_env", "register_trainable"]

_trainables: dict[str, Any] = {}


def register_trainable(name: str, trainable: Any) -> None:
    if not callable(trainable):
        raise ConfigError(f"register_trainable takes a name and a function or class; got {trainable!r}.")
    _trainables[name] = trainable


def get_trainable_cls(trainable_name: str) -> Any:
    return _trainables.get(trainable_name) or get_algorithm_class(trainable_name)


def get_algorithm_class(alg: str, return_config: bool = False) -> Any:
    from covey.compat.ray.rllib.absent import algorithm_name
    from covey.compat.ray.rllib.names import algorithm_class

    found = algorithm_class(algorithm_name(alg, _trainables))
    return (found, found.get_default_config()) if return_config else found


__getattr__ = ray_names.fallback(__name__)
