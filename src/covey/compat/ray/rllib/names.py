"""The algorithms by name. Each has a module in `algorithms/`, with its class, its config and its OPTIONS."""

import functools
import importlib
from typing import Any

from covey.trials.catalogue import ALGORITHMS as ALGORITHMS

# Where they are not named like the algorithm.
_CLASSES, _MODULES = {"APEX": "ApexDQN"}, {"APEX": "apex_dqn", "SimpleQ": "simple_q"}
_SPELLINGS = {"APEX": "APEX", "APEXDQN": "APEX", "SIMPLEQ": "SimpleQ"}


def known_name(text: str) -> str | None:
    name = text.strip().upper()
    name = _SPELLINGS.get(name.replace("_", "").replace("-", ""), name)
    return name if name in ALGORITHMS else None


def module_name(name: str) -> str:
    return f"covey.rllib.algorithms.{_MODULES.get(name, name.lower())}"


@functools.cache
def _module(name: str) -> Any:
    return importlib.import_module(module_name(name))


def algorithm_class(name: str) -> Any:
    return getattr(_module(name), _CLASSES.get(name, name))


def config_class(name: str) -> Any:
    return getattr(_module(name), f"{_CLASSES.get(name, name)}Config")


def options_of(name: str) -> Any:
    return _module(name).OPTIONS
