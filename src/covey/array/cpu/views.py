"""Arrays as strided views of buffers, before the buffers have addresses."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from covey.array.core import Shape, with_size
from covey.array.cpu.layout import FLOAT, LANES, padded

FEW_ROWS = 4  # so few would leave a vector mostly padding
SMALL_BATCH = 8  # up to so many rows, a product puts its units along the lanes, and what follows it stays that way


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory of one of four kinds. That of a caller's array is not padded, so no vector is loaded from it."""

    kind: Literal["scratch", "variable", "constant", "caller"]
    size: int = 0  # in bytes
    offset: int = 0  # within the memory of its kind. For a caller's array, its address
    tower: str | None = None  # of a variable: the part of the network that it belongs to
    owner: NDArray[Any] | None = None  # the caller's array


class View(NamedTuple):
    buffer: Buffer
    offset: int
    shape: Shape
    strides: tuple[int, ...]  # in bytes
    is_bytes: bool = False

    def is_along(self, axis: int) -> bool:
        """Whether vectors can be loaded along that axis."""
        return self.buffer.kind != "caller" and (self.strides[axis] == FLOAT or self.shape[axis] == 1)

    def lane_axis(self) -> int | None:
        """The axis longer than 1 along which vectors can be loaded, if there is one."""
        if self.buffer.kind != "caller":
            for axis, stride in enumerate(self.strides):
                if stride == FLOAT and self.shape[axis] > 1:
                    return axis
        return None

    def arranged(self, shape: Shape, strides: tuple[int, ...], skipped: int = 0) -> "View":
        return View(self.buffer, self.offset + skipped, shape, strides, self.is_bytes)

    def broadcast(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.arranged(shape, (*[0] * (len(shape) - len(strides)), *strides))

    def unbroadcast(self) -> "View":
        """With a size of 1 on the axes along which it repeats."""
        if 0 not in self.strides:
            return self
        sizes = [size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.arranged(tuple(sizes), self.strides)

    def permuted(self, order: tuple[int, ...]) -> "View":
        return self.arranged(tuple(self.shape[axis] for axis in order), tuple(self.strides[axis] for axis in order))

    def sliced(self, axis: int, start: int, stop: int) -> "View":
        return self.arranged(with_size(self.shape, axis, stop - start), self.strides, start * self.strides[axis])

    def windows(self, axis: int, size: int, step: int) -> "View":
        shape = with_size(self.shape, axis, (self.shape[axis] - size) // step + 1)
        return self.arranged(
            (*shape, size), (*with_size(self.strides, axis, step * self.strides[axis]), self.strides[axis])
        )

    def reshaped(self, shape: Shape) -> "View | None":
        """None if no strides can give that shape."""
        if 0 in shape:
            return self.arranged(shape, (0,) * len(shape))
        left = [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size > 1]
        strides, (run, stride) = [], (1, 0)  # `run` values are still to come, `stride` apart
        for size in reversed(shape):
            while run % size:
                next_size, next_stride = left.pop()
                if run == 1:
                    stride = next_stride
                elif next_stride != run * stride:
                    return None
                run *= next_size
            strides.append(stride if size > 1 else 0)
            run, stride = run // size, stride * size
        return self.arranged(shape, tuple(reversed(strides)))


def usual_lane_axis(shape: Shape) -> int:
    """The first axis, which is a batch's, unless that is so short that another fills vectors better."""
    if not shape or shape[0] > FEW_ROWS:
        return 0
    return shape.index(max(shape))


def strides_for(shape: Shape, order: list[int]) -> tuple[tuple[int, ...], int]:
    """The strides and the bytes of an array whose axes lie in `order`, from the fastest on. That one is padded."""
    if not shape:
        return (), LANES * FLOAT
    strides, size = [0] * len(shape), padded(shape[order[0]])
    if size % 128 == 0 and math.prod(shape) > size:
        size += LANES  # rows that lie a large power of two apart compete for the same few cache sets
    strides[order[0]], size = FLOAT, size * FLOAT
    for axis in order[1:]:
        strides[axis], size = size, size * shape[axis]
    return tuple(strides), size


def lanes_first(ndim: int, lane_axis: int) -> list[int]:
    return [lane_axis, *(axis for axis in range(ndim) if axis != lane_axis)]


def of_caller(array: NDArray[Any]) -> View:
    return View(Buffer("caller", offset=array.ctypes.data, owner=array), 0, array.shape, array.strides)
