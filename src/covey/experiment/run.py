"""One experiment while it runs: its trials, their queue, and whether it should go on."""

import collections
import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from covey.backends.protocol import Host
from covey.common.errors import CoveyError
from covey.common.nested import Config
from covey.common.notices import notify
from covey.common.tracebacks import Failure, describe_failure
from covey.common.wording import figure
from covey.experiment.inheritance import exploit
from covey.experiment.plan import Plan
from covey.experiment.protocol import Description
from covey.experiment.reopening import BUDGET_REASON, Resumption
from covey.experiment.retention import Retention, rescore
from covey.experiment.scheduling import Scheduling
from covey.experiment.search_plan import iterations_needed
from covey.experiment.spec import ExperimentSpec
from covey.experiment.trial_source import TrialSource
from covey.placement.demand import Grant
from covey.placement.feasibility import require_feasible
from covey.placement.machine import Capacity
from covey.placement.planner import concurrency
from covey.search.schedulers.base import Action
from covey.store.experiment import ExperimentWriter
from covey.store.records import Status, TrialRecord
from covey.store.trial_logs import TrialLogs

ERROR_FILE = "error.txt"
SHORTEST_QUEUE = 20


@dataclass(eq=False)
class LiveTrial:
    record: TrialRecord
    description: Description
    waits_for: str = ""
    has_run_here: bool = False
    logs: TrialLogs | None = None  # closed, while it is paused at a checkpoint
    stays_on: tuple[Host, Grant] | None = None  # while it is paused, if its process and its envs are kept


@dataclass(frozen=True)
class Halt:
    reason: str
    status: Status  # of the trials that it ends
    since: float = dataclasses.field(default_factory=time.monotonic)
    is_urgent: bool = False  # whether iterations in progress are given up at once


class ExperimentRun:
    def __init__(self, spec: ExperimentSpec, plan: Plan, store: ExperimentWriter, resumption: Resumption) -> None:
        self.spec, self.plan, self.store = spec, plan, store
        self.waiting: list[LiveTrial] = []
        self.running: list[LiveTrial] = []
        self.paused: dict[LiveTrial, None] = {}  # until the scheduler has decided
        self._newly_paused: list[LiveTrial] = []
        self._decisions_seen = 0
        self._gave_way: collections.deque[LiveTrial] = collections.deque()  # until all others have had a turn
        self.newly_ended: list[TrialRecord] = []  # of which the subscribers have not heard yet
        self.halt: Halt | None = None
        self.at_once = max(1, plan.at_once)  # it follows a cluster's size
        self.started = time.monotonic()
        self.is_resumed = bool(store.trials)
        score_key = spec.checkpoints.score_key
        if score_key and score_key != store.settings["checkpoints"]["score_key"]:
            rescore(store, score_key)
        self.scheduling = Scheduling(spec, store, plan.horizon)
        self.trial_source = TrialSource(spec, store, resumption)
        store.write("run_started", settings=spec.stored_settings())
        self.ended = sum(record.status in (Status.TERMINATED, Status.ERROR) for record in store.trials.values())
        self._left_over = collections.deque(r for r in self.trial_source.unfinished if r.status is not Status.PAUSED)
        self._left_paused = collections.deque(r for r in self.trial_source.unfinished if r.status is Status.PAUSED)

    def describe(self, config: Config) -> Description:
        description = self.spec.describe(config)
        require_feasible(self.plan.capacity, description.demand)
        return description

    def fit_to(self, capacity: Capacity, most_at_once: int | None) -> None:
        """One more than fits keeps a trial waiting, which is what makes a cluster grow."""
        most = min(filter(None, (most_at_once, self.spec.most_at_once)), default=None)
        fits = concurrency(capacity, self.plan.demands, self.plan.trials, most)
        self.at_once = max(1, fits + capacity.autoscales)

    @property
    def queue_length(self) -> int:
        """How many of the waiting trials each turn looks at."""
        room = self.at_once - len(self.running)
        return max(SHORTEST_QUEUE, room + min(room, SHORTEST_QUEUE))

    def pause(self, trial: LiveTrial) -> None:
        self.paused[trial] = None
        self._newly_paused.append(trial)

    @property
    def has_new_verdicts(self) -> bool:
        return bool(self.paused and (self._newly_paused or self._decisions_seen != self.scheduling.decisions))

    def fill_queue(self) -> None:
        """Only a few trials exist ahead of their start, and a searcher is asked only for one that can start now."""
        while self._left_paused:
            self._queue(self._left_paused.popleft(), self.pause)
        self._review_paused()
        length = self.queue_length
        while len(self.waiting) < length and len(self.newly_ended) < length:
            has_room = len(self.running) + len(self.waiting) < self.at_once
            if (
                record := self._left_over.popleft()
                if self._left_over
                else self.trial_source.new_trial(may_ask=has_room)
            ):
                self._queue(record, self.waiting.append)
            elif self._gave_way and (has_room or not self.spec.searcher):
                self.waiting.append(self._gave_way.popleft())
            elif self.running or self.waiting or self.newly_ended:
                break
            elif self.paused:
                self.scheduling.idle()
                self._review_paused()
            else:
                self._note_searcher_is_done()
                break

    def _queue(self, record: TrialRecord, enqueue: Callable[[LiveTrial], None]) -> None:
        is_new = record.number not in self.store.trials
        try:
            if is_new:
                self.trial_source.fill_in(record)
            description = self.describe(record.config)
            if is_new:
                self.trial_source.name(record, description.subject)
        except CoveyError as error:
            self.enter(record)
            self.end(record, Status.ERROR, "its config was refused", describe_failure(error))
        else:
            enqueue(LiveTrial(record, description, has_run_here=record in self.trial_source.replayed))

    def _note_searcher_is_done(self) -> None:
        if self.trial_source.proposals and self.trial_source.has_more:
            if not self.trial_source.proposals.is_finished:
                notify(f"{self.spec.searcher} suggests nothing although no trial is left to wait for, so the run ends.")
            self.stop("the searcher, which has no more to suggest", Status.TERMINATED)

    def _review_paused(self) -> None:
        """All exploits happen here, before any of their donors can move on."""
        due = list(self.paused) if self._decisions_seen != self.scheduling.decisions else self._newly_paused
        self._newly_paused, self._decisions_seen, going_on = [], self.scheduling.decisions, []
        for trial in due:
            record = trial.record
            verdict = self.scheduling.verdict(record, record.latest)
            if verdict.action is Action.EXPLOIT and self.spec.steer:
                verdict = self.spec.steer(self.store, record)
            if verdict.action is Action.EXPLOIT:
                exploit(self.spec, self.store, record, verdict, self.scheduling.time_in(record.latest), self.describe)
                trial.description, verdict = (
                    self.describe(record.config),
                    self.scheduling.verdict(record, record.latest),
                )
            trial.waits_for = verdict.reason
            if verdict.action is not Action.WAIT:
                del self.paused[trial]
            if verdict.action is Action.STOP:
                if trial.stays_on:
                    trial.stays_on[0].kill()
                self.end(record, Status.TERMINATED, verdict.reason, by_scheduler=True)
            elif verdict.action is Action.YIELD:
                self._gave_way.append(trial)
            elif verdict.action is Action.GO:
                going_on.append(trial)
        self.waiting[:0] = sorted(going_on, key=lambda trial: trial.record.number)

    @property
    def others_wait(self) -> bool:
        return bool(self.waiting or self._gave_way or (self.spec.searcher and self.trial_source.has_more))

    def end_paused(self) -> None:
        """When a time budget or a Stopper has ended the run."""
        assert self.halt is not None
        for record in self.store.trials.values():
            if record.status is Status.PAUSED:
                self.end(record, Status.TERMINATED, self.halt.reason)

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
        by_scheduler: bool = False,
    ) -> None:
        facts: dict[str, Any] = {"failure": failure and dataclasses.asdict(failure), "is_complete": is_complete}
        if status is Status.TERMINATED:
            retention = Retention(self.spec.checkpoints, record.checkpoints)
            if dropped := retention.take_expendable(record.checkpoints, is_finished=True):
                self.store.drop_checkpoints(record, dropped)
            facts |= {"iteration": record.iteration, "was_cut": bool(self.halt and reason == self.halt.reason)}
        self.store.write("trial_ended", record, status=status, reason=reason, by_scheduler=by_scheduler, **facts)
        self.ended += status is not Status.INTERRUPTED
        self.newly_ended.append(record)
        if failure:
            self.write_error(record, failure)
            if self.spec.fail_fast:
                self.stop(f"{record.name} failed, and fail_fast is set", Status.INTERRUPTED)

    def write_error(self, record: TrialRecord, failure: Failure) -> None:
        record.folder.mkdir(exist_ok=True)  # the trial may have deleted it
        with (record.folder / ERROR_FILE).open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"At {time.strftime('%Y-%m-%d %H:%M:%S')}, after iteration {record.iteration}:\n{failure}\n\n")

    def stop(self, reason: str, status: Status, is_urgent: bool = False) -> None:
        if not self.halt:
            self.halt = Halt(reason, status, is_urgent=is_urgent)
            if status is Status.TERMINATED:
                self.store.write("run_ended_by_rule", reason=reason)

    def check_limits(self) -> None:
        budget = self.spec.time_budget_seconds
        if budget and time.monotonic() - self.started >= budget:
            self.stop(f"{BUDGET_REASON}{figure(budget)}", Status.TERMINATED)
        elif not self.halt and (reason := self.spec.rules.reason_to_stop_all()):
            self.stop(reason, Status.TERMINATED)

    def share_done(self, trial: LiveTrial) -> float | None:
        """How far a trial is toward the nearest rule on iterations, steps or time, if it has one."""
        iterations, seconds = (
            iterations_needed(self.spec, trial.description),
            self.spec.rules.thresholds.get("time_total_s"),
        )
        shares = [trial.record.iteration / iterations] if iterations else []
        shares += [trial.record.latest.get("time_total_s", 0) / seconds] if seconds else []
        return min(1.0, max(shares)) if shares else None
