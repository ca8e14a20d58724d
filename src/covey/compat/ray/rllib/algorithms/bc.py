"""BC, under RLlib's names."""

import dataclasses

from covey.compat.ray import ray_names
from covey.compat.ray.rllib.algorithms import marwil
from covey.rl.algorithms.marwil import BC as SPEC

__all__ = ["BC", "DEFAULT_CONFIG", "BCConfig", "BCTrainer"]

OPTIONS = dataclasses.replace(marwil.OPTIONS, spec=SPEC)


class BCConfig(marwil.MARWILConfig):
    _algorithm_name = "BC"


class BC(marwil.MARWIL):
    """Copies the actions in a data set."""

    _algorithm_name = "BC"


BCTrainer = BC
DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
