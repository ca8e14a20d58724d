"""Ray's path for these names."""

from covey.rllib import names
from covey.rllib.algorithms.ddpg import DDPG, DEFAULT_CONFIG, DDPGConfig, DDPGTrainer
from covey.rllib.algorithms.td3 import DEFAULT_CONFIG as TD3_DEFAULT_CONFIG
from covey.rllib.algorithms.td3 import TD3Trainer

__all__ = ["DDPG", "DEFAULT_CONFIG", "TD3_DEFAULT_CONFIG", "DDPGConfig", "DDPGTrainer", "TD3Trainer"]
names.also_as_submodule(__name__, "ddpg", "td3")
