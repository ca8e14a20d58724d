"""Ray's path for these names."""

from covey.rllib.algorithm import Algorithm
from covey.rllib.config import AlgorithmConfig

__all__ = ["Algorithm", "AlgorithmConfig"]
