"""Ape-X, under RLlib's names."""

import dataclasses
from collections.abc import Iterator

from covey.common.nested import Config
from covey.compat.ray import ray_names
from covey.compat.ray.rllib import gradient_options, replay_options
from covey.compat.ray.rllib.algorithms import dqn
from covey.compat.ray.rllib.options import Unsupported
from covey.rl.algorithms import apex

__all__ = ["DEFAULT_CONFIG", "ApexDQN", "ApexDQNConfig", "ApexTrainer"]


def _translate(given: Config) -> Iterator[str]:
    for name in ("worker_side_prioritization", "replay_buffer_shards_colocated_with_driver"):
        if given["replay_buffer_config"].pop(name, None):
            yield f"{name} has no effect: {_ONE_BUFFER.reason}."
    yield from replay_options.translate(apex.APEX.defaults, given)


_ONE_BUFFER = Unsupported(
    {"optimizer": None, "replay_buffer_shards_colocated_with_driver": True},
    "there is one replay buffer, beside the learner, which new rows enter at the highest priority so far",
)
OPTIONS = dataclasses.replace(
    dqn.OPTIONS,
    spec=apex.APEX,
    supported={
        **dqn.OPTIONS.supported,
        "training": {**dqn.OPTIONS.supported["training"], "target_network_update_unit": ()},
    },
    inert=(*dqn.OPTIONS.inert, gradient_options.QUEUES, _ONE_BUFFER),
    shown_defaults=replay_options.shown_defaults(apex.APEX.defaults),
    translate=_translate,
)


class ApexDQNConfig(dqn.DQNConfig):
    _algorithm_name = "APEX"


class ApexDQN(dqn.DQN):
    """DQN that learns while many workers sample, each with an epsilon of its own."""

    _algorithm_name = "APEX"


ApexTrainer = ApexDQN
DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
