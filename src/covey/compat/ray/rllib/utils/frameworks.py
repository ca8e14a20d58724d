"""Optional imports, as scripts for RLlib begin."""

import importlib
import importlib.util
import random
import types
from typing import Any

import numpy as np


def _optional(name: str, is_required: bool) -> Any:
    return importlib.import_module(name) if is_required or importlib.util.find_spec(name.partition(".")[0]) else None


def try_import_torch(error: bool = False) -> tuple[Any, Any]:
    """Without torch, `nn.Module` can still be subclassed."""
    if torch := _optional("torch", error):
        return torch, torch.nn
    return None, types.SimpleNamespace(Module=type("Module", (), {}), functional=None)


def try_import_tf(error: bool = False) -> tuple[Any, Any, int | None]:
    tf = _optional("tensorflow", error)
    return (tf.compat.v1, tf, int(tf.__version__[0])) if tf else (None, None, None)


def try_import_tfp(error: bool = False) -> Any:
    return _optional("tensorflow_probability", error)


def try_import_jax(error: bool = False) -> tuple[Any, Any]:
    return _optional("jax", error), _optional("flax", error)


def update_global_seed_if_necessary(framework: str | None = None, seed: int | None = None) -> None:
    if seed is not None:
        random.seed(seed)
        np.random.seed(seed)
        if framework == "torch" and (torch := _optional("torch", False)):
            torch.manual_seed(seed)
