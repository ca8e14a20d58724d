"""One experiment while it runs: its trials, their queue, and whether it should go on."""

import dataclasses
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass

from covey.common.errors import CoveyError
from covey.common.nested import Config, flatten
from covey.common.tracebacks import Failure, describe_failure
from covey.common.wording import figure
from covey.experiment.plan import Plan, iterations_needed
from covey.experiment.protocol import Description
from covey.experiment.spec import ExperimentSpec
from covey.placement.planner import require_feasible
from covey.store.experiment import ExperimentWriter
from covey.store.files import safe_name
from covey.store.records import Status, TrialRecord

ERROR_FILE = "error.txt"


@dataclass(eq=False)
class LiveTrial:
    record: TrialRecord
    description: Description
    waits_for: str = ""
    has_run_here: bool = False


@dataclass(frozen=True)
class Halt:
    reason: str
    status: Status  # of the trials that it ends
    since: float = dataclasses.field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Resumption:
    unfinished: bool = True
    errored: bool = False
    errored_from_scratch: bool = False
    config_changes: Config = dataclasses.field(default_factory=dict)


class ExperimentRun:
    def __init__(self, spec: ExperimentSpec, plan: Plan, store: ExperimentWriter, resumption: Resumption) -> None:
        self.spec, self.plan, self.store = spec, plan, store
        self.waiting: list[LiveTrial] = []
        self.running: list[LiveTrial] = []
        self.halt: Halt | None = None
        self.started = time.monotonic()
        self.is_resumed = bool(store.trials)
        self._folder_names = {record.folder.name.lower() for record in store.trials.values()}
        self._upcoming = itertools.chain(self._unfinished(resumption), self._new_trials())
        store.write("run_started", settings=spec.stored_settings())
        self.ended = sum(record.status in (Status.TERMINATED, Status.ERROR) for record in store.trials.values())

    def _unfinished(self, resumption: Resumption) -> list[TrialRecord]:
        before, rules = self.store.settings, self.spec.stop
        has_new_rules = (before["thresholds"], before["stoppers"]) != (rules.thresholds, list(map(str, rules.stoppers)))
        unfinished = []
        for record in self.store.trials.values():
            if record.number in self.store.stored_configs:
                variant = self.spec.variant(record.number)  # what was stored lacks the code
                record.config, record.parameters = variant.config, variant.parameters
            record.config |= resumption.config_changes
            if record.status is Status.ERROR:
                goes_on = resumption.errored or resumption.errored_from_scratch
                if resumption.errored_from_scratch:
                    self.store.drop_checkpoints(record, record.checkpoints)
            elif record.status is Status.TERMINATED:
                can_go_on = not record.is_complete and bool(record.checkpoints)
                goes_on = has_new_rules and can_go_on and not rules.threshold_reached(flatten(record.last_result))
            else:
                goes_on = resumption.unfinished
            if goes_on:
                if record.status in (Status.ERROR, Status.TERMINATED):
                    self.store.write("trial_reopened", record)
                record.status = Status.PENDING
                unfinished.append(record)
        return unfinished

    def _new_trials(self) -> Iterator[TrialRecord]:
        total = self.spec.variants.total
        for number in itertools.count() if total is None else range(total):
            if number not in self.store.trials:
                trial_id = f"{self.store.header['id']}_{number:05d}"
                yield TrialRecord(number, trial_id, trial_id, self.store.folder / trial_id, {}, {})

    def fill_queue(self, length: int) -> list[TrialRecord]:
        """Only this many trials exist ahead of their start. Returns those that failed the checks made here."""
        refused: list[TrialRecord] = []
        while len(self.waiting) < length and len(refused) < length and (record := next(self._upcoming, None)):
            try:
                self.waiting.append(LiveTrial(record, self._prepared(record)))
            except CoveyError as error:
                self.enter(record)
                self.end(record, Status.ERROR, "its config was refused", describe_failure(error))
                refused.append(record)
        return refused

    def _prepared(self, record: TrialRecord) -> Description:
        spec, is_new = self.spec, record.number not in self.store.trials
        if is_new:
            record.forget_results(has_none=True)
            variant = spec.variant(record.number)
            record.config, record.parameters = variant.config, variant.parameters
        description = spec.describe(record.config)
        require_feasible(self.plan.machine, description.demand)
        if is_new:
            stem = "_".join(filter(None, (spec.kind.name, description.subject)))
            record.name = f"{stem}_{record.trial_id}"
            record.name = str(spec.name_trial(record)) if spec.name_trial else record.name
            folder = f"{safe_name(stem, 40)}_{record.trial_id}"
            if spec.name_folder:
                folder = safe_name(str(spec.name_folder(record)), 100)
                folder += f"_{record.trial_id}" * (folder.lower() in self._folder_names or self._is_own_file(folder))
                self._folder_names.add(folder.lower())
            record.folder = self.store.folder / folder
        return description

    def _is_own_file(self, name: str) -> bool:
        return (self.store.folder / name).is_file()

    def enter(self, record: TrialRecord) -> None:
        if record.number not in self.store.trials:
            self.store.add_trial(record)
        record.folder.mkdir(exist_ok=True)

    def end(
        self,
        record: TrialRecord,
        status: Status,
        reason: str,
        failure: Failure | None = None,
        is_complete: bool = False,
    ) -> None:
        stored_failure = failure and dataclasses.asdict(failure)
        self.store.write(
            "trial_ended", record, status=status, reason=reason, failure=stored_failure, is_complete=is_complete
        )
        self.ended += status is not Status.INTERRUPTED
        if failure:
            self.write_error(record, failure)
            if self.spec.fail_fast:
                self.stop(f"{record.name} failed, and fail_fast is set", Status.INTERRUPTED)

    def write_error(self, record: TrialRecord, failure: Failure) -> None:
        with (record.folder / ERROR_FILE).open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"At {time.strftime('%Y-%m-%d %H:%M:%S')}, after iteration {record.iteration}:\n{failure}\n\n")

    def stop(self, reason: str, status: Status) -> None:
        if not self.halt:
            self.halt = Halt(reason, status)
            if status is Status.TERMINATED:
                self.store.write("run_ended_by_rule", reason=reason)

    def check_limits(self) -> None:
        budget = self.spec.time_budget_seconds
        if budget and time.monotonic() - self.started >= budget:
            self.stop(f"time_budget_s={figure(budget)}", Status.TERMINATED)
        elif not self.halt and (reason := self.spec.stop.reason_to_stop_all()):
            self.stop(reason, Status.TERMINATED)

    def share_done(self, trial: LiveTrial) -> float | None:
        """How far a trial is toward the nearest rule on iterations, steps or time, if it has one."""
        iterations, seconds = (
            iterations_needed(self.spec, trial.description),
            self.spec.stop.thresholds.get("time_total_s"),
        )
        shares = [trial.record.iteration / iterations] if iterations else []
        shares += [trial.record.latest.get("time_total_s", 0) / seconds] if seconds else []
        return min(1.0, max(shares)) if shares else None
