"""RLlib's helpers for NumPy arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from covey.common.arrays import Array


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(function, item) for item in value)
    return function(value)


def convert_to_numpy(x: Any, reduce_type: bool = True) -> Any:
    def convert(leaf: Any) -> Any:
        if hasattr(leaf, "detach"):
            leaf = leaf.detach().cpu().numpy() if leaf.ndim else leaf.item()
        is_wide = reduce_type and isinstance(leaf, np.ndarray) and leaf.dtype in (np.float64, np.int64)
        return leaf.astype(np.float32 if leaf.dtype.kind == "f" else np.int32) if is_wide else leaf

    return map_leaves(convert, x)


def softmax(x: Any, axis: int = -1, epsilon: float | None = None) -> Any:
    """As in RLlib, no probability is below `epsilon`."""
    from scipy import special

    return np.maximum(special.softmax(np.asarray(x), axis), epsilon or 1e-6)


def sigmoid(x: Any, derivative: bool = False) -> Any:
    from scipy import special

    return x * (1 - x) if derivative else special.expit(x)


def relu(x: Any, alpha: float = 0.0) -> Any:
    return np.maximum(x, np.multiply(x, alpha))


def one_hot(x: Any, depth: int = 0, on_value: float = 1.0, off_value: float = 0.0) -> Array:
    picks = np.asarray(convert_to_numpy(x)).astype(np.int64)
    return np.where(np.eye(depth or picks.max() + 1, dtype=bool)[picks], on_value, off_value).astype(np.float32)


def discount_cumsum(x: Any, gamma: float) -> Any:
    from scipy import signal

    return signal.lfilter([1], [1, -gamma], np.asarray(x)[::-1], axis=0)[::-1]
