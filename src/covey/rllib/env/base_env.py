"""Ray's path for these names."""

from covey.rllib.workers import BaseEnv

__all__ = ["BaseEnv"]
