"""A checkpoint that holds a torch module, or its state dict."""

import os
from collections.abc import Mapping
from typing import Any, Self

from covey.common.errors import ConfigError
from covey.compat.ray.air.checkpoint import Checkpoint


class TorchCheckpoint(Checkpoint):
    """It is made from a dict, with the module under "model"."""

    @classmethod
    def from_model(cls, model: Any) -> Checkpoint:
        return cls.from_dict({"model": model})

    @classmethod
    def from_state_dict(cls, state_dict: Mapping[str, Any]) -> Checkpoint:
        return cls.from_dict({"model": state_dict})

    @classmethod
    def from_checkpoint(cls, other: os.PathLike[str]) -> Self:
        made = cls(other)
        made._source = other  # a temporary folder lasts only as long as that object
        return made

    _source: object = None

    def get_model(self, model: Any = None, trusted: bool = False) -> Any:
        stored = self.to_dict(trusted)["model"]
        if not isinstance(stored, Mapping):
            return stored
        if model is None:
            raise ConfigError("This checkpoint holds a state dict. Pass a module to load it into: get_model(model).")
        model.load_state_dict(stored)
        return model
