"""A run's scheduler. It hears only what is in the journal, so a resumed run finds it as it was."""

import math
from typing import Any

from covey.common.nested import Metrics, as_number
from covey.experiment.spec import ExperimentSpec
from covey.experiment.standings import is_crash_prone
from covey.search.ranking import require_mode
from covey.search.schedulers.base import GO, Judge, Verdict
from covey.search.schedulers.hyperband import HyperBandScheduler
from covey.search.schedulers.pbt import PopulationBasedTraining
from covey.store.experiment import ExperimentWriter
from covey.store.records import Status, TrialRecord

BELOW_ALL_SCORES, LARGEST_SHORTFALL = -1e200, 1e100


class Scheduling:
    """Without a scheduler it wants nothing, and every verdict is GO.

    A result that misses a constraint may owe its score to that, so the scheduler never hears that score.
    """

    def __init__(self, spec: ExperimentSpec, store: ExperimentWriter, horizon: float | None) -> None:
        self._scheduler, self._store = spec.scheduler, store
        self.needs_checkpoints = bool(spec.scheduler and spec.scheduler.needs_checkpoints)
        self._judge = Judge()
        self._constraints = spec.conditions if spec.judges_checkpoints else ()
        # Training takes a while to bring a policy within its limits. Until then, no trial is stopped for missing them,
        # and none is preferred for missing them by less.
        self._strict_from = (store.header.get("horizon", horizon) or 0) / 2
        if spec.scheduler:
            self._metric, mode = spec.goal_of(spec.scheduler)
            self._sign = require_mode(mode)
            # The first run's horizon holds for good, or the rungs would move under results that are already judged.
            self._judge = spec.scheduler.judge(store.header.get("horizon", horizon), spec.search_seed)
            store.follow(self._hear)

    def _hear(self, entry: dict[str, Any]) -> None:
        match entry["event"]:
            case "trial_created" | "trial_reopened":
                self._judge.add(entry["trial"])
            case "trial_judged":
                if self._judge.wants(entry["trial"], entry["at"]):  # an earlier release may have had other rungs
                    self._judge.report(entry["trial"], entry["at"], self._score_in(entry))
            case "trial_exploited" | "exploit_skipped":
                self._judge.exploited(entry["trial"])
            # One that a time budget cut short may go on later, like one that was interrupted.
            case "trial_ended" if entry["status"] != Status.INTERRUPTED and not entry.get("was_cut"):
                self._judge.end(entry["trial"])
            case "scheduler_idle":
                self._judge.idle()

    def _score_in(self, entry: dict[str, Any]) -> float:
        """For a scheduler that only orders its scores, those that miss a constraint come last, the nearest first."""
        if "shortfall" in entry and isinstance(self._scheduler, PopulationBasedTraining | HyperBandScheduler):
            return BELOW_ALL_SCORES * (1 + as_number(entry["shortfall"]))
        return self._sign * as_number(entry["value"])

    @property
    def decisions(self) -> int:
        return self._judge.decisions

    def time_in(self, flat: Metrics) -> float:
        return as_number(flat.get(self._scheduler.time_attr, 0)) if self._scheduler else 0

    def wants(self, record: TrialRecord, flat: Metrics) -> bool:
        """A result that lacks the metric is passed over, and the next that has it is judged instead."""
        if not self._scheduler or self._metric not in flat or not math.isfinite(time := self.time_in(flat)):
            return False
        stops_trials = not isinstance(self._scheduler, PopulationBasedTraining)
        if stops_trials and time < self._strict_from and self._shortfall(flat):
            return False
        return self._judge.wants(record.number, time)

    def report(self, record: TrialRecord, flat: Metrics) -> None:
        time, value, shortfall = self.time_in(flat), as_number(flat[self._metric]), self._shortfall(flat)
        others = [trial for trial in self._store.trials.values() if trial is not record]
        details = {}
        if is_crash_prone([flat], others, self._metric):
            value = math.nan  # which every scheduler takes for the worst
        elif shortfall:
            value = math.nan
            if time >= self._strict_from:
                details["shortfall"] = min(shortfall, LARGEST_SHORTFALL)
        self._store.write("trial_judged", record, at=time, value=value, **details)

    def _shortfall(self, flat: Metrics) -> float:
        return sum(one.shortfall(one.value_in(flat)) for one in self._constraints)

    def verdict(self, record: TrialRecord, flat: Metrics) -> Verdict:
        return self._judge.verdict(record.number, self.time_in(flat)) if self._scheduler else GO

    def idle(self) -> None:
        self._store.write("scheduler_idle")
