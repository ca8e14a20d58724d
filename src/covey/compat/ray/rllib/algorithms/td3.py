"""TD3, under RLlib's names."""

import dataclasses
import functools

from covey.compat.ray import ray_names
from covey.compat.ray.rllib import replay_options
from covey.compat.ray.rllib.algorithms import ddpg
from covey.rl.algorithms import td3

__all__ = ["DEFAULT_CONFIG", "TD3", "TD3Config", "TD3Trainer"]

OPTIONS = dataclasses.replace(
    ddpg.OPTIONS,
    spec=td3.TD3,
    shown_defaults=replay_options.shown_defaults(td3.TD3.defaults),
    translate=functools.partial(replay_options.translate, td3.TD3.defaults),
)


class TD3Config(ddpg.DDPGConfig):
    _algorithm_name = "TD3"


class TD3(ddpg.DDPG):
    """DDPG with twin critics, a delayed actor and a smoothed target."""

    _algorithm_name = "TD3"


TD3Trainer = TD3
DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
