"""Ray's path for these names."""

from covey.rllib.algorithm import Algorithm

__all__ = ["Algorithm"]
