"""Ray's path for these names."""

from covey import ray_names
from covey.rllib.workers import BaseEnv

__all__ = ["BaseEnv"]

__getattr__ = ray_names.fallback(__name__)
