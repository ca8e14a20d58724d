"""Ray's path for these names."""

from covey import ray_names
from covey.rllib.algorithms.dqn import DEFAULT_CONFIG, DQN, DQNConfig, DQNTorchPolicy, DQNTrainer

__all__ = ["DEFAULT_CONFIG", "DQN", "DQNConfig", "DQNTorchPolicy", "DQNTrainer"]

__getattr__ = ray_names.fallback(__name__)
