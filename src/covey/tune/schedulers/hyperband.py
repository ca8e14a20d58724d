"""Ray's path for these names."""

from covey.search.schedulers.hyperband import HyperBandScheduler

__all__ = ["HyperBandScheduler"]
