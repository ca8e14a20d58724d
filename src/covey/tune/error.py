"""Ray's path for these names."""

from covey.common.errors import TuneError

__all__ = ["TuneError"]
