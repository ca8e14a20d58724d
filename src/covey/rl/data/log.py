"""A data set's steps as episodes, divided into those that are learned from and those that are held out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from covey.array.cpu.kernel_cache import ensure_compiled
from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.common.errors import ConfigError
from covey.rl.data.steps import Steps
from covey.rl.kernels import LOGS
from covey.rl.kernels.layout import DURATION, HAS_NEXT, KEY, OWN_REWARD, POSITION, TERMINATES
from covey.store.state import State

CHUNK_ROWS = 2**12
STRETCH = 100  # steps. A long run is divided into stretches, which then stand for episodes
LONGEST_EPISODE = 1000
FEW_EPISODES = 25
FEWEST_TO_DIVIDE = 10
KEPT_KEYS = 1024
ALIKE_BY_CHANCE = 0.05  # of two logs' episodes. Short ones with rounded numbers recur
TELLING_KEYS = 30  # if so many of a log's keys would be among the kept ones, and none is, the log is a new one


class LoggedSteps(NamedTuple):
    """Some steps of a log. Frames are raw, as (rows, stack, width), and rewards are not clipped."""

    frames: Floats
    actions: Floats
    rewards: Doubles
    is_terminal: Array
    durations: Doubles
    next_frames: Floats


@dataclass(frozen=True)
class Division:
    """Which episodes a policy has learned from. Each has a key from 0 to 1, and the lowest keys are held out."""

    for_verdict: float  # the keys below this have had no part in training or in a search
    for_ranking: float  # the next so many have only ranked trials
    stretch: int
    least_keys: Doubles  # of all the others, by which the same episodes are recognised in another file

    def save(self) -> State:
        return dict(vars(self))

    @property
    def first_trained_key(self) -> float:
        return self.for_verdict + self.for_ranking


class Log:
    """`steps` must have been read with their rewards. By default, `stretch` suits the lengths of their episodes.

    Attributes:
        stretch: A longer episode counts as several of at most this length.
        is_cut_up: Whether any episode is that long.
        horizon: The length of the longest that is left.
        episodes: How many there are then.
    """

    def __init__(self, steps: Steps, stretch: int | None = None) -> None:
        ensure_compiled(LOGS)
        from covey.rl.kernels import logs

        self.steps = steps
        episodes, longest = logs.link_forwards(steps.facts, steps.words, steps.frame_width)
        is_one_run = longest > LONGEST_EPISODE or (episodes < FEW_EPISODES and longest > 2 * STRETCH)
        self.stretch = stretch or (STRETCH if is_one_run else LONGEST_EPISODE)
        self.is_cut_up, self.horizon = longest > self.stretch, min(longest, self.stretch)
        self.episodes = sum(map(len, self.first_rows(0, 1)))
        seen = steps.scratch((2 * self.episodes, 2), np.uint64)
        logs.give_keys(steps.facts, steps.words, steps.frame_width + steps.action_width, self.stretch, seen)

    def _chunks(self, low: float, high: float) -> Iterator[tuple[Ints, Doubles]]:
        """The rows whose keys are from `low` to below `high`, with their facts."""
        for start in range(0, self.steps.count, CHUNK_ROWS):
            facts = self.steps.facts[start : start + CHUNK_ROWS]
            inside = np.flatnonzero((facts[:, KEY] >= low) & (facts[:, KEY] < high))
            yield start + inside, facts[inside]

    def first_rows(self, low: float, high: float) -> Iterator[Ints]:
        """Of the episodes whose keys are from `low` to below `high`, some at a time."""
        for rows, facts in self._chunks(low, high):
            yield rows[facts[:, POSITION] % self.stretch == 0]

    def least_keys(self, low: float, high: float, count: int) -> Doubles:
        least = np.zeros(0)
        for rows in self.first_rows(low, high):
            least = np.sort(np.append(least, self.steps.facts[rows, KEY]))[:count]
        return least

    def divided(self, for_verdict: float, for_ranking: float) -> Division:
        return Division(for_verdict, for_ranking, self.stretch, self.least_keys(for_verdict, 1, KEPT_KEYS))

    def rows_to_learn(self, division: Division, needs_outcome: bool) -> Ints:
        """In a mapped file. With `needs_outcome`, it leaves out a cut episode's last step if nothing follows it."""
        found, count = self.steps.scratch((self.steps.count,), np.int64), 0
        for rows, facts in self._chunks(division.first_trained_key, 1):
            if needs_outcome:
                rows = rows[(facts[:, TERMINATES] != 0) | (facts[:, HAS_NEXT] != 0)]
            found[count : count + len(rows)] = rows
            count += len(rows)
        if not count:
            raise ConfigError(
                "No step of the log is left to learn from. Each is held out, or has neither an end nor a step after it."
            )
        return found[:count]

    def shares_episodes_with(self, division: Division) -> bool:
        """Whether it may hold those that the policy has learned from, or was chosen by."""
        kept = division.least_keys
        ours = self.least_keys(division.for_verdict, np.nextafter(kept[-1], 1), 4 * KEPT_KEYS)
        if np.isin(ours, kept).sum() > ALIKE_BY_CHANCE * len(ours):
            return True
        return len(kept) == KEPT_KEYS and len(ours) < TELLING_KEYS and division.for_verdict > 0

    def logged_steps(self, rows: Ints, stack: int) -> LoggedSteps:
        steps, facts = self.steps, self.steps.facts[rows]
        return LoggedSteps(
            steps.frames(rows, stack),
            steps.actions(rows),
            facts[:, OWN_REWARD],
            facts[:, TERMINATES] != 0,
            facts[:, DURATION],
            steps.frames_after(rows, stack),
        )
