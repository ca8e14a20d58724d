"""Ray's path for these names."""

from covey.search.searchers.base import BasicVariantGenerator

__all__ = ["BasicVariantGenerator"]
