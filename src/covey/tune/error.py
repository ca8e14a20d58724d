"""Ray's path for these names."""

from covey import ray_names
from covey.common.errors import TuneError

__all__ = ["TuneError"]

__getattr__ = ray_names.fallback(__name__)
