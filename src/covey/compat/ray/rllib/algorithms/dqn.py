"""DQN, under RLlib's names."""

import functools

from covey.compat.ray import ray_names
from covey.compat.ray.rllib import replay_options
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.option_table import OptionTable
from covey.compat.ray.rllib.options import Unsupported
from covey.compat.ray.rllib.policy.policy import built_in
from covey.rl.algorithms import dqn

__all__ = ["DEFAULT_CONFIG", "DQN", "DQNConfig", "DQNTorchPolicy", "DQNTrainer"]

OPTIONS = OptionTable(
    dqn.DQN,
    {
        "training": {
            **replay_options.TRAINING,
            **dict.fromkeys(("lr", "lr_schedule", "adam_epsilon", "double_q", "dueling", "hiddens"), ()),
            "advantage_learning": (),
            **dict.fromkeys(("td_error_loss_fn", "num_atoms", "v_min", "v_max", "noisy", "sigma0", "epsilon"), ()),
        },
        "exploration": {"exploration_config": ()},
        "offline_data": replay_options.OFFLINE_DATA,
    },
    replay_options.NESTED,
    (
        *replay_options.INERT,
        Unsupported({"categorical_distribution_temperature": 1.0}, "give SoftQ's temperature in exploration_config"),
    ),
    replay_options.REFUSED,
    replay_options.shown_defaults(dqn.DQN.defaults),
    functools.partial(replay_options.translate, dqn.DQN.defaults),
    ("dueling", "hiddens", "num_atoms", "v_min", "v_max", "noisy"),
    {**replay_options.NEW_STATISTICS, "total_loss": ("total_loss", "qf_loss")},
)


class DQNConfig(AlgorithmConfig):
    _algorithm_name = "DQN"


class DQN(Algorithm):
    """Learns the values of discrete actions from a replay buffer."""

    _algorithm_name = "DQN"


DQNTrainer = DQN
DQNTorchPolicy = built_in("DQN", "DQNTorchPolicy")
DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
