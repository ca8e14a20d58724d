"""The event loop: start what fits, wait for a reply, hand it to its trial."""

import functools
import signal
import tempfile
import time
from collections.abc import Sequence

from covey.backends.protocol import Host, Reply
from covey.common import open_files
from covey.common.errors import OutOfRoomError, ResourceError, StorageError, is_out_of_room
from covey.common.notices import Notice
from covey.common.wording import counted
from covey.experiment.attempt import Attempt, Waiting
from covey.experiment.dispatcher import EventDispatcher
from covey.experiment.events import Subscriber
from covey.experiment.run import SHORTEST_QUEUE, ExperimentRun, LiveTrial
from covey.experiment.runner import TrialRunner
from covey.experiment.signals import StopSignals
from covey.experiment.site import Site
from covey.placement.demand import Demand
from covey.placement.feasibility import is_feasible
from covey.placement.machine import Machine
from covey.placement.planner import Ledger
from covey.store.records import Status

TICK_SECONDS = 0.25  # for clocks and tables; replies and signals end a wait at once
PATIENCE_SECONDS = 25.0  # for a halted trial to finish its iteration; SLURM and Kubernetes kill after 30
STRANDED_SECONDS = 300.0  # for a node to come back, when none that is left can run any waiting trial


class Loop:
    """Runs one or more experiments side by side."""

    def __init__(
        self, runs: Sequence[ExperimentRun], site: Site, subscribers: Sequence[Subscriber], is_serial: bool
    ) -> None:
        self._runs, self._site, self._backend = runs, site, site.new_backend()
        self._ledger = Ledger(runs[0].plan.capacity)
        self._stranded_since: float | None = None
        self._most_open = open_files.most_trials(are_local=isinstance(self._ledger.capacity, Machine))
        self._most_at_once = 1 if is_serial else self._most_open
        self._dispatcher = EventDispatcher(subscribers, lambda: self._halt("an error in the driver"))
        self._factories = {run: functools.partial(TrialRunner, run.spec.kind.create) for run in runs}
        self._active: dict[Host, tuple[Attempt, Waiting]] = {}
        self._may_start_more = True
        self._signals = StopSignals(self._backend.wake)

    @property
    def signal(self) -> signal.Signals | None:
        return self._signals.received

    def run(self) -> None:
        self._dispatcher.tell("on_start", self._runs)
        for run in self._runs:
            run.spec.kind.prepare()
            run.started = time.monotonic()  # compiling is not charged to a time budget
        with self._signals:
            try:
                while self._turn():
                    pass
            except (OSError, OutOfRoomError) as error:
                if not is_out_of_room(error):
                    raise
                self._dispatcher.abort(_out_of_room(self._runs[0], error))
            finally:
                self._shut_down()
        if self._dispatcher.error:
            raise self._dispatcher.error

    def _turn(self) -> bool:
        """Returns whether there is more to do."""
        if self.signal and not all(run.halt for run in self._runs):
            self._halt("Ctrl-C" if self.signal == signal.SIGINT else self.signal.name)
            text = f"Stopping: trials are saved as their iterations end ({PATIENCE_SECONDS:g} s at most)."
            self._dispatcher.tell("on_notice", Notice(f"{text} Ctrl-C again leaves at once."), None)
        self._follow_capacity()
        for run in self._runs:
            self._dispatcher.guarded(run.check_limits)
            if run.halt:
                self._give_up_on_stragglers(run)
                if run.halt.status is Status.TERMINATED and not run.running:
                    run.end_paused()
            self._may_start_more |= run.has_new_verdicts and not run.halt
            self._announce_ends(run)
        if self._may_start_more:
            self._start_trials()
        self._dispatcher.tick()
        is_busy = bool(self._active) or any(run.waiting and not run.halt for run in self._runs)
        if is_busy and (reply := self._backend.wait(0 if self._may_start_more else TICK_SECONDS)):
            self._resume(*self._active.pop(reply.host), reply)
        return is_busy or self._may_start_more

    def _follow_capacity(self) -> None:
        try:
            capacity = self._site.capacity()
        except ResourceError as error:
            self._halt("the loss of the cluster")
            self._dispatcher.abort(error)
            return
        if capacity is not self._ledger.capacity:
            self._ledger = Ledger(capacity, [attempt.grant for attempt, _ in self._active.values()])
            self._may_start_more = True
            for run in self._runs:
                run.fit_to(capacity, self._most_at_once)
            for text in capacity.left_out:
                self._dispatcher.tell("on_notice", Notice(text), None)
        if self._stranded_since and time.monotonic() - self._stranded_since > STRANDED_SECONDS:
            self._halt("the loss of nodes")
            self._dispatcher.abort(
                ResourceError("No node that is left can run the waiting trials. Add one, and resume.")
            )

    def _announce_ends(self, run: ExperimentRun) -> None:
        while run.newly_ended:
            record, self._may_start_more = run.newly_ended.pop(0), True
            if run.trial_source.proposals:
                self._dispatcher.guarded(run.trial_source.proposals.complete, record.group)
            self._dispatcher.tell("on_trial_end", record)

    def _halt(self, reason: str) -> None:
        for run in self._runs:
            run.stop(reason, Status.INTERRUPTED)

    def _start_trials(self) -> None:
        self._may_start_more = False
        candidates: list[tuple[ExperimentRun, LiveTrial]] = []
        for run in self._runs:
            if not run.halt:
                self._dispatcher.guarded(run.fill_queue)
                self._announce_ends(run)
            room = run.spec.most_at_once and run.spec.most_at_once - len(run.running)
            foremost = run.waiting[: run.queue_length]
            for trial in foremost:
                trial.waits_for = f"a turn (max_concurrent_trials={run.spec.most_at_once})"
            candidates += [] if run.halt else [(run, trial) for trial in foremost[:room]]

        demands = [trial.description.demand for _, trial in candidates]
        grants = self._ledger.admit(demands, self._most_at_once)
        for position, (run, trial) in enumerate(candidates):
            if position in grants:
                run.waiting.remove(trial)
                run.running.append(trial)
                attempt = Attempt(run, trial, grants[position], self._dispatcher, lambda own: self._ledger.loan(own))
                self._resume(attempt, attempt.life(self._backend, self._factories[run]), None)
            else:
                trial.waits_for = self._ledger.waits_for(demands[position], self._most_at_once)
        self._may_start_more |= len(grants) >= SHORTEST_QUEUE  # there may be room for more than were queued
        self._wait_for_room([demand for position, demand in enumerate(demands) if position not in grants])

    def _wait_for_room(self, waiting: list[Demand]) -> None:
        capacity, is_stuck = self._ledger.capacity, bool(waiting) and not (self._active or self._may_start_more)
        if capacity.autoscales:
            self._site.ask_for(waiting[:SHORTEST_QUEUE])
        if waiting and len(self._active) == self._most_open:
            text = f"The limit on open files allows {counted(len(self._active), 'trial')} at once. Raise `ulimit -Hn`."
            self._dispatcher.tell("on_notice", Notice(text), None)
        if is_stuck:
            text = f"No trial can start yet. The next waits for {self._ledger.waits_for(waiting[0])}."
            self._dispatcher.tell("on_notice", Notice(text), None)
        is_stranded = is_stuck and not (capacity.autoscales or any(is_feasible(capacity, one) for one in waiting))
        self._stranded_since = (self._stranded_since or time.monotonic()) if is_stranded else None

    def _resume(self, attempt: Attempt, life: Waiting, reply: Reply | None) -> None:
        try:
            life.send(reply)  # type: ignore[arg-type]
        except StopIteration:
            self._retire(attempt)
        else:
            assert attempt.host is not None
            self._active[attempt.host] = attempt, life
        if attempt.run.newly_ended:
            self._announce_ends(attempt.run)

    def _retire(self, attempt: Attempt) -> None:
        attempt.run.running.remove(attempt.trial)
        self._ledger.release(attempt.grant)
        self._may_start_more = True

    def _give_up_on_stragglers(self, run: ExperimentRun) -> None:
        assert run.halt is not None
        for host, (attempt, life) in list(self._active.items()):
            # Only a signal is in a hurry. A time budget can wait for a long iteration, and save it.
            iteration_seconds = 0 if self.signal else attempt.record.latest.get("time_this_iter_s", 0)
            is_overdue = time.monotonic() - run.halt.since > PATIENCE_SECONDS + 2 * iteration_seconds
            is_given_up = run.halt.is_urgent and attempt.is_stepping
            is_worth_waiting_for = (
                run.spec.kind.saves_on_request or attempt.record.checkpoints or not attempt.is_stepping
            )
            if attempt.run is run and (is_overdue or is_given_up or not is_worth_waiting_for):
                del self._active[host]
                attempt.give_up()
                life.close()
                self._retire(attempt)

    def _shut_down(self) -> None:
        try:
            self._site.ask_for([])
            self._backend.close()
        finally:
            for _, life in self._active.values():
                life.close()
            for run in self._runs:
                self._announce_ends(run)
                for trial in run.running:
                    if trial.record.status is Status.RUNNING:  # as a later reader of the journal will see it
                        trial.record.status, trial.record.stop_reason = Status.INTERRUPTED, "left at once"
                        run.stop("a second signal or an error", Status.INTERRUPTED)
                run.running.clear()
            self._dispatcher.tick()
            self._dispatcher.tell("on_end")


def _out_of_room(run: ExperimentRun, error: Exception) -> StorageError:
    return StorageError(
        f"A disk is full ({str(error).rstrip('.')}), so the run was stopped. Its checkpoints are intact: make room for "
        f"{run.store.folder} and in {tempfile.gettempdir()}, and resume it."
    )
