"""The model options of RLlib's new API stack."""

import copy
from typing import Any

from covey.compat.ray import ray_names


class DefaultModelConfig(dict[str, Any]):
    """As in Ray, it shares layers with the critic unless told otherwise. Keys are checked where it is used."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._implies_sharing = "vf_share_layers" not in self and not self.get("custom_model")
        if self._implies_sharing:
            self["vf_share_layers"] = True

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"This DefaultModelConfig was not given {name!r}.")
        return self[name]


def without_implied(model: Any) -> Any:
    """Only what the user wrote."""
    if isinstance(model, DefaultModelConfig) and model._implies_sharing:
        model = copy.copy(model)
        model.pop("vf_share_layers", None)
    return model


__getattr__ = ray_names.fallback(__name__)
