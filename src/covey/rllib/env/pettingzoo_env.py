"""Ray's path for these names."""

from covey import ray_names
from covey.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv, PettingZooEnv

__all__ = ["ParallelPettingZooEnv", "PettingZooEnv"]

__getattr__ = ray_names.fallback(__name__)
