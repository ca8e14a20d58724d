"""The median stopping rule (Golovin et al. 2017)."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from covey.common.arguments import amount, whole_number
from covey.common.arrays import Array
from covey.common.wording import figure
from covey.search.ranking import worst_if_nan
from covey.search.schedulers.base import GO, Action, Judge, TrialScheduler, Verdict

MOST_COMPARED = 1000  # the trials that started last, which bounds what judging one result costs


@dataclass(frozen=True)
class MedianStoppingRule(TrialScheduler):
    """Stops a trial whose best value is below the median of the other trials' running means at the same time.

    With `hard_stop=False` such a trial only gives way to the others. With `min_time_slice`, so does one that has run
    for that long while too few others can be compared with it.
    """

    time_attr: str = "time_total_s"
    grace_period: float = 60.0
    min_samples_required: int = 3
    min_time_slice: float = 0
    hard_stop: bool = True

    name: ClassVar[str] = "median"

    def __post_init__(self) -> None:
        super().__post_init__()
        amount("grace_period", self.grace_period)
        amount("min_time_slice", self.min_time_slice)
        whole_number("min_samples_required", self.min_samples_required, 1)

    def judge(self, horizon: float | None, seed: int) -> Judge:
        return _Median(self)

    def explain(self, horizon: float | None) -> str:
        if horizon and horizon <= self.grace_period:
            return f"Median stopping has no effect: trials end within its grace_period of {figure(self.grace_period)}"
        return (
            f"Median stopping {'ends' if self.hard_stop else 'puts off'} a trial that is below the median of at least "
            f"{self.min_samples_required} others, from {self._at([self.grace_period])} on"
        )


class _RunningMeans:
    """Every trial's running mean over time, laid out so that one NumPy search reads them all at any time.

    A trial's points lie in a block of one array, and move to a block twice as large when it is full. A point's key is
    the complex number (start of its block, time). NumPy orders those as pairs, so the whole array is sorted.
    """

    def __init__(self) -> None:
        self._keys: Array = np.empty(0, np.complex128)
        self._means: Array = np.empty(0)
        self._used = 0
        # By row, which is the order in which the trials started.
        self._starts: Array = np.empty(0, np.int64)
        self._seen_at: Array = np.empty(0)
        self._counts: list[int] = []
        self._sums: list[float] = []

    def add_row(self) -> int:
        row = len(self._counts)
        self._starts, self._seen_at = _with_room(self._starts, row + 1), _with_room(self._seen_at, row + 1)
        self._starts[row], self._seen_at[row] = self._new_block(1), -math.inf
        self._counts.append(0)
        self._sums.append(0.0)
        return row

    def _new_block(self, size: int) -> int:
        start, self._used = self._used, self._used + size
        self._keys, self._means = _with_room(self._keys, self._used), _with_room(self._means, self._used)
        self._keys[start : self._used] = complex(start, math.inf)
        return start

    def add_score(self, row: int, time: float, score: float) -> None:
        """A score that is not finite only shows that the trial has come this far."""
        self._seen_at[row] = time
        if not math.isfinite(score):
            return
        start, count = int(self._starts[row]), self._counts[row]
        if count.bit_count() == 1:  # a power of two, so its block is full
            old, start = slice(start, start + count), self._new_block(2 * count)
            self._keys.imag[start : start + count] = self._keys.imag[old]
            self._means[start : start + count] = self._means[old]
            self._starts[row] = start
        self._counts[row] += 1
        self._sums[row] += score
        self._keys[start + count] = complex(start, time)
        self._means[start + count] = self._sums[row] / self._counts[row]

    def at(self, time: float) -> Array:
        """Of those among the last trials to start that have come as far as `time`, and had a score by then."""
        rows = slice(max(0, len(self._counts) - MOST_COMPARED), len(self._counts))
        starts = self._starts[rows][self._seen_at[rows] >= time]
        ends = self._keys[: self._used].searchsorted(starts + complex(0, time), side="right")
        means: Array = self._means[ends[ends > starts] - 1]
        return means


def _with_room(array: Array, size: int) -> Array:
    if len(array) >= size:
        return array
    return np.concatenate([array, np.empty(size, array.dtype)])


@dataclass
class _Curve:
    row: int
    best: float = -math.inf
    seen_at: float = -math.inf
    gave_way_at: float = 0
    verdict: Verdict = GO


class _Median(Judge):
    def __init__(self, settings: MedianStoppingRule) -> None:
        self._settings = settings
        self._curves: dict[int, _Curve] = {}
        self._means = _RunningMeans()

    def add(self, trial: int) -> None:
        if trial not in self._curves:
            self._curves[trial] = _Curve(self._means.add_row())

    def wants(self, trial: int, time: float) -> bool:
        curve = self._curves[trial]
        return time >= self._settings.grace_period and time > curve.seen_at and curve.verdict.action is not Action.STOP

    def report(self, trial: int, time: float, score: float) -> None:
        settings, curve, means = self._settings, self._curves[trial], self._means.at(time)
        curve.seen_at, curve.best, curve.verdict = time, max(curve.best, worst_if_nan(score)), GO
        self._means.add_score(curve.row, time, score)
        if len(means) < settings.min_samples_required:
            if settings.min_time_slice and time - curve.gave_way_at >= settings.min_time_slice:
                curve.gave_way_at, curve.verdict = time, Verdict(Action.YIELD)
        elif curve.best < np.median(means):
            reason = f"below the median at {settings._at([time])}"
            curve.verdict = Verdict(Action.STOP if settings.hard_stop else Action.YIELD, reason)

    def verdict(self, trial: int, time: float) -> Verdict:
        curve = self._curves[trial]
        return curve.verdict if time >= curve.seen_at else GO
