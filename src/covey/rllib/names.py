"""The algorithms by name. Each has a module in `algorithms/`, with its class, its config and its OPTIONS."""

import functools
import importlib
from typing import Any

ALGORITHMS = ("PPO", "DQN", "SAC", "TD3", "DDPG")


@functools.cache
def _module(name: str) -> Any:
    return importlib.import_module(f"covey.rllib.algorithms.{name.lower()}")


def algorithm_class(name: str) -> Any:
    return getattr(_module(name), name)


def config_class(name: str) -> Any:
    return getattr(_module(name), f"{name}Config")


def options_of(name: str) -> Any:
    return _module(name).OPTIONS
