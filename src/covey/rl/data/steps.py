"""One policy's steps from a data set. They lie in temporary files, so they may outgrow the memory."""

import math
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.envs.observations import Table
from covey.rl.data import moments
from covey.rl.kernels.layout import (
    DURATION,
    HAS_NEXT,
    LAST_ROW,
    OWN_REWARD,
    PREVIOUS_ROW,
    PROBABILITY,
    STEP_FACTS,
    TERMINATES,
)

NONE = -1  # the row before an episode's first


class Outcomes(NamedTuple):
    """What a log says of each of some steps, besides its observation and its action."""

    rewards: Doubles
    is_terminal: Array
    next_frames: Floats
    has_next: Array  # or else the step's own frame stands for the next
    durations: Doubles | float = 1.0
    probabilities: Doubles | float = math.nan  # with which the actions were chosen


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
        self._tables, self._folder = tables, folder
        self.frame_width, self.action_width = frame_width, action_width
        self._files: list[IO[bytes]] = [tempfile.TemporaryFile(dir=folder) for _ in range(2)]  # noqa: SIM115
        self.moments, self.count, self.checksum = moments.empty(vector_size), 0, 0
        self._rows: Floats = np.zeros((0, 0), np.float32)
        self.facts: Doubles = np.zeros((0, STEP_FACTS))

    def add(self, frames: Floats, actions: Floats, previous: Ints, outcomes: Outcomes | None = None) -> None:
        facts, parts = np.zeros((len(frames), STEP_FACTS)), [frames, actions.astype(np.float32)]
        facts[:, PREVIOUS_ROW], facts[:, LAST_ROW] = previous, self.count + np.arange(len(frames))
        if outcomes:
            facts[:, OWN_REWARD], facts[:, TERMINATES] = outcomes.rewards, outcomes.is_terminal
            facts[:, HAS_NEXT], facts[:, DURATION] = outcomes.has_next, outcomes.durations
            facts[:, PROBABILITY] = outcomes.probabilities
            parts.append(outcomes.next_frames)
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

    @property
    def words(self) -> Array:
        """The bits of each step's frame, its action, and the frame after it."""
        return self._rows.view(np.uint32)

    def scratch(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Zeros in a further mapped file."""
        with tempfile.TemporaryFile(dir=self._folder) as file:
            return np.asarray(np.memmap(file, dtype, "w+", shape=shape))

    def outcomes(self, rows: Ints) -> Outcomes:
        facts, next_frames = self.facts[rows], self.frames_after(rows, 1)[:, 0]
        is_terminal, has_next = facts[:, TERMINATES] != 0, facts[:, HAS_NEXT] != 0
        return Outcomes(
            facts[:, OWN_REWARD], is_terminal, next_frames, has_next, facts[:, DURATION], facts[:, PROBABILITY]
        )

    def actions(self, rows: Ints) -> Floats:
        return self._rows[rows, self.frame_width : self.frame_width + self.action_width]

    def frames(self, rows: Ints, count: int) -> Floats:
        """(rows, count, width), the oldest first. An episode's first frame also stands for those before it."""
        stack = [rows]
        for _ in range(count - 1):
            earlier = self.facts[stack[-1], PREVIOUS_ROW].astype(np.int64)
            stack.append(np.where(earlier == NONE, stack[-1], earlier))
        return self._rows[np.column_stack(stack[::-1]), : self.frame_width]

    def frames_after(self, rows: Ints, count: int) -> Floats:
        following = self._rows[rows, None, self.frame_width + self.action_width :]
        return np.concatenate([self.frames(rows, count)[:, 1:], following], axis=1)
