"""What every model takes and gives, and the way there from recorded rows."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from covey.rl.policy.description import PolicyDescription


class Inputs(NamedTuple):
    """Rows are whole sequences of `steps`, one after another. `state` is that at each sequence's start."""

    vector: Tensor  # (rows, frames, numbers)
    images: list[Tensor]  # each (rows, frames, *its shape), in its own type
    previous: Tensor  # (rows, the action and the reward, where they are inputs)
    state: list[Tensor]
    steps: int = 1
    central: Tensor | None = None  # (rows, numbers): the newest frame and the state, for a centralised critic


class Outputs(NamedTuple):
    heads: Tensor
    values: Tensor  # of each row, or for a discrete action of each of its options
    state: list[Tensor]


class Unpacker:
    """Takes rows apart into views."""

    def __init__(self, description: PolicyDescription) -> None:
        self._description, self._columns = description, description.new_encoder().columns

    def __call__(self, rows: Tensor, steps: int = 1) -> Inputs:
        description = self._description
        if not description.state_size or rows.shape[1] == description.input_width:
            return self._of_policy(rows, steps)
        newest = description.layout.frames.stop - description.layout.frame_width
        central = torch.cat([rows[:, newest : newest + description.vector_size], rows[:, description.input_width :]], 1)
        return self._of_policy(rows[:, : description.input_width], steps)._replace(central=central)

    def _of_policy(self, rows: Tensor, steps: int) -> Inputs:
        body = self._description.body
        if self._description.is_mlp:
            return Inputs(rows, [], rows, [])
        layout, images = self._description.layout, []
        frames = rows[:, layout.frames].unflatten(1, (body.frames, layout.frame_width))
        for image in body.images:
            words = frames[:, :, self._columns[image.path]]
            pixels = words.view(torch.uint8)[:, :, : math.prod(image.shape)] if image.is_bytes else words
            images.append(pixels.unflatten(2, image.shape))
        previous, state = rows[:, layout.action.start : layout.reward.stop], [rows[::steps, c] for c in layout.states]
        return Inputs(frames[:, :, : self._description.vector_size], images, previous, state, steps)
