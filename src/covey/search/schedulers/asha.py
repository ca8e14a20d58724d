"""Asynchronous successive halving (Li et al. 2020). It never pauses a trial."""

import bisect
import itertools
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from covey.common import limits
from covey.common.arguments import positive_number, whole_number
from covey.common.errors import ConfigError
from covey.common.wording import figure, listed
from covey.search.schedulers.base import GO, Action, Judge, TrialScheduler, Verdict


def require_reduction(factor: float) -> None:
    if not positive_number("reduction_factor", factor) > 1:
        raise ConfigError(f"reduction_factor must be above 1; got {factor}.")


def require_few_rungs(span: float, factor: float) -> None:
    rungs = math.log(max(span, 1), factor) if span < math.inf else math.inf
    limits.require_within("The scheduler's number of rungs", round(rungs, 0), limits.RUNGS, "Raise reduction_factor.")


@dataclass(frozen=True)
class AsyncHyperBandScheduler(TrialScheduler):
    """At each rung, a trial goes on only if it is in the best 1/`reduction_factor` of those that came before it.

    Left unset, `max_t` follows the stop rule.
    """

    max_t: float | None = None
    grace_period: float = 1
    reduction_factor: float = 4
    brackets: int = 1
    stop_last_trials: bool = True

    name: ClassVar[str] = "asha"
    default_max_t: ClassVar[float] = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_number("grace_period", self.grace_period)
        require_reduction(self.reduction_factor)
        whole_number("brackets", self.brackets, 1, limits.RUNGS)
        if self.max_t is not None and positive_number("max_t", self.max_t) < self.grace_period:
            raise ConfigError(f"grace_period={self.grace_period} is beyond max_t={self.max_t}. Lower it.")

    def rungs(self, horizon: float | None) -> list[float]:
        times = (self.grace_period * self.reduction_factor**power for power in itertools.count())
        require_few_rungs((horizon or 1e15) / self.grace_period, self.reduction_factor)
        return list(itertools.takewhile(lambda time: time < (horizon or 1e15), times))

    def _shares(self, horizon: float | None) -> list[float]:
        """Of the trials, for each bracket. As in Ray, one with a rung more gets e times as many."""
        rungs = int(math.log(max((horizon or 1e15) / self.grace_period, 1), self.reduction_factor) + 1e-9) + 1
        weights = [math.exp(-min(bracket, rungs)) for bracket in range(int(self.brackets))]
        return [weight / sum(weights) for weight in weights]

    def judge(self, horizon: float | None, seed: int) -> Judge:
        return _Halving(self, self.rungs(horizon), self._shares(horizon))

    def explain(self, horizon: float | None) -> str:
        if not (rungs := self.rungs(horizon)):
            return f"ASHA has no effect: trials end within its grace_period of {figure(self.grace_period)}"
        when = self._at(rungs) if horizon else f"{self._at(rungs[:3])}, and so on"
        brackets = ""
        if self.brackets > 1:
            shares = listed(f"{share:.0%}" for share in self._shares(horizon))
            brackets = f"; {self.brackets} brackets, each starting a rung later, with {shares} of the trials"
        return f"ASHA lets the best 1 in {self.reduction_factor:g} go on at {when}{brackets}"


ASHAScheduler = AsyncHyperBandScheduler


class _Halving(Judge):
    def __init__(self, settings: AsyncHyperBandScheduler, rungs: list[float], shares: list[float]) -> None:
        self._settings, self._rungs = settings, rungs
        self._bounds = list(itertools.accumulate(shares[:-1]))
        self._scores: dict[tuple[int, float], list[float]] = {}  # by bracket and rung, in rising order
        self._judged_at: dict[int, float] = {}
        self._stopped: dict[int, Verdict] = {}

    def _bracket(self, trial: int) -> int:
        """Multiples of the golden ratio fill the shares more evenly than random draws would."""
        return bisect.bisect_right(self._bounds, trial * (5**0.5 - 1) / 2 % 1)

    def _rung(self, trial: int, time: float) -> float | None:
        """The highest that the trial has newly reached."""
        own = self._rungs[self._bracket(trial) :]
        return next((rung for rung in reversed(own) if self._judged_at.get(trial, 0) < rung <= time), None)

    def wants(self, trial: int, time: float) -> bool:
        return trial not in self._stopped and self._rung(trial, time) is not None

    def report(self, trial: int, time: float, score: float) -> None:
        rung, factor = self._rung(trial, time), self._settings.reduction_factor
        assert rung is not None
        self._judged_at[trial] = time
        earlier = self._scores.setdefault((self._bracket(trial), rung), [])
        if earlier and not score >= _quantile(earlier, 1 - 1 / factor):
            self._stopped[trial] = Verdict(Action.STOP, f"ASHA, at {self._settings._at([rung])}")
        if math.isfinite(score):
            bisect.insort(earlier, score)

    def verdict(self, trial: int, time: float) -> Verdict:
        return self._stopped.get(trial, GO) if time >= self._judged_at.get(trial, 0) else GO


def _quantile(rising: list[float], share: float) -> float:
    """NumPy's, from the two neighbours alone."""
    at, between = divmod((len(rising) - 1) * share, 1)
    return float(np.quantile(rising[int(at) : int(at) + 2], between))
