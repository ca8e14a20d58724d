"""Ray's path for these names."""

from covey import ray_names
from covey.rllib.algorithm import Algorithm

__all__ = ["Algorithm"]

__getattr__ = ray_names.fallback(__name__)
