"""How a model asks for columns of earlier steps."""

import dataclasses
from typing import Any

from covey.compat.ray import ray_names

__all__ = ["ViewRequirement"]


@dataclasses.dataclass
class ViewRequirement:
    """An entry of a TorchModelV2's `view_requirements`.

    `shift` is a step, counted from the present one, or a list of them, or an inclusive range such as "-3:0".
    """

    data_col: str | None = None
    space: Any = None
    shift: int | str | list[int] = 0
    index: int | None = None
    batch_repeat_value: int = 1
    used_for_compute_actions: bool = True
    used_for_training: bool = True


__getattr__ = ray_names.fallback(__name__)
