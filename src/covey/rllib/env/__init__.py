"""Ray's path for these names."""

from covey import ray_names
from covey.envs.source import EnvContext
from covey.rllib.env.multi_agent_env import MultiAgentEnv
from covey.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv, PettingZooEnv
from covey.rllib.workers import BaseEnv

__all__ = ["BaseEnv", "EnvContext", "MultiAgentEnv", "ParallelPettingZooEnv", "PettingZooEnv"]

__getattr__ = ray_names.fallback(__name__)
