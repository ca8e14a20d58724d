"""Ray's path for these names."""

from covey.rllib.absent import MultiAgentEnv

__all__ = ["MultiAgentEnv"]
