"""PPO, under RLlib's names."""

from covey import ray_names
from covey.rl.algorithms.ppo import trainer
from covey.rllib.algorithm import Algorithm
from covey.rllib.config import AlgorithmConfig
from covey.rllib.option_table import OptionTable
from covey.rllib.options import Unsupported
from covey.rllib.policy.policy import built_in

__all__ = ["DEFAULT_CONFIG", "PPO", "PPOConfig", "PPOTorchPolicy", "PPOTrainer"]

OPTIONS = OptionTable(
    trainer.PPO,
    {
        "training": {
            "sgd_minibatch_size": ("minibatch_size", "mini_batch_size_per_learner"),
            "num_sgd_iter": ("num_epochs",),
            "shuffle_sequences": ("shuffle_batch_per_epoch",),
            "lambda": ("lambda_",),
            **dict.fromkeys(("use_gae", "use_critic", "lr", "lr_schedule", "adam_epsilon", "clip_param"), ()),
            **dict.fromkeys(("use_kl_loss", "kl_coeff", "kl_target", "vf_clip_param", "vf_loss_coeff"), ()),
            **dict.fromkeys(
                ("entropy_coeff", "entropy_coeff_schedule", "normalize_advantages", "normalize_rewards"), ()
            ),
        }
    },
    refused=(
        Unsupported(
            {"exploration_config": {"type": "StochasticSampling"}},
            "PPO explores by sampling its policy; see entropy_coeff",
        ),
    ),
    new_statistics={
        "kl": ("mean_kl_loss",),
        "cur_kl_coeff": ("curr_kl_coeff",),
        "entropy_coeff": ("curr_entropy_coeff",),
    },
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
