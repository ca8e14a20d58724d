"""Ray's path for these names."""

from covey import ray_names
from covey.rllib.algorithms.sac import DEFAULT_CONFIG, SAC, SACConfig, SACTorchPolicy, SACTrainer

__all__ = ["DEFAULT_CONFIG", "SAC", "SACConfig", "SACTorchPolicy", "SACTrainer"]

__getattr__ = ray_names.fallback(__name__)
