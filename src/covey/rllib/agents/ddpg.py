"""Ray's path for these names."""

from covey import ray_names
from covey.rllib.algorithms.ddpg import DDPG, DEFAULT_CONFIG, DDPGConfig, DDPGTrainer
from covey.rllib.algorithms.td3 import DEFAULT_CONFIG as TD3_DEFAULT_CONFIG
from covey.rllib.algorithms.td3 import TD3Trainer

__all__ = ["DDPG", "DEFAULT_CONFIG", "TD3_DEFAULT_CONFIG", "DDPGConfig", "DDPGTrainer", "TD3Trainer"]

__getattr__ = ray_names.fallback(__name__)
