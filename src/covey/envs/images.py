"""Which parts of an observation are images, and how their axes are laid out."""

import math
from dataclasses import dataclass

from covey.envs.spaces import FieldPath, SpaceData, box_bounds, leaves

LEAST_SIDE = 16  # a smaller grid is flattened, unless convolutions are asked for


@dataclass(frozen=True)
class Image:
    """A Box of (height, width), with channels before or after them, and perhaps a stack of frames before all."""

    path: FieldPath
    shape: tuple[int, ...]
    is_bytes: bool
    highest: float  # what bytes are divided by

    @property
    def has_channels_last(self) -> bool:
        return len(self.shape) > 2 and self.shape[-1] <= self.shape[-3]

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.shape[-3:-1] if self.has_channels_last else self.shape[-2:]
        return height, width

    @property
    def channels(self) -> int:
        return math.prod(self.shape) // math.prod(self.size)

    @property
    def words(self) -> int:
        """Its room in a float32 row. Bytes lie there as they are, four to a word."""
        return -(-math.prod(self.shape) // 4) if self.is_bytes else math.prod(self.shape)


def grids(space: SpaceData, mask_key: str | None) -> list[Image]:
    """Every part that a convolution could take."""
    return [
        Image(path, tuple(leaf["shape"]), leaf["dtype"] == "uint8", max(1.0, float(box_bounds(leaf)[1].max(initial=0))))
        for path, leaf in leaves(space)
        if leaf["kind"] == "Box" and 2 <= len(leaf["shape"]) <= 4 and all(leaf["shape"]) and path[:1] != (mask_key,)
    ]


def images_in(space: SpaceData, mask_key: str | None, is_asked_for: bool = False) -> list[Image]:
    """A table of floats is no image, and neither is a small grid. With `is_asked_for`, the likeliest parts count."""
    found = grids(space, mask_key)
    plain = [grid for grid in found if grid.is_bytes or len(grid.shape) > 2]
    large = [grid for grid in plain if min(grid.size) >= LEAST_SIDE]
    return ([grid for grid in plain if grid in large or len(grid.shape) > 2] or found) if is_asked_for else large
