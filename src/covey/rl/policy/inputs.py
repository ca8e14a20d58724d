"""What every network takes and gives, and the way there from recorded rows."""

import math
from typing import NamedTuple

from covey import array as xp
from covey.array import Array
from covey.rl.policy.description import PolicyDescription


class Inputs(NamedTuple):
    """For a network with a state, the rows are `steps` of some sequences: all first steps, then all second ones."""

    vector: Array  # (rows, frames, numbers)
    images: list[Array]  # each (rows, frames, *its shape), not yet scaled
    previous: Array  # (rows, the action and the reward, where they are inputs)
    state: list[Array]  # as each row found it
    steps: int = 1
    restarts: Array | None = None  # not 0 for a row that begins a sequence, where several follow each other
    central: Array | None = None  # (rows, numbers): the newest frame and the state, for a centralised critic
    is_greedy: bool = False  # whether the outputs are for acting without exploration
    past: "Past | None" = None  # in the place of `state`, for rows from a replay buffer

    @property
    def rows(self) -> int:
        return len(self.vector)


class Past(NamedTuple):
    """The stretches of episodes that some rows were taken from. A memory runs through them from an empty state."""

    sequences: Inputs
    places: Array  # of each row among the rows of `sequences`


class Outputs(NamedTuple):
    heads: Array  # as `Head` describes them
    values: Array | None  # of each row, or for a discrete action of each of its options
    state: list[Array]  # after each sequence's last step


def unpack(description: PolicyDescription, rows: Array, steps: int = 1, restarts: Array | None = None) -> Inputs:
    """`rows` are laid out as `RowLayout` says, and may end with the state that a centralised critic sees.

    Those of a replay buffer end after their frames.
    """
    body, layout, size = description.body, description.layout, description.vector_size
    frames = rows[:, layout.frames].reshape(len(rows), body.frames, layout.frame_width)
    images = []
    for image in body.images:
        pixels = frames[:, :, description.columns[image.path]]
        if image.is_bytes:
            pixels = xp.unpack_bytes(pixels, math.prod(image.shape))
        images.append(pixels.reshape(len(rows), body.frames, *image.shape))
    central = None
    if rows.shape[1] > layout.width:
        central = xp.concat([frames[:, -1, :size], rows[:, layout.width :]], 1)
    previous = rows[:, layout.action.start : layout.reward.stop]
    state = [rows[:, columns] for columns in layout.states]
    return Inputs(frames[:, :, :size], images, previous, state, steps, restarts, central)
