"""Ray's path for these names."""

from covey.envs.source import EnvContext
from covey.rllib.absent import MultiAgentEnv
from covey.rllib.workers import BaseEnv

__all__ = ["BaseEnv", "EnvContext", "MultiAgentEnv"]
