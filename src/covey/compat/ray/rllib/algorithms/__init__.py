"""Ray's path for these names."""

from covey.compat.ray import ray_names
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.config import AlgorithmConfig

__all__ = ["Algorithm", "AlgorithmConfig"]

__getattr__ = ray_names.fallback(__name__)
