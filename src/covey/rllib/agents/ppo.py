"""Ray's path for these names."""

from covey import ray_names
from covey.rllib.algorithms.ppo import DEFAULT_CONFIG, PPO, PPOConfig, PPOTorchPolicy, PPOTrainer

__all__ = ["DEFAULT_CONFIG", "PPO", "PPOConfig", "PPOTorchPolicy", "PPOTrainer"]

__getattr__ = ray_names.fallback(__name__)
