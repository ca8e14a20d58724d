"""Observations as points of a few dimensions, whose distances do not depend on the units of any number."""

import math

import numpy as np

from covey import array as xp
from covey import nn
from covey.array import Variable
from covey.array.cpu.backend import CpuBackend
from covey.common.arrays import Array, Doubles, Floats
from covey.envs.observations import Table
from covey.rl.data import moments
from covey.rl.kernels.layout import MEAN
from covey.rl.policy.description import PolicyDescription
from covey.store.state import State

MOST_DIMENSIONS = 32
CLIP = 5.0  # standard deviations
CHUNK_ROWS = 128  # so that a batch of images is never unpacked whole


class Embedding:
    """It standardises each number of the newest frame, and projects them at random if they are many.

    A random projection roughly keeps distances (Johnson and Lindenstrauss 1984). Unlike learned features it holds
    still, so points can be compared with those of earlier batches.
    """

    def __init__(self, description: PolicyDescription, rng: np.random.Generator) -> None:
        self._description = description
        size = self._numbers(np.zeros((1, description.input_width), np.float32)).shape[1]
        self.dimensions = min(size, MOST_DIMENSIONS)
        self._moments = moments.empty(size)
        self._projection = _Projection(size, rng) if size > MOST_DIMENSIONS else None

    def _numbers(self, rows: Floats) -> Doubles:
        """Older frames, a recurrent state and a central critic's state would make the same place look new."""
        description, layout = self._description, self._description.layout
        frames = rows[:, layout.frames.stop - layout.frame_width : layout.frames.stop]
        tables = description.tables
        parts: list[Array] = [frames[:, : tables[0].start if tables else description.vector_size]]
        parts += [_without_order(table, frames) for table in tables]
        for image in description.body.images:
            pixels = np.ascontiguousarray(frames[:, description.columns[image.path]])
            parts.append(pixels.view(np.uint8)[:, : math.prod(image.shape)] if image.is_bytes else pixels)
        return np.concatenate(parts, axis=1, dtype=np.float64)

    def observe(self, rows: Floats) -> None:
        """Take a network's input rows into the running means and spreads."""
        for start in range(0, len(rows), CHUNK_ROWS):
            self._moments = moments.merged(self._moments, moments.of(self._numbers(rows[start : start + CHUNK_ROWS])))

    def __call__(self, rows: Floats) -> Floats:
        """A point for each of a network's input rows."""
        divisor = moments.divisor(moments.without_rounding(self._moments))
        points = np.empty((len(rows), self.dimensions), np.float32)
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            standardised = ((self._numbers(rows[chunk]) - self._moments[MEAN]) / divisor).clip(-CLIP, CLIP)
            points[chunk] = self._projection(standardised) if self._projection else standardised
        return points

    def save(self) -> State:
        return {"moments": self._moments} | ({"projection": self._projection.save()} if self._projection else {})

    def load(self, state: State) -> None:
        self._moments = state["moments"]
        if self._projection:
            self._projection.load(state["projection"])


def _without_order(table: Table, frames: Floats) -> Array:
    """A list in each frame as its length, and the sorted values of each column. Zeros stand for the rows it lacks."""
    is_there = frames[:, table.presence] != 0
    values = np.sort(np.where(is_there[:, :, None], table.of(frames), np.inf), axis=1)
    values[np.isinf(values)] = 0
    return np.column_stack([is_there.sum(axis=1), values.reshape(len(frames), -1)])


class _Projection:
    """A fixed random matrix. covey's kernels multiply by it, since the bits of NumPy's product depend on the CPU."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self._matrix = Variable((MOST_DIMENSIONS, size), nn.initializers.normalized(), is_trained=False)
        self._backend = CpuBackend([self._matrix])
        self._backend.write(self._matrix, self._matrix.initial(rng))
        self._numbers = np.zeros((CHUNK_ROWS, size), np.float32)
        self._points = np.zeros((CHUNK_ROWS, MOST_DIMENSIONS), np.float32)
        self._program: xp.Program | None = None

    def __call__(self, numbers: Doubles) -> Floats:
        """Of one chunk. The next call overwrites the result."""
        if not self._program:
            points = xp.linear(xp.Input(self._numbers), self._matrix)
            self._program = self._backend.compile(xp.Graph([(self._points, points)]))
        self._numbers[: len(numbers)] = numbers
        self._program()
        return self._points[: len(numbers)]

    def save(self) -> Floats:
        return self._backend.read(self._matrix)

    def load(self, matrix: Floats) -> None:
        self._backend.write(self._matrix, matrix)
