"""Finds a time limit that an env reports as termination, although its observation does not show the time."""

from typing import NamedTuple

import numpy as np

from covey.diagnosis.transcript import Transcript

FEWEST_EPISODES = 5
MOST_CLOCK_ERROR = 0.5  # steps. A total that merely grows with time, such as cash, does not tell which step is the last
MOST_ROWS, MOST_COLUMNS = 4000, 300


class TimeLimit(NamedTuple):
    steps: int
    episodes: int  # that were terminated there
    of: int  # all that were terminated


def terminating_limit(transcript: Transcript) -> TimeLimit | None:
    """The length that no episode exceeds, if terminations pile up there."""
    lengths = transcript.lengths[transcript.terminated[transcript.bounds[1:] - 1]]
    if not len(lengths):
        return None
    limit = int(transcript.lengths.max())
    at_limit = int(np.sum(lengths == limit))
    just_before = int(np.sum((limit - 4 <= lengths) & (lengths < limit)))
    if limit == 1 or at_limit < FEWEST_EPISODES + 3 * just_before:
        return None
    return TimeLimit(limit, at_limit, len(lengths))


def may_show_time(transcript: Transcript, limit: int) -> bool:
    return not transcript.is_complete or _has_clock_columns(transcript, limit) or _sum_tells_time(transcript)


def _has_clock_columns(transcript: Transcript, limit: int) -> bool:
    """Whether the columns that are the same at the last step of every episode tell that step from all others."""
    is_last = transcript.ages == limit - 1
    last = transcript.observations[is_last]
    is_fixed = (last == last[0]).all(axis=0)
    return not (transcript.observations[~is_last][:, is_fixed] == last[0, is_fixed]).all(axis=1).any()


def _sum_tells_time(transcript: Transcript) -> bool:
    """As the number of stones on a board does."""
    rows, ages = transcript.observations[:MOST_ROWS].astype(np.float64), transcript.ages[:MOST_ROWS]
    rows = rows[:, rows.std(axis=0) > 0][:, :MOST_COLUMNS]
    rows, times = (rows - rows.mean(axis=0)) / rows.std(axis=0), ages - ages.mean()
    weights = np.linalg.solve(rows.T @ rows + 1e-3 * np.eye(rows.shape[1]), rows.T @ times)
    return bool(np.std(times - rows @ weights) < MOST_CLOCK_ERROR)
