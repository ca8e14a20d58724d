"""A3C, under RLlib's names."""

import dataclasses

from covey.compat.ray import ray_names
from covey.compat.ray.rllib.algorithms import a2c
from covey.compat.ray.rllib.policy.policy import built_in
from covey.rl.algorithms.a2c import A3C as SPEC

__all__ = ["A3C", "DEFAULT_CONFIG", "A3CConfig", "A3CTorchPolicy", "A3CTrainer"]

OPTIONS = dataclasses.replace(a2c.OPTIONS, spec=SPEC)


class A3CConfig(a2c.A2CConfig):
    _algorithm_name = "A3C"


class A3C(a2c.A2C):
    """A2C with A3C's defaults."""

    _algorithm_name = "A3C"


A3CTrainer = A3C
A3CTorchPolicy = built_in("A3C", "A3CTorchPolicy")
DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
