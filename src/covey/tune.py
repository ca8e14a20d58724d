"""Hyperparameter tuning, under Ray Tune's names. The code is in `compat/ray/`."""

from typing import TYPE_CHECKING

from covey.compat.ray import public_paths

if TYPE_CHECKING:
    from covey.compat.ray.tune import *  # noqa: F403

public_paths.replace_stub(__name__)
