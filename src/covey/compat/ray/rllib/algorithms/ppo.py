"""PPO, under RLlib's names."""

from covey.compat.ray import ray_names
from covey.compat.ray.rllib import gradient_options, stand_ins
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.option_table import OptionTable
from covey.compat.ray.rllib.policy.policy import built_in
from covey.rl.algorithms import ppo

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
            "novelty": (),
        },
        "exploration": {"exploration_config": ()},
    },
    shown_defaults={"exploration_config": stand_ins.SAMPLING},
    translate=stand_ins.apply_exploration,
    new_statistics=gradient_options.NEW_STATISTICS,
)


class PPOConfig(AlgorithmConfig):
    _algorithm_name = "PPO"


class PPO(Algorithm):
    """Learns from fresh batches, for any action space."""

    _algorithm_name = "PPO"


PPOTrainer = PPO
PPOTorchPolicy = built_in("PPO", "PPOTorchPolicy")
DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
