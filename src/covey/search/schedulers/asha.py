"""Asynchronous successive halving (Li et al. 2020). It never pauses a trial."""

import itertools
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from covey.common.arguments import positive_number, whole_number
from covey.common.errors import ConfigError
from covey.common.wording import figure
from covey.search.schedulers.base import GO, Action, Judge, TrialScheduler, Verdict


def require_reduction(factor: float) -> None:
    if not positive_number("reduction_factor", factor) > 1:
        raise ConfigError(f"reduction_factor must be above 1; got {factor}.")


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
        whole_number("brackets", self.brackets, 1)
        if self.max_t is not None and positive_number("max_t", self.max_t) < self.grace_period:
            raise ConfigError(f"grace_period={self.grace_period} is beyond max_t={self.max_t}. Lower it.")

    def rungs(self, horizon: float | None) -> list[float]:
        times = (self.grace_period * self.reduction_factor**power for power in itertools.count())
        return list(itertools.takewhile(lambda time: time < (horizon or 1e15), times))

    def judge(self, horizon: float | None, seed: int) -> Judge:
        return _Halving(self, self.rungs(horizon))

    def explain(self, horizon: float | None) -> str:
        if not (rungs := self.rungs(horizon)):
            return f"ASHA has no effect: trials end within its grace_period of {figure(self.grace_period)}"
        when = self._at(rungs) if horizon else f"{self._at(rungs[:3])}, and so on"
        brackets = f"; {self.brackets} brackets, each starting a rung later" * (self.brackets > 1)
        return f"ASHA lets the best 1 in {self.reduction_factor:g} go on at {when}{brackets}"


ASHAScheduler = AsyncHyperBandScheduler


class _Halving(Judge):
    def __init__(self, settings: AsyncHyperBandScheduler, rungs: list[float]) -> None:
        self._settings, self._rungs = settings, rungs
        self._scores: dict[tuple[int, float], list[float]] = {}  # by bracket and rung
        self._judged_at: dict[int, float] = {}
        self._stopped: dict[int, Verdict] = {}

    def _rung(self, trial: int, time: float) -> float | None:
        """The highest that the trial has newly reached."""
        own = self._rungs[trial % int(self._settings.brackets) :]
        return next((rung for rung in reversed(own) if self._judged_at.get(trial, 0) < rung <= time), None)

    def wants(self, trial: int, time: float) -> bool:
        return trial not in self._stopped and self._rung(trial, time) is not None

    def report(self, trial: int, time: float, score: float) -> None:
        rung, factor = self._rung(trial, time), self._settings.reduction_factor
        assert rung is not None
        self._judged_at[trial] = time
        earlier = self._scores.setdefault((trial % int(self._settings.brackets), rung), [])
        if earlier and not score >= np.quantile(earlier, 1 - 1 / factor):
            self._stopped[trial] = Verdict(Action.STOP, f"ASHA, at {self._settings._at([rung])}")
        if math.isfinite(score):
            earlier.append(score)

    def verdict(self, trial: int, time: float) -> Verdict:
        return self._stopped.get(trial, GO) if time >= self._judged_at.get(trial, 0) else GO
