"""The algorithms, under RLlib's names. The code is in `compat/ray/`."""

from typing import TYPE_CHECKING

from covey.compat.ray import public_paths

if TYPE_CHECKING:
    from covey.compat.ray.rllib import *  # noqa: F403

public_paths.replace_stub(__name__)
