"""What every model takes and gives, and the way there from recorded rows."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from covey.rl.blueprint import Blueprint


class Inputs(NamedTuple):
    """Rows are whole sequences of `steps`, one after another. `state` is that at each sequence's start."""

    vector: Tensor  # (rows, frames, numbers)
    images: list[Tensor]  # each (rows, frames, *its shape), in its own type
    previous: Tensor  # (rows, the action and the reward, where they are inputs)
    state: list[Tensor]
    steps: int = 1


class Outputs(NamedTuple):
    heads: Tensor
    values: Tensor
    state: list[Tensor]


class Unpacker:
    """Takes rows apart into views."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint, self._columns = blueprint, blueprint.new_encoder().columns

    def __call__(self, rows: Tensor, steps: int = 1) -> Inputs:
        design = self._blueprint.design
        if design is None:
            return Inputs(rows, [], rows, [])
        layout, images = self._blueprint.layout, []
        frames = rows[:, layout.frames].unflatten(1, (design.frames, layout.frame_width))
        for image in design.images:
            words = frames[:, :, self._columns[image.path]]
            pixels = words.view(torch.uint8)[:, :, : math.prod(image.shape)] if image.is_bytes else words
            images.append(pixels.unflatten(2, image.shape))
        previous, state = rows[:, layout.action.start : layout.reward.stop], [rows[::steps, c] for c in layout.states]
        return Inputs(frames[:, :, : self._blueprint.vector_size], images, previous, state, steps)
