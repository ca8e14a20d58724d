"""Ray's path for these names."""

from covey.rllib import names
from covey.rllib.algorithms.sac import DEFAULT_CONFIG, SAC, SACConfig, SACTorchPolicy, SACTrainer

__all__ = ["DEFAULT_CONFIG", "SAC", "SACConfig", "SACTorchPolicy", "SACTrainer"]
names.also_as_submodule(__name__, "sac", "sac_torch_policy")
