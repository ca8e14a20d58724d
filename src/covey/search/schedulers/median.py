"""The median stopping rule (Golovin et al. 2017)."""

import bisect
import itertools
import math
import statistics
from dataclasses import dataclass, field
from typing import ClassVar

from covey.common.arguments import amount, whole_number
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


@dataclass
class _Curve:
    times: list[float] = field(default_factory=list)  # of its finite scores
    sums: list[float] = field(default_factory=list)
    best: float = -math.inf
    seen_at: float = -math.inf
    gave_way_at: float = 0
    verdict: Verdict = GO

    def mean_at(self, time: float) -> float | None:
        count = bisect.bisect_right(self.times, time)
        return self.sums[count - 1] / count if count and self.seen_at >= time else None


class _Median(Judge):
    def __init__(self, settings: MedianStoppingRule) -> None:
        self._settings = settings
        self._curves: dict[int, _Curve] = {}

    def add(self, trial: int) -> None:
        self._curves.setdefault(trial, _Curve())

    def wants(self, trial: int, time: float) -> bool:
        curve = self._curves[trial]
        return time >= self._settings.grace_period and time > curve.seen_at and curve.verdict.action is not Action.STOP

    def report(self, trial: int, time: float, score: float) -> None:
        settings, curve = self._settings, self._curves[trial]
        others = itertools.islice(reversed(self._curves.values()), MOST_COMPARED)
        means = [mean for other in others if (mean := other.mean_at(time)) is not None]
        curve.seen_at, curve.best, curve.verdict = time, max(curve.best, worst_if_nan(score)), GO
        if math.isfinite(score):
            curve.times.append(time)
            curve.sums.append(score + (curve.sums[-1] if curve.sums else 0))
        if len(means) < settings.min_samples_required:
            if settings.min_time_slice and time - curve.gave_way_at >= settings.min_time_slice:
                curve.gave_way_at, curve.verdict = time, Verdict(Action.YIELD)
        elif curve.best < statistics.median(means):
            reason = f"below the median at {settings._at([time])}"
            curve.verdict = Verdict(Action.STOP if settings.hard_stop else Action.YIELD, reason)

    def verdict(self, trial: int, time: float) -> Verdict:
        curve = self._curves[trial]
        return curve.verdict if time >= curve.seen_at else GO
