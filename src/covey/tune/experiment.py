"""Ray's path for these names."""

from covey.air.result import Result as Trial

__all__ = ["Trial"]
