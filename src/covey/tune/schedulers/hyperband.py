"""Ray's path for these names."""

from covey import ray_names
from covey.search.schedulers.hyperband import HyperBandScheduler

__all__ = ["HyperBandScheduler"]

__getattr__ = ray_names.fallback(__name__)
