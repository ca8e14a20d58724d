"""Which of a stored run's trials go on when it is resumed."""

import dataclasses
import math
from dataclasses import dataclass

from covey.common.nested import Config, flatten
from covey.common.notices import notify
from covey.common.wording import counted
from covey.experiment.spec import ExperimentSpec
from covey.search.stoppers import TimeoutStopper
from covey.store.experiment import StoredExperiment
from covey.store.records import Status, TrialRecord

BUDGET_REASON = "time_budget_s="


@dataclass(frozen=True)
class Resumption:
    unfinished: bool = True
    errored: bool = False
    errored_from_scratch: bool = False
    config_changes: Config = dataclasses.field(default_factory=dict)


class Reopening:
    """A trial that has ended goes on if whatever ended it no longer would."""

    def __init__(self, spec: ExperimentSpec, stored: StoredExperiment, resumption: Resumption) -> None:
        self._spec, self._stored, self._resumption = spec, stored, resumption
        before, stoppers = stored.settings, spec.rules.stoppers
        old_rules = before.get("limits", before["thresholds"]), before["stoppers"]
        self._has_new_rules = old_rules != (spec.rules.thresholds, list(map(str, stoppers)))
        # A Stopper's name does not show its limit, so it is asked again. That also gives it its memory back.
        finished = [record for record in stored.trials.values() if record.status is Status.TERMINATED]
        self.stopper_verdicts = {record: self._replay(record) for record in finished if stoppers}
        self._stops_all = any(stopper.stop_all() for stopper in stoppers if finished and not _is_timeout(stopper))
        self._held_back: dict[str, int] = {}

    def _replay(self, record: TrialRecord) -> str | None:
        reason = None
        for result in record.history():
            flat = flatten(result, skip="config")
            reason = self._spec.rules.reason(record.trial_id, result | {"config": record.config}, flat)
        return reason

    def goes_on(self, record: TrialRecord) -> bool:
        if record.status is Status.ERROR:
            return self._resumption.errored or self._resumption.errored_from_scratch or self._has_more_tries(record)
        return self._may_go_further(record) if record.status is Status.TERMINATED else self._resumption.unfinished

    def _has_more_tries(self, record: TrialRecord) -> bool:
        before, now = (
            math.inf if n < 0 else n for n in (self._stored.settings["max_failures"], self._spec.max_failures)
        )
        return bool(now > max(before, record.failures))

    def _may_go_further(self, record: TrialRecord) -> bool:
        rules = self._spec.rules
        if record.is_complete or self._stops_all or self.stopper_verdicts.get(record):
            return False
        was_cut = record.stop_reason in self._stored.halt_reasons
        if not (was_cut or self._has_new_rules or rules.stoppers) or rules.threshold_reached(
            flatten(record.last_result)
        ):
            return False
        if was_cut:
            more_time = f"{record.stop_reason} had cut them short. To go on, raise it (covey resume --time-budget-s)"
            return self._has_new_rules or self._has_more_time(record.stop_reason) or self._hold_back(more_time)
        return bool(record.checkpoints) or self._hold_back("they saved no checkpoint for the stop rule to take further")

    def _has_more_time(self, reason: str) -> bool:
        if reason.startswith(BUDGET_REASON):
            before, now = self._stored.settings["time_budget_seconds"], self._spec.time_budget_seconds
            return now is None or now > (before or 0)
        return reason not in [str(stopper) for stopper in self._spec.rules.stoppers if _is_timeout(stopper)]

    def _hold_back(self, why: str) -> bool:
        self._held_back[why] = self._held_back.get(why, 0) + 1
        return False

    def tell_of_those_held_back(self) -> None:
        for why, count in self._held_back.items():
            notify(f"This run leaves {counted(count, 'finished trial')} as before: {why}.")


def _is_timeout(stopper: object) -> bool:
    return isinstance(stopper, TimeoutStopper)
