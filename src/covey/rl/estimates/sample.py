"""The episodes that an estimate rests on, in memory."""

import functools
from dataclasses import dataclass

import numpy as np

from covey.common.arrays import Array, Doubles, Floats, Ints

OFTEN = 5  # times that an observation occurs
MOSTLY = 0.75  # of the steps
FEWEST_AT_LIMIT = 3  # episodes


@dataclass(frozen=True)
class Actions:
    """A row for each step."""

    choices: Ints  # a column for each discrete part
    amounts: Doubles  # a column for each continuous part

    @classmethod
    def of(cls, rows: Floats, choice_count: int) -> "Actions":
        return cls(rows[:, :choice_count].astype(np.int64), rows[:, choice_count:].astype(np.float64))

    def equals(self, other: "Actions") -> Array:
        same: Array = (self.choices == other.choices).all(axis=1) & (self.amounts == other.amounts).all(axis=1)
        return same

    def where(self, condition: Array, otherwise: "Actions") -> "Actions":
        column = condition[:, None]
        return Actions(
            np.where(column, self.choices, otherwise.choices), np.where(column, self.amounts, otherwise.amounts)
        )


@dataclass(frozen=True)
class Sample:
    """A row for each step. An episode's steps lie together, in order."""

    observations: Floats
    actions: Actions
    rewards: Doubles
    probabilities: Doubles  # of the actions. NaN where none was logged
    times: Ints  # 0 for an episode's first step
    has_images: bool = False  # whose bytes are packed among the observations, and can only be compared

    def __len__(self) -> int:
        return len(self.rewards)

    @functools.cached_property
    def episodes(self) -> Ints:
        """The number of each step's episode."""
        episodes: Ints = np.cumsum(self.times == 0) - 1
        return episodes

    @property
    def episode_count(self) -> int:
        return int(self.episodes[-1]) + 1

    @functools.cached_property
    def horizon(self) -> int:
        return int(self.times.max()) + 1

    @functools.cached_property
    def has_time_limit(self) -> bool:
        """Whether episodes pile up at the horizon, which is otherwise just the length of the luckiest."""
        by_length = np.bincount(np.bincount(self.episodes))
        return bool(by_length[-1] >= FEWEST_AT_LIMIT and by_length[-1] > by_length[-2])

    @functools.cached_property
    def rows_by_time(self) -> list[Ints]:
        return np.split(np.argsort(self.times, kind="stable"), np.cumsum(np.bincount(self.times))[:-1])

    @functools.cached_property
    def goes_on(self) -> Array:
        """Whether the next row is of the same episode."""
        goes_on: Array = np.append(self.times[1:] != 0, False)
        return goes_on

    def of_next_step(self, values: Doubles) -> Doubles:
        """It is 0 after an episode's last step."""
        return np.roll(values, -1) * self.goes_on

    def sums_ahead(self, steps: int) -> Doubles:
        """Of the rewards of so many steps from each one on, within its episode."""
        sums = self.rewards
        for _ in range(steps - 1):
            sums = self.rewards + self.of_next_step(sums)
        return sums

    def by_episode(self, values: Doubles) -> Doubles:
        """Their sums."""
        return np.bincount(self.episodes, values, self.episode_count).astype(np.float64)

    @functools.cached_property
    def states(self) -> Ints:
        """A number for each step, which is the same for equal observations."""
        return numbered(self.observations)

    @functools.cached_property
    def is_tabular(self) -> bool:
        """Whether each pair of an observation and an action can have an entry of its own."""
        occurrences = np.bincount(self.states)[self.states]
        return not self.actions.amounts.size and float(np.mean(occurrences >= OFTEN)) >= MOSTLY


def standardised(columns: Array) -> Doubles:
    spread = columns.std(axis=0, dtype=np.float64)
    result: Doubles = (columns - columns.mean(axis=0, dtype=np.float64)) / np.where(spread > 0, spread, 1)
    return result


def numbered(rows: Array) -> Ints:
    """A number from 0 for each row, which is the same for rows with the same bytes."""
    if not rows.shape[1]:
        return np.zeros(len(rows), np.int64)
    whole = np.ascontiguousarray(rows).view(np.dtype((np.void, rows.shape[1] * rows.itemsize)))
    return np.unique(whole[:, 0], return_inverse=True)[1]
