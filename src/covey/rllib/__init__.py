"""The algorithms, under RLlib's names."""

import importlib
import sys
from typing import Any

from covey.rllib.absent import AbsentModules

sys.meta_path.append(AbsentModules())
_HOMES = {"BaseEnv": "env", "MultiAgentEnv": "env", "Policy": "policy"}


def __getattr__(name: str) -> Any:
    if name in ("agents", "algorithms", "env", "policy"):
        return importlib.import_module(f"covey.rllib.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"covey.rllib.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'covey.rllib' has no attribute {name!r}")
