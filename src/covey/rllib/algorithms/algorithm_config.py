"""Ray's path for these names."""

from covey import ray_names
from covey.rllib.config import AlgorithmConfig

__all__ = ["AlgorithmConfig"]

__getattr__ = ray_names.fallback(__name__)
