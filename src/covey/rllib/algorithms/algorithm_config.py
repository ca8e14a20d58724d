"""Ray's path for these names."""

from covey.rllib.config import AlgorithmConfig

__all__ = ["AlgorithmConfig"]
