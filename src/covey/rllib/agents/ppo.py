"""Ray's path for these names."""

from covey.rllib import names
from covey.rllib.algorithms.ppo import DEFAULT_CONFIG, PPO, PPOConfig, PPOTorchPolicy, PPOTrainer

__all__ = ["DEFAULT_CONFIG", "PPO", "PPOConfig", "PPOTorchPolicy", "PPOTrainer"]
names.also_as_submodule(__name__, "ppo", "ppo_torch_policy")
