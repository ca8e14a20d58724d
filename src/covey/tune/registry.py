"""Names for envs and trainables."""

from typing import Any

from covey.common.errors import ConfigError
from covey.envs.registry import register_env

__all__ = ["get_trainable_cls", "register_env", "register_trainable"]

_trainables: dict[str, Any] = {}


def register_trainable(name: str, trainable: Any) -> None:
    if not callable(trainable):
        raise ConfigError(f"register_trainable takes a name and a function or class; got {trainable!r}.")
    _trainables[name] = trainable


def get_trainable_cls(trainable_name: str) -> Any:
    from covey.rllib.absent import algorithm_name
    from covey.rllib.names import algorithm_class

    if trainable_name in _trainables:
        return _trainables[trainable_name]
    return algorithm_class(algorithm_name(trainable_name, _trainables))
