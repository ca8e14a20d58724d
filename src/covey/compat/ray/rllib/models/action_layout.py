"""RLlib keeps each part of an action together. covey has all choices first, and then all continuous values."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from covey.compat.ray.rllib.utils.spaces import action_shapes, leaves_of, ours_from_theirs, output_order


class ActionLayout:
    def __init__(self, space: Any) -> None:
        self._space, shapes = space, action_shapes(space)
        self._outputs = output_order(space)
        self._columns = ours_from_theirs([(len(own.choices), own.continuous) for own in shapes])
        self._choices = [size for own in shapes for size in own.choices]

    def our_outputs(self, theirs: Tensor) -> Tensor:
        is_other_width = theirs.shape[-1] != len(self._outputs)  # which the caller reports
        return theirs if is_other_width or self._outputs == sorted(self._outputs) else theirs[..., self._outputs]

    def their_outputs(self, ours: Tensor) -> Tensor:
        return ours[..., _inverse(self._outputs)]

    def our_rows(self, actions: Any) -> Tensor:
        parts = [torch.as_tensor(part) for part in leaves_of(actions)]
        return torch.cat([part.reshape(part.shape[0], -1).float() for part in parts], 1)[:, self._columns]

    def their_actions(self, rows: Tensor) -> Tensor:
        """As in RLlib, those of a Dict or a Tuple are one flat row."""
        if isinstance(self._space, spaces.Discrete):
            return rows[:, 0].long()
        return rows.long() if len(self._choices) == rows.shape[1] else rows[:, _inverse(self._columns)]

    def from_one_hot(self, previous: Tensor) -> Tensor:
        *picks, amounts = previous.split([*self._choices, previous.shape[1] - sum(self._choices)], 1)
        return self.their_actions(torch.cat([*(pick.argmax(1, keepdim=True).float() for pick in picks), amounts], 1))


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
