"""SimpleQ, under RLlib's names."""

import dataclasses
import functools

from covey.compat.ray import ray_names
from covey.compat.ray.rllib import replay_options
from covey.compat.ray.rllib.algorithms import dqn
from covey.compat.ray.rllib.policy.policy import built_in
from covey.rl.algorithms.dqn import SimpleQ as SPEC

__all__ = ["DEFAULT_CONFIG", "SimpleQ", "SimpleQConfig", "SimpleQTorchPolicy", "SimpleQTrainer"]

OPTIONS = dataclasses.replace(
    dqn.OPTIONS,
    spec=SPEC,
    shown_defaults=replay_options.shown_defaults(SPEC.defaults),
    translate=functools.partial(replay_options.translate, SPEC.defaults),
)


class SimpleQConfig(dqn.DQNConfig):
    _algorithm_name = "SimpleQ"


class SimpleQ(dqn.DQN):
    """DQN without double Q-learning, a dueling head or prioritised replay."""

    _algorithm_name = "SimpleQ"


SimpleQTrainer = SimpleQ
SimpleQTorchPolicy = built_in("SimpleQ", "SimpleQTorchPolicy")
DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
