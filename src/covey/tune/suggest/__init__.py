"""Ray's path for these names."""

from covey import ray_names
from covey.search.searchers.base import BasicVariantGenerator, ConcurrencyLimiter, Searcher

__all__ = ["BasicVariantGenerator", "ConcurrencyLimiter", "Searcher"]

__getattr__ = ray_names.fallback(__name__)
