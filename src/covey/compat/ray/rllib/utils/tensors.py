"""RLlib's helpers for torch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from covey.compat.ray.rllib.utils.arrays import map_leaves


def convert_to_torch_tensor(x: Any, device: Any = None) -> Any:
    def convert(leaf: Any) -> Any:
        if leaf is None or (isinstance(leaf, np.ndarray) and leaf.dtype.kind in "OU"):
            return leaf
        tensor = torch.as_tensor(leaf if isinstance(leaf, Tensor) else np.array(leaf), device=device)
        return tensor.float() if tensor.dtype == torch.float64 else tensor

    return map_leaves(convert, x)


def one_hot(x: Tensor, space: Any) -> Tensor:
    if hasattr(space, "nvec"):
        columns = zip(x.flatten(1).long().unbind(1), np.ravel(space.nvec).tolist(), strict=True)
        return torch.cat([torch.nn.functional.one_hot(column, size) for column, size in columns], dim=-1)
    return torch.nn.functional.one_hot(x.long(), int(space.n))


def sequence_mask(lengths: Tensor, maxlen: int | None = None, dtype: Any = None, time_major: bool = False) -> Tensor:
    mask = torch.arange(maxlen or int(lengths.max()), device=lengths.device) < lengths[:, None]
    return (mask.T if time_major else mask).to(dtype or torch.bool)


def huber_loss(x: Tensor, delta: float = 1.0) -> Tensor:
    return torch.nn.functional.huber_loss(x, torch.zeros_like(x), reduction="none", delta=delta)


def l2_loss(x: Tensor) -> Tensor:
    return 0.5 * x.square().sum()


def explained_variance(y: Tensor, pred: Tensor) -> Tensor:
    return (1 - (y - pred).var(0) / y.var(0)).clamp(min=-1)


def trial_device() -> torch.device:
    """A trial's process sees only the GPUs that it was given, so its own first one is number 0."""
    return torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
