"""Ray's path for these names."""

from covey.rllib import names
from covey.rllib.algorithms.dqn import DEFAULT_CONFIG, DQN, DQNConfig, DQNTorchPolicy, DQNTrainer

__all__ = ["DEFAULT_CONFIG", "DQN", "DQNConfig", "DQNTorchPolicy", "DQNTrainer"]
names.also_as_submodule(__name__, "dqn", "dqn_torch_policy")
