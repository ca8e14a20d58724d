"""What Ray keeps in `ray.air`. The code is in `compat/ray/`."""

from typing import TYPE_CHECKING

from covey.compat.ray import public_paths

if TYPE_CHECKING:
    from covey.compat.ray.air import *  # noqa: F403

public_paths.replace_stub(__name__)
