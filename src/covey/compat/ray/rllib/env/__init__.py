"""Ray's path for these names."""

from covey.compat.ray import ray_names
from covey.compat.ray.rllib.env.base_env import BaseEnv
from covey.compat.ray.rllib.env.multi_agent_env import MultiAgentEnv
from covey.compat.ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv, PettingZooEnv
from covey.envs.source import EnvContext

__all__ = ["BaseEnv", "EnvContext", "MultiAgentEnv", "ParallelPettingZooEnv", "PettingZooEnv"]

__getattr__ = ray_names.fallback(__name__)
