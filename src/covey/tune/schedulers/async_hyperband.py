"""Ray's path for these names."""

from covey import ray_names
from covey.search.schedulers.asha import ASHAScheduler, AsyncHyperBandScheduler

__all__ = ["ASHAScheduler", "AsyncHyperBandScheduler"]

__getattr__ = ray_names.fallback(__name__)
