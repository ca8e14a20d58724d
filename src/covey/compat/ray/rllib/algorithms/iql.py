"""IQL, under RLlib's names."""

import functools

from covey.compat.ray import ray_names
from covey.compat.ray.rllib import log_options
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.option_table import OptionTable
from covey.compat.ray.rllib.options import Unsupported
from covey.rl.algorithms import iql

__all__ = ["DEFAULT_CONFIG", "IQL", "IQLConfig"]

OPTIONS = OptionTable(
    iql.IQL,
    {
        **log_options.SUPPORTED,
        "training": {**log_options.TRAINING, **dict.fromkeys(("value_lr", "expectile", "beta"), ())},
    },
    inert=(
        *log_options.INERT,
        Unsupported(
            {
                "vf_coeff": 1.0,
                "bc_logstd_coeff": 0.0,
                "moving_average_sqd_adv_norm_start": 100.0,
                "moving_average_sqd_adv_norm_update_rate": 1e-8,
            },
            "it is an option of MARWIL's loss",
        ),
    ),
    refused=log_options.REFUSED,
    shown_defaults=log_options.SHOWN_DEFAULTS,
    translate=functools.partial(log_options.translate, iql.IQL.defaults.train_batch_size),
    shape_keys=("twin_q",),
    new_statistics=log_options.NEW_STATISTICS,
)


class IQLConfig(AlgorithmConfig):
    _algorithm_name = "IQL"


class IQL(Algorithm):
    """Learns from a data set which of its actions were best, and copies those."""

    _algorithm_name = "IQL"


DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
