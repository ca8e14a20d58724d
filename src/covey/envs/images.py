"""Which parts of an observation are images or grids of categories, and how their axes are laid out."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from covey.envs.spaces import FieldPath, SpaceData, box_bounds, leaves

LEAST_SIDE = 16  # a smaller grid is flattened, unless convolutions are asked for
GRID_SIDES = range(5, 33)  # of a grid of categories. A smaller board is learned as quickly without convolutions
MOST_CATEGORIES = 256
MOST_IN_ONE_PLANE = 32  # a Box of two dimensions with more values is more likely a table of amounts


@dataclass(frozen=True)
class Image:
    """A Box of (height, width), with channels before or after them, and perhaps a stack of frames before all."""

    path: FieldPath
    shape: tuple[int, ...]
    is_bytes: bool
    highest: float  # what bytes are divided by
    categories: int = 0  # for a grid of them: how many whole numbers, up to `highest`, a cell may hold

    @property
    def lowest(self) -> float:
        """Of a grid of categories."""
        return self.highest - self.categories + 1

    @property
    def has_channels_last(self) -> bool:
        if self.categories and len(self.shape) == 3 and self.shape[0] == self.shape[1]:
            return True  # a square board may have more planes than squares to a side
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


def category_grids(space: SpaceData, mask_key: str | None) -> list[Image]:
    """The small Boxes of whole numbers whose cells are best taken for categories, such as a maze's or a board's."""
    found, images = [], {image.path for image in images_in(space, mask_key)}
    by_path = dict(leaves(space))
    for grid in grids(space, mask_key):
        leaf = by_path[grid.path]
        if grid.path in images or len(grid.shape) > 3 or np.dtype(leaf["dtype"]).kind not in "biu":
            continue
        low, high = box_bounds(leaf)
        categories = int(high.max() - low.min()) + 1
        grid = dataclasses.replace(grid, highest=float(high.max()), categories=categories)
        most = MOST_CATEGORIES if len(grid.shape) == 3 else MOST_IN_ONE_PLANE
        if 2 <= categories <= most and all(side in GRID_SIDES for side in grid.size):
            found.append(grid)
    return found
