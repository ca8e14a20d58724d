"""PPO, under RLlib's names."""

from covey import ray_names
from covey.rl.algorithms import ppo
from covey.rllib import gradient_options
from covey.rllib.algorithm import Algorithm
from covey.rllib.config import AlgorithmConfig
from covey.rllib.option_table import OptionTable
from covey.rllib.policy.policy import built_in

__all__ = ["DEFAULT_CONFIG", "PPO", "PPOConfig", "PPOTorchPolicy", "PPOTrainer"]

OPTIONS = OptionTable(
    ppo.PPO,
    {
        "training": {
            **gradient_options.EPOCHS,
            "shuffle_sequences": ("shuffle_batch_per_epoch",),
            **gradient_options.ON_POLICY,
            **gradient_options.CLIPPING,
            "vf_clip_param": (),
        }
    },
    refused=(gradient_options.OTHER_EXPLORATION,),
    new_statistics=gradient_options.NEW_STATISTICS,
)


class PPOConfig(AlgorithmConfig):
    _algorithm_name = "PPO"


class PPO(Algorithm):
    """Learns from fresh batches, for any action space."""

    _algorithm_name = "PPO"


PPOTrainer = PPO
PPOTorchPolicy = built_in("PPO", "PPOTorchPolicy")
DEFAULT_CONFIG = OPTIONS.default_config()

__getattr__ = ray_names.fallback(__name__)
