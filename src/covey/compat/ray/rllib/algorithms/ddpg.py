"""DDPG, under RLlib's names."""

import functools

from covey.compat.ray import ray_names
from covey.compat.ray.rllib import replay_options
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.option_table import OptionTable
from covey.compat.ray.rllib.options import Unsupported
from covey.compat.ray.rllib.policy.policy import built_in
from covey.rl.algorithms import td3

__all__ = ["DDPG", "DEFAULT_CONFIG", "DDPGConfig", "DDPGTorchPolicy", "DDPGTrainer"]

_SHAPE_KEYS = "actor_hiddens", "actor_hidden_activation", "critic_hiddens", "critic_hidden_activation", "twin_q"

OPTIONS = OptionTable(
    td3.DDPG,
    {
        "training": {
            **replay_options.TRAINING,
            **dict.fromkeys(("actor_lr", "critic_lr", *_SHAPE_KEYS, "policy_delay", "smooth_target_policy"), ()),
            **dict.fromkeys(("target_noise", "target_noise_clip", "use_huber", "huber_threshold", "l2_reg"), ()),
        },
        "exploration": {"exploration_config": ()},
        "offline_data": replay_options.OFFLINE_DATA,
    },
    replay_options.NESTED,
    (
        *replay_options.INERT,
        Unsupported({"lr": None, "lr_schedule": None}, "the learning rates are actor_lr and critic_lr"),
        Unsupported({"use_state_preprocessor": False}, "each network has its own convolutions"),
    ),
    replay_options.REFUSED,
    replay_options.shown_defaults(td3.DDPG.defaults),
    functools.partial(replay_options.translate, td3.DDPG.defaults),
    _SHAPE_KEYS,
    replay_options.NEW_STATISTICS,
)


class DDPGConfig(AlgorithmConfig):
    _algorithm_name = "DDPG"


class DDPG(Algorithm):
    """Learns a deterministic policy and its critic from a replay buffer."""

    _algorithm_name = "DDPG"


DDPGTrainer = DDPG
DDPGTorchPolicy = built_in("DDPG", "DDPGTorchPolicy")
DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
