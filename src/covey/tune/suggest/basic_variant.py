"""Ray's path for these names."""

from covey import ray_names
from covey.search.searchers.base import BasicVariantGenerator

__all__ = ["BasicVariantGenerator"]

__getattr__ = ray_names.fallback(__name__)
