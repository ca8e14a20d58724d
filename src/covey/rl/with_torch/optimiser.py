"""Adam's state by the names of the weights, as the native learners store it."""

from collections.abc import Mapping

import torch
from torch import Tensor

from covey.common.arrays import Array
from covey.rl.with_torch.inference import as_array
from covey.store.state import State

_MOMENTS = {"adam_first": "exp_avg", "adam_second": "exp_avg_sq"}


def saved_moments(adam: torch.optim.Adam, trained: Mapping[str, Tensor]) -> dict[str, dict[str, Array]]:
    def moments(key: str) -> dict[str, Array]:
        found = ((name, weight, adam.state.get(weight)) for name, weight in trained.items())
        return {name: as_array(state[key] if state else torch.zeros_like(weight)) for name, weight, state in found}

    return {ours: moments(key) for ours, key in _MOMENTS.items()}


def load_moments(adam: torch.optim.Adam, trained: Mapping[str, Tensor], state: State, steps: int) -> None:
    for name, weight in trained.items():
        own = adam.state[weight] = {"step": torch.tensor(float(steps), device=weight.device)}
        for ours, key in _MOMENTS.items():
            own[key] = torch.zeros_like(weight)  # in the weight's own memory layout, which fused Adam relies on
            if name in state[ours]:  # else it was frozen until now
                own[key].copy_(torch.tensor(state[ours][name]))
