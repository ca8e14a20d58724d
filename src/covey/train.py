"""What Tune scripts take from `ray.train`. The code is in `compat/ray/`."""

from typing import TYPE_CHECKING

from covey.compat.ray import public_paths

if TYPE_CHECKING:
    from covey.compat.ray.train import *  # noqa: F403

public_paths.replace_stub(__name__)
