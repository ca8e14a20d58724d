"""A2C, under RLlib's names."""

from covey.compat.ray import ray_names
from covey.compat.ray.rllib import gradient_options
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.option_table import OptionTable
from covey.compat.ray.rllib.options import Unsupported
from covey.rl.algorithms import a2c

__all__ = ["A2C", "DEFAULT_CONFIG", "A2CConfig", "A2CTrainer"]

OPTIONS = OptionTable(
    a2c.A2C,
    {"training": gradient_options.ON_POLICY},
    inert=(Unsupported({"microbatch_size": None}, "the gradient of the whole batch is taken at once"),),
    refused=(gradient_options.OTHER_EXPLORATION,),
    new_statistics=gradient_options.NEW_STATISTICS,
)


class A2CConfig(AlgorithmConfig):
    _algorithm_name = "A2C"


class A2C(Algorithm):
    """Takes one step on each small, fresh batch."""

    _algorithm_name = "A2C"


A2CTrainer = A2C
DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
