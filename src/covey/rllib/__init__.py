"""The algorithms, under RLlib's names."""

import importlib
import sys
from typing import Any

from covey.rllib.absent import AbsentModules

sys.meta_path.append(AbsentModules())


def __getattr__(name: str) -> Any:
    if name in ("agents", "algorithms", "env", "policy"):
        return importlib.import_module(f"covey.rllib.{name}")
    raise AttributeError(f"module 'covey.rllib' has no attribute {name!r}")
