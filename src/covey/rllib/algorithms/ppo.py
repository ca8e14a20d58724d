"""Ray's path for these names."""

from covey.rllib.algorithm import PPO
from covey.rllib.algorithm import PPO as PPOTrainer
from covey.rllib.config import PPOConfig

DEFAULT_CONFIG = PPOConfig().to_dict()

__all__ = ["DEFAULT_CONFIG", "PPO", "PPOConfig", "PPOTrainer"]
