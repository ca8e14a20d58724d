"""Population-based training (Jaderberg et al. 2017)."""

import bisect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from covey.common.arguments import amount, positive_number
from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.common.wording import brief, figure, listed
from covey.search import mutation
from covey.search.ranking import worst_if_nan
from covey.search.schedulers.base import GO, Action, Judge, TrialScheduler, Verdict


@dataclass(frozen=True)
class PopulationBasedTraining(TrialScheduler):
    """At each interval, a trial among the worst takes on the state of one among the best, and mutates its config.

    With `synch`, the whole population is compared at the same point, and a seeded run repeats exactly.
    """

    time_attr: str = "time_total_s"
    perturbation_interval: float = 60.0
    burn_in_period: float = 0.0
    hyperparam_mutations: Mapping[str, Any] = field(default_factory=dict)
    quantile_fraction: float = 0.25
    resample_probability: float = 0.25
    perturbation_factors: tuple[float, float] = (1.2, 0.8)
    custom_explore_fn: Callable[[Config], Config] | None = None
    log_config: bool = True  # lineage is always recorded, and the plan says so if this is off
    require_attrs: bool = True  # likewise: a result without the metric is always skipped
    synch: bool = False

    name: ClassVar[str] = "pbt"
    needs_checkpoints: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_number("perturbation_interval", self.perturbation_interval)
        amount("burn_in_period", self.burn_in_period)
        amount("quantile_fraction", self.quantile_fraction, most=0.5)
        amount("resample_probability", self.resample_probability, most=1)
        if not isinstance(self.perturbation_factors, list | tuple) or not self.perturbation_factors:
            raise ConfigError(f"perturbation_factors must be like (1.2, 0.8); got {brief(self.perturbation_factors)}.")
        for factor in self.perturbation_factors:
            positive_number("Each of perturbation_factors", factor)
        if not (mutation.domains(self.hyperparam_mutations or {}) or callable(self.custom_explore_fn)):
            raise ConfigError("PBT needs something to change: give hyperparam_mutations, or custom_explore_fn.")

    def judge(self, horizon: float | None, seed: int) -> Judge:
        return _Population(self, seed)

    def explain(self, horizon: float | None) -> str:
        if horizon and horizon <= max(self.perturbation_interval, self.burn_in_period):
            return f"PBT has no effect: trials end at {self._at([horizon])}, before it first compares them"
        changed = [*mutation.domains(self.hyperparam_mutations or {})]
        changed += ["what custom_explore_fn changes"] if self.custom_explore_fn else []
        return (
            f"PBT, every {figure(self.perturbation_interval)} of {self.time_attr}"
            f"{', all in step' if self.synch else ''}: the "
            f"worst {self.quantile_fraction:.0%} copy one of the best {self.quantile_fraction:.0%}, and mutate "
            f"{listed(changed)}{'' if self.log_config else '; log_config=False has no effect'}"
        )


@dataclass
class _Member:
    seen_at: float = 0
    score: float | None = None  # None until it has been measured with the state and config that it has now
    verdict: Verdict = GO
    is_live: bool = True


class _Population(Judge):
    def __init__(self, settings: PopulationBasedTraining, seed: int) -> None:
        self._settings, self._rng = settings, np.random.default_rng(seed)
        self._members: dict[int, _Member] = {}
        self._order: list[tuple[float, int]] = []  # (score, -trial) of the live ones that have a score, worst first

    def _set(self, trial: int, score: float | None, is_live: bool) -> None:
        member = self._members[trial]
        if member.is_live and member.score is not None:
            del self._order[bisect.bisect_left(self._order, (member.score, -trial))]
        member.score, member.is_live = score, is_live
        if is_live and score is not None:
            bisect.insort(self._order, (score, -trial))

    def add(self, trial: int) -> None:
        self._set(trial, self._members.setdefault(trial, _Member()).score, is_live=True)

    def wants(self, trial: int, time: float) -> bool:
        """Counting whole intervals keeps trials in step although their iterations differ in length."""
        interval, member = self._settings.perturbation_interval, self._members[trial]
        return time >= self._settings.burn_in_period and time // interval > member.seen_at // interval

    def report(self, trial: int, time: float, score: float) -> None:
        member = self._members[trial]
        member.seen_at = time
        self._set(trial, worst_if_nan(score), member.is_live)
        if self._settings.synch:
            member.verdict = Verdict(Action.WAIT, "waits for the rest of the population")
        else:
            member.verdict = self._exploits([trial]).get(trial, Verdict(Action.YIELD))

    def idle(self) -> None:
        waiting = [trial for trial, member in self._members.items() if member.verdict.action is Action.WAIT]
        for trial, verdict in (dict.fromkeys(waiting, GO) | self._exploits(waiting)).items():
            self._members[trial].verdict = verdict
        self.decisions += 1

    def _exploits(self, candidates: list[int]) -> dict[int, Verdict]:
        order, exploits = self._order, {}
        count = min(math.ceil(len(order) * self._settings.quantile_fraction), len(order) // 2)
        for trial in sorted(candidates):
            score = self._members[trial].score
            if (
                self._members[trial].is_live
                and score is not None
                and bisect.bisect_left(order, (score, -trial)) < count
            ):
                first_donor = max(len(order) - count, bisect.bisect_right(order, (score, math.inf)))
                if first_donor < len(order):
                    donor = -order[first_donor + self._rng.integers(len(order) - first_donor)][1]
                    exploits[trial] = Verdict(Action.EXPLOIT, donor=donor)
        return exploits

    def exploited(self, trial: int) -> None:
        self._set(trial, None, self._members[trial].is_live)
        self._members[trial].verdict = GO if self._settings.synch else Verdict(Action.YIELD)

    def end(self, trial: int) -> None:
        self._set(trial, self._members[trial].score, is_live=False)
        self._members[trial].verdict = GO

    def verdict(self, trial: int, time: float) -> Verdict:
        member = self._members[trial]
        return member.verdict if time >= member.seen_at else GO
