"""Ray's path for these names."""

from covey import ray_names
from covey.rllib.algorithm import Algorithm
from covey.rllib.config import AlgorithmConfig

__all__ = ["Algorithm", "AlgorithmConfig"]

__getattr__ = ray_names.fallback(__name__)
