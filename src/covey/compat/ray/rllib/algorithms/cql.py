"""CQL, under RLlib's names."""

from covey.compat.ray import ray_names
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.algorithms import marwil
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.option_table import OptionTable
from covey.rl.algorithms import cql

__all__ = ["CQL", "DEFAULT_CONFIG", "CQLConfig"]

OPTIONS = OptionTable(
    cql.CQL,
    {
        "environment": dict.fromkeys(("observation_space", "action_space"), ()),
        "offline_data": {"input": ("input_",), **dict.fromkeys(("input_config", "held_out", "estimate_interval"), ())},
        "training": {
            **dict.fromkeys(("lr", "actor_lr", "critic_lr", "tau", "twin_q"), ()),
            **dict.fromkeys(("min_q_weight", "temperature", "num_actions", "bc_iters"), ()),
            **dict.fromkeys(("initial_alpha", "target_entropy", "alpha_lr"), ()),
        },
    },
    shown_defaults={"input_config": {}},
    translate=marwil.OPTIONS.translate,
    shape_keys=("twin_q",),
)


class CQLConfig(AlgorithmConfig):
    _algorithm_name = "CQL"


class CQL(Algorithm):
    """Learns Q values from a data set, and holds down those of the actions that it lacks."""

    _algorithm_name = "CQL"


DEFAULT_CONFIG = OPTIONS.default_config()

__getattr__ = ray_names.fallback(__name__)
