"""Ray's path for these names."""

from covey.search.schedulers.asha import ASHAScheduler, AsyncHyperBandScheduler

__all__ = ["ASHAScheduler", "AsyncHyperBandScheduler"]
