"""PG, under RLlib's names."""

import dataclasses

from covey.compat.ray import ray_names
from covey.compat.ray.rllib.algorithms import a2c
from covey.compat.ray.rllib.policy.policy import built_in
from covey.rl.algorithms.a2c import PG as SPEC

__all__ = ["DEFAULT_CONFIG", "PG", "PGConfig", "PGTorchPolicy", "PGTrainer"]

OPTIONS = dataclasses.replace(a2c.OPTIONS, spec=SPEC)


class PGConfig(a2c.A2CConfig):
    _algorithm_name = "PG"


class PG(a2c.A2C):
    """A2C without a critic."""

    _algorithm_name = "PG"


PGTrainer = PG
PGTorchPolicy = built_in("PG", "PGTorchPolicy")
DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
