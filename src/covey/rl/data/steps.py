"""One policy's steps from a data set. They lie in temporary files, so they may outgrow the memory."""

import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.envs.observations import Table
from covey.rl.data import moments
from covey.rl.kernels.layout import DURATION, LAST_ROW, PREVIOUS_ROW, RETURN, RETURN_DISCOUNT

NONE = -1  # the row before an episode's first


class Steps:
    """Call `add` until all are there, and then `seal`. Frames are raw, and actions are as a policy gives them."""

    def __init__(
        self,
        frame_width: int,
        vector_size: int,
        action_width: int,
        folder: Path | None = None,
        tables: Sequence[Table] = (),
    ) -> None:
        self._tables = tables
        self._frame_width, self._action_width = frame_width, action_width
        self._files: list[IO[bytes]] = [tempfile.TemporaryFile(dir=folder) for _ in range(2)]  # noqa: SIM115
        self.moments, self.count, self.checksum = moments.empty(vector_size), 0, 0
        self._rows: Floats = np.zeros((0, 0), np.float32)
        self.facts: Doubles = np.zeros((0, DURATION + 1))

    def add(
        self,
        frames: Floats,
        actions: Floats,
        previous: Ints,
        outcomes: tuple[Doubles, Array, Floats] | None = None,
        durations: Doubles | float = 1.0,
    ) -> None:
        """`outcomes` are each step's reward, whether it terminated its episode, and the frame after it."""
        facts, parts = np.zeros((len(frames), DURATION + 1)), [frames, actions.astype(np.float32)]
        facts[:, PREVIOUS_ROW], facts[:, LAST_ROW] = previous, self.count + np.arange(len(frames))
        facts[:, DURATION] = durations
        if outcomes:
            facts[:, RETURN], facts[:, RETURN_DISCOUNT] = outcomes[0], ~outcomes[1]
            parts.append(outcomes[2])
        for file, array in zip(self._files, (np.hstack(parts), facts), strict=True):
            file.write(array.data)
        self.checksum = zlib.crc32(np.ascontiguousarray(actions, np.float32).data, self.checksum)
        self.count += len(frames)
        numbers = frames[:, : self.moments.shape[1]].astype(np.float64)
        self.moments = moments.merged(self.moments, moments.of_observations(numbers, self._tables))

    def seal(self) -> "Steps":
        arrays = []
        for file, dtype in zip(self._files, (np.float32, np.float64), strict=True):
            with file:  # a mapping outlives its file
                file.flush()
                arrays.append(np.asarray(np.memmap(file, dtype, "r+")).reshape(self.count, -1))
        self._rows, self.facts = arrays
        return self

    def actions(self, rows: Ints) -> Floats:
        return self._rows[rows, self._frame_width : self._frame_width + self._action_width]

    def frames(self, rows: Ints, count: int) -> Floats:
        """(rows, count, width), the oldest first. An episode's first frame also stands for those before it."""
        stack = [rows]
        for _ in range(count - 1):
            earlier = self.facts[stack[-1], PREVIOUS_ROW].astype(np.int64)
            stack.append(np.where(earlier == NONE, stack[-1], earlier))
        return self._rows[np.column_stack(stack[::-1]), : self._frame_width]

    def frames_after(self, rows: Ints, count: int) -> Floats:
        following = self._rows[rows, None, self._frame_width + self._action_width :]
        return np.concatenate([self.frames(rows, count)[:, 1:], following], axis=1)
