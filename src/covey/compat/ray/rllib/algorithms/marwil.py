"""MARWIL, under RLlib's names."""

from covey.compat.ray import ray_names
from covey.compat.ray.rllib import data_options, gradient_options
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.option_table import OptionTable
from covey.compat.ray.rllib.options import Unsupported
from covey.rl.algorithms import marwil

__all__ = ["DEFAULT_CONFIG", "MARWIL", "MARWILConfig", "MARWILTrainer"]

_AVERAGE = "moving_average_sqd_adv_norm_start", "moving_average_sqd_adv_norm_update_rate"
OPTIONS = OptionTable(
    marwil.MARWIL,
    {
        "environment": dict.fromkeys(("observation_space", "action_space"), ()),
        "offline_data": {**data_options.OFFLINE_DATA, "dataset_num_iters_per_learner": ()},
        "resources": {"num_learners": ("num_learner_workers",)},
        "training": {
            **gradient_options.OPTIMISER,
            **dict.fromkeys(("beta", "advantage_weights", "vf_coeff", *_AVERAGE), ()),
        },
    },
    inert=(
        Unsupported({"use_gae": True, "use_critic": True}, "an advantage is the return less the critic's value"),
        Unsupported(
            {"replay_buffer_size": 10000, "learning_starts": 0}, "each update draws evenly from the whole data set"
        ),
    ),
    refused=(
        gradient_options.OTHER_EXPLORATION,
        Unsupported(
            {"bc_logstd_coeff": 0.0, "lambda": 1.0, "lambda_": 1.0}, "the loss takes whole returns, and no more"
        ),
    ),
    shown_defaults=data_options.SHOWN_DEFAULTS,
    translate=data_options.translate,
)


class MARWILConfig(AlgorithmConfig):
    _algorithm_name = "MARWIL"


class MARWIL(Algorithm):
    """Learns from a data set, and most from the steps that turned out well."""

    _algorithm_name = "MARWIL"


MARWILTrainer = MARWIL
DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
