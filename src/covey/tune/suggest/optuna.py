"""Ray's path for these names."""

from covey import ray_names
from covey.search.searchers.optuna import OptunaSearch

__all__ = ["OptunaSearch"]

__getattr__ = ray_names.fallback(__name__)
