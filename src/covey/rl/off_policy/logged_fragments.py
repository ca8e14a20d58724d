"""A log's steps in the form that workers hand over theirs, so that a replay buffer treats both alike."""

from collections.abc import Iterator

import numpy as np

from covey.common.arrays import Ints
from covey.common.errors import ConfigError
from covey.envs.batch.protocol import CONTINUES, CUT, TERMINATED, TRUNCATED
from covey.rl.data.fragment import Fragment
from covey.rl.data.log import Division, Log

CHUNK_BYTES = 2**23


class LoggedFragments:
    """The steps that may be learned from, one episode after another, however the log has interleaved them.

    A sequence of steps ends as if by a time limit where the log does not show it going on: before a step whose
    outcome is unknown or which is held out, and where a logged next observation is not that of the next row.

    Attributes:
        count: How many steps there are.
        buffer_rows: The rows that they take in a buffer, where a sequence that is cut short has one more.
    """

    def __init__(self, log: Log, division: Division) -> None:
        from covey.rl.kernels import logs

        steps = self._steps = log.steps
        # For each step, its row in the log and its number in its sequence. A last entry begins no sequence.
        self._listed: Ints = steps.scratch((steps.count + 1, 2), np.int64)
        self.count, self.buffer_rows = logs.list_by_episode(
            steps.facts, steps.words, steps.frame_width, division.first_trained_key, self._listed
        )
        if not self.count:
            raise ConfigError(
                "No step of the log is left to learn from. Each is held out, or has neither an end nor a step after it."
            )

    def between(self, start: int, stop: int) -> Iterator[Fragment]:
        """The steps with those numbers. After the last one, they begin again with the first."""
        most = max(1, CHUNK_BYTES // self._steps.words[0].nbytes)
        while start < stop:
            first = start % self.count
            length = min(most, stop - start, self.count - first)
            yield self._fragment(first, first + length)
            start += length

    def _fragment(self, start: int, stop: int) -> Fragment:
        rows, goes_on = self._listed[start:stop, 0], self._listed[start + 1 : stop + 1, 1] > 0
        logged = self._steps.outcomes(rows)
        endings = np.where(goes_on, CONTINUES, TRUNCATED).astype(np.uint8)
        endings[logged.is_terminal] = TERMINATED
        if goes_on[-1]:
            endings[-1] = CUT
        durations = np.asarray(logged.durations)
        return Fragment(
            records=np.hstack([self._steps.frames(rows, 1)[:, 0], self._steps.actions(rows)]),
            rewards=np.ascontiguousarray(logged.rewards),
            endings=endings,
            spans=np.array([[len(rows), self._listed[start, 1], 0]], np.int64),
            truncated_observations=logged.next_frames[endings == TRUNCATED],
            last_observations=logged.next_frames[-1:].copy(),
            moments=None,
            durations=durations if (durations != 1).any() else None,
        )
