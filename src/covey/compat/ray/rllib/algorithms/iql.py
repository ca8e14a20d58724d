"""IQL, under RLlib's names."""

from covey.compat.ray import ray_names
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.algorithms import marwil
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.option_table import OptionTable
from covey.rl.algorithms import iql

__all__ = ["DEFAULT_CONFIG", "IQL", "IQLConfig"]

OPTIONS = OptionTable(
    iql.IQL,
    {
        "environment": dict.fromkeys(("observation_space", "action_space"), ()),
        "offline_data": {"input": ("input_",), **dict.fromkeys(("input_config", "held_out", "estimate_interval"), ())},
        "training": {
            **dict.fromkeys(("lr", "actor_lr", "critic_lr", "tau", "twin_q"), ()),
            **dict.fromkeys(("value_lr", "expectile", "beta"), ()),
        },
    },
    shown_defaults={"input_config": {}},
    translate=marwil.OPTIONS.translate,
    shape_keys=("twin_q",),
)


class IQLConfig(AlgorithmConfig):
    _algorithm_name = "IQL"


class IQL(Algorithm):
    """Learns from a data set which of its actions were best, and copies those."""

    _algorithm_name = "IQL"


DEFAULT_CONFIG = OPTIONS.default_config()

__getattr__ = ray_names.fallback(__name__)
