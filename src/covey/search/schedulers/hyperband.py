"""HyperBand (Li et al. 2018): brackets of successive halving, in which trials wait for each other at each rung."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

from covey.common.arguments import positive_number
from covey.common.wording import counted
from covey.search.ranking import worst_if_nan
from covey.search.schedulers.asha import require_few_rungs, require_reduction
from covey.search.schedulers.base import GO, Action, Judge, TrialScheduler, Verdict


@dataclass
class _Bracket:
    size: int
    rungs: list[float]  # those still to come
    added: int = 0
    is_closed: bool = False
    live: set[int] = field(default_factory=set)
    arrived: dict[int, tuple[float, float]] = field(default_factory=dict)  # at the next rung: time and score


@dataclass(frozen=True)
class HyperBandScheduler(TrialScheduler):
    """Brackets go from the gentlest, which stops no trial, to the harshest. Unset, `max_t` follows the stop rule."""

    max_t: float | None = None
    reduction_factor: float = 3
    stop_last_trials: bool = True

    name: ClassVar[str] = "hyperband"
    default_max_t: ClassVar[float] = 81

    def __post_init__(self) -> None:
        super().__post_init__()
        require_reduction(self.reduction_factor)
        if self.max_t is not None:
            positive_number("max_t", self.max_t)

    def _bracket(self, number: int, horizon: float) -> _Bracket:
        """As in Ray, the number of kinds is rounded, and one whose first rung would come before 1 is left out."""
        factor = self.reduction_factor
        require_few_rungs(horizon, factor)
        exact = math.log(max(horizon, 1), factor)
        usable = int(exact + 1e-9) + 1
        halvings = number % usable
        kinds, first = round(exact) + 1, int(horizon / factor**halvings + 1e-9)
        rungs = [int(first * factor**power + 1e-9) for power in range(halvings)]
        size = math.ceil(kinds / (halvings + 1) * factor**halvings - 1e-9)
        return _Bracket(size, sorted(set(map(float, rungs)) - {horizon}))

    def judge(self, horizon: float | None, seed: int) -> Judge:
        return _Brackets(self, horizon or self.default_max_t)

    def explain(self, horizon: float | None) -> str:
        first, second, third = (self._bracket(at, horizon or self.default_max_t) for at in range(3))
        text = f"HyperBand runs the first {counted(first.size, 'trial')} to the end"
        if second.rungs:
            text += f", and lets the best 1 in {self.reduction_factor:g} of the next {second.size} go on at "
            text += self._at(second.rungs) + (
                "; later brackets are larger and are judged sooner" if third.rungs else ""
            )
        return text


class _Brackets(Judge):
    def __init__(self, settings: HyperBandScheduler, horizon: float) -> None:
        self._settings, self._horizon = settings, horizon
        self._brackets: list[_Bracket] = []
        self._bracket_of: dict[int, _Bracket] = {}
        self._stopped: dict[int, tuple[float, Verdict]] = {}

    def add(self, trial: int) -> None:
        if trial not in self._bracket_of:
            if not self._brackets or self._brackets[-1].is_closed:
                self._brackets.append(self._settings._bracket(len(self._brackets), self._horizon))
            bracket = self._bracket_of[trial] = self._brackets[-1]
            bracket.added += 1
            bracket.is_closed = bracket.added == bracket.size
        if trial not in self._stopped:
            self._bracket_of[trial].live.add(trial)

    def wants(self, trial: int, time: float) -> bool:
        bracket = self._bracket_of[trial]
        return trial in bracket.live and trial not in bracket.arrived and any(time >= r for r in bracket.rungs[:1])

    def report(self, trial: int, time: float, score: float) -> None:
        self._bracket_of[trial].arrived[trial] = time, worst_if_nan(score)
        self._halve(self._bracket_of[trial])

    def end(self, trial: int) -> None:
        bracket = self._bracket_of[trial]
        bracket.live.discard(trial)
        bracket.arrived.pop(trial, None)
        self._halve(bracket)

    def idle(self) -> None:
        for bracket in self._brackets:
            bracket.is_closed = True
            bracket.live &= bracket.arrived.keys()  # the others were left out of this run
            self._halve(bracket)

    def _halve(self, bracket: _Bracket) -> None:
        if bracket.is_closed and bracket.arrived and len(bracket.arrived) == len(bracket.live):
            order = sorted(bracket.arrived, key=lambda trial: (-bracket.arrived[trial][1], trial))
            verdict = Verdict(Action.STOP, f"HyperBand, at {self._settings._at([bracket.rungs.pop(0)])}")
            for trial in order[math.ceil(len(order) / self._settings.reduction_factor) :]:
                self._stopped[trial] = bracket.arrived[trial][0], verdict
                bracket.live.remove(trial)
            bracket.arrived = {}
            self.decisions += 1

    def verdict(self, trial: int, time: float) -> Verdict:
        if trial in self._stopped:
            since, verdict = self._stopped[trial]
            return verdict if time >= since else GO
        since, _ = self._bracket_of[trial].arrived.get(trial, (math.inf, 0))
        return Verdict(Action.WAIT, "waits for the rest of its bracket") if time >= since else GO
