"""One attempt at a trial, from its start to its end or failure."""

import contextlib
import itertools
import shutil
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey.backends.protocol import Backend, Host, Reply, Slot
from covey.common.errors import CoveyError, NodeLostError, OutOfRoomError, StorageError, is_out_of_room
from covey.common.nested import Metrics, as_number, copy_containers, flatten
from covey.common.notices import Notice, collecting
from covey.common.tracebacks import Failure, describe_failure
from covey.common.wording import counted
from covey.experiment.dispatcher import EventDispatcher
from covey.experiment.key_watch import KeyWatch
from covey.experiment.protocol import Step, TrialContext
from covey.experiment.retention import Retention
from covey.experiment.rewinding import Rewinder
from covey.experiment.run import ExperimentRun, LiveTrial
from covey.placement.demand import Grant
from covey.placement.machine import is_local_mode
from covey.search.schedulers.base import Action
from covey.store.checkpoints import checkpoint_name
from covey.store.output_log import NAME as OUTPUT_LOG
from covey.store.output_log import OutputLog
from covey.store.records import RESULTS, Status
from covey.store.trial_logs import TrialLogs

ECHOED_LINES = 20  # of a trial's output reach the terminal; all of it goes to the trial's folder
REPORTED_DONE = "it reported done"

Waiting = Generator[None, Reply, Any]


@dataclass(frozen=True)
class Ending:
    status: Status
    reason: str = ""
    is_complete: bool = False  # no new stop rule can extend the trial
    by_scheduler: bool = False


class _Failed(Exception):
    def __init__(self, failure: Failure, died: bool) -> None:
        self.failure, self.died = failure, died


class Attempt:
    """`life` reads top to bottom. It yields whenever a request is open, and is resumed with the Reply."""

    def __init__(
        self,
        run: ExperimentRun,
        trial: LiveTrial,
        grant: Grant,
        dispatcher: EventDispatcher,
        loan: Callable[[Grant], int],
    ) -> None:
        self.grant, self._loan = grant, loan
        self.run, self.trial, self.record, self._dispatcher = run, trial, trial.record, dispatcher
        self.host: Host | None = None
        self.is_stepping = False
        self._logs: TrialLogs | None = None
        self._retention: Retention
        self._saved_at = time.perf_counter()
        is_new = not (run.is_resumed or run.spec.leaders or self.record.iteration)
        self._keys = KeyWatch(run.spec, trial.description, is_new)

    def life(self, backend: Backend, factory: Callable[..., Any]) -> Waiting:
        record, run = self.record, self.run
        try:
            restore_from = self._rewind()
            run.store.write(
                "trial_started", record, iteration=record.iteration, cpus=self.grant.cpus, node=self.grant.node
            )
            self._dispatcher.tell("on_trial_start", record, restore_from is not None)
            if ending := self._ending_already():
                self._conclude(ending)
                self._hand_back(ending)
                return
            context = TrialContext(
                record.trial_id,
                record.name,
                record.folder,
                self.grant,
                restore_from,
                record.is_guarded,
                record.spellings,
                run.spec.changes_folder,
            )
            yield from self._ask_to_start(backend, factory, context)
            try:
                yield from self._answer()
                ending = yield from self._train()
                (record.folder / RESULTS).stat()  # raises if the trial has deleted it
            except _Failed as failed:
                if not failed.died:
                    yield from self._release(reuse=False)
                self._fail(failed)
            except Exception as error:  # what one trial did to its files or reported must not end the others
                if isinstance(error, CoveyError) or is_out_of_room(error):
                    raise
                assert self.host is not None
                self.host.kill()
                self._fail(_Failed(self._unrecordable(error), died=False))
            else:
                self._conclude(ending)
                if self.host and ending.status is Status.PAUSED and self._may_stay():
                    self.trial.stays_on = self.host, self.grant
                else:
                    yield from self._release(run.spec.reuse_processes and not record.is_guarded)
                self._hand_back(ending)
        finally:
            if self._logs:
                with contextlib.suppress(FileNotFoundError):
                    self._logs.close()

    def _ask_to_start(self, backend: Backend, factory: Callable[..., Any], context: TrialContext) -> Waiting:
        arguments = copy_containers(self.record.config), context
        if self.trial.stays_on:
            (self.host, earlier), self.trial.stays_on = self.trial.stays_on, None
            if (earlier.cpus, earlier.devices) == (self.grant.cpus, self.grant.devices):
                self.host.call("go_on", *arguments)
                return
            yield from self._release(reuse=True)
        self.host = backend.host(factory, arguments, self._slot(), self._output_sink())

    def _may_stay(self) -> bool:
        """Whether a paused trial keeps its process and envs. One that is steered in rounds goes on at once."""
        if not self.run.spec.steer or self.grant.node:  # files reach a node only with a new host
            return False
        is_in_the_way = is_local_mode() or bool(self.grant.exclusive)
        return self.run.plan.trials == 1 or not is_in_the_way

    def _unrecordable(self, error: Exception) -> Failure:
        if (self.record.folder / RESULTS).exists():
            return describe_failure(error)
        return Failure(
            StorageError.__name__,
            f"{self.record.folder / RESULTS} was deleted while the trial ran, so its results are gone. covey keeps its "
            "own files in the trial's folder: clear only a folder inside it.",
        )

    def _slot(self) -> Slot:
        grant, demand = self.grant, self.trial.description.demand
        if not grant.node:
            return Slot(max(1, int(demand.cpus)), grant.devices)
        reserved = tuple((demand.needs | {"cpu": grant.cpus}).items())
        devices = None if grant.gpus else ()  # the node names its GPUs
        return Slot(max(1, int(demand.cpus)), devices, grant.node, reserved)

    def _rewind(self) -> Path | None:
        record, run = self.record, self.run
        # Unlike after an interruption, results that are there then were not known to be unfinished.
        keeps_results = record.number not in run.store.trials or record in run.trial_source.reopened
        run.trial_source.reopened.discard(record)
        run.enter(record)
        kept_logs, self.trial.logs = self.trial.logs, None
        with collecting() as notices:
            start, self._logs = Rewinder(run.spec, run.store, record).rewind(kept_logs, keeps_results)
        for notice in notices:
            self._notify(notice.text, notice.topic)
        self._retention = Retention(run.spec.checkpoints, record.checkpoints)
        return start or run.spec.start_from

    def _ending_already(self) -> Ending | None:
        """A kill may have come between the last checkpoint and the record of what followed from it."""
        record, scheduling = self.record, self.run.scheduling
        reason, had_run_here, self.trial.has_run_here = None, self.trial.has_run_here, True
        if not record.checkpoints:
            return None
        for result in () if had_run_here else record.history():  # all of them, which gives stoppers their memory back
            reason = self._stop_reason(result | {"config": record.config}, flatten(result, skip="config"))
        if reason := reason or (REPORTED_DONE if record.checkpoints[-1].is_complete else None):
            return Ending(Status.TERMINATED, reason, record.checkpoints[-1].is_complete)
        if scheduling.wants(record, flat := flatten(record.last_result, skip="config")):
            scheduling.report(record, flat)
        return self._scheduled_ending(flat, may_yield=False)

    def _scheduled_ending(self, flat: Metrics, may_yield: bool) -> Ending | None:
        verdict = self.run.scheduling.verdict(self.record, flat)
        if verdict.action is Action.STOP:
            return Ending(Status.TERMINATED, verdict.reason, by_scheduler=True)
        if verdict.action is Action.GO or (verdict.action is Action.YIELD and not (may_yield and self.run.others_wait)):
            return None
        return Ending(Status.PAUSED)

    def _stop_reason(self, result: Metrics, flat: Metrics) -> str | None:
        return self._dispatcher.guarded(self.run.spec.rules.reason, self.record.trial_id, result, flat)

    def _train(self) -> Waiting:
        assert self.host is not None
        run, record, scheduling = self.run, self.record, self.run.scheduling
        if ending := self._halted():
            return ending
        self._ask_for_step()
        while not ending:
            self.is_stepping = True
            step: Step = yield from self._answer()
            self.is_stepping = False
            if step.result is None:
                return Ending(Status.TERMINATED, "it returned", is_complete=True)
            result: Metrics = step.result | {"config": record.config}
            flat, is_done = flatten(step.result), bool(result["done"])
            self._check_keys(flat)
            can_save = run.spec.kind.saves_on_request or step.offers_checkpoint
            reason = self._stop_reason(result, flat) or (REPORTED_DONE if is_done else None)
            is_judged = not reason and scheduling.wants(record, flat)
            saves_first = is_judged and scheduling.needs_checkpoints  # others may copy it as soon as it is judged
            if reason:
                ending = Ending(Status.TERMINATED, reason, is_done)
            elif not saves_first:
                if is_judged:
                    scheduling.report(record, flat)
                ending = self._scheduled_ending(flat, may_yield=is_judged and can_save)
            result["done"] = flat["done"] = bool(ending and ending.status is Status.TERMINATED)
            self._dispatcher.guarded(run.check_limits)
            ending = ending or self._halted()
            merit, best = self._merit(flat), self._retention.best
            is_needed = saves_first or merit > (best.merit if best else ())
            is_asked, is_recovery = self._is_checkpoint_due(step, result["training_iteration"], ending, is_needed)

            # The worker gets its next request before the driver turns to its own chores.
            folder = record.folder / checkpoint_name(result["training_iteration"])
            if is_asked or is_recovery:
                self.host.call("save", folder)
            elif not ending:
                self._ask_for_step()
            self._record(result, flat)
            if is_asked or is_recovery:
                yield from self._answer()
                self._keep_checkpoint(folder, flat, merit, is_recovery=not is_asked, is_complete=is_done)
                if saves_first:
                    scheduling.report(record, flat)
                    ending = ending or self._scheduled_ending(flat, may_yield=True)
                if not (ending := ending or self._halted()):
                    self._ask_for_step()
        return ending

    def _merit(self, flat: Metrics) -> tuple[float, ...]:
        every = self.trial.description.scored_every
        return self.run.spec.merit_of(flat) if every and flat["training_iteration"] % every == 0 else ()

    def _ask_for_step(self) -> None:
        assert self.host is not None
        self.host.call("step", self._loan(self.grant) if self.trial.description.demand.borrows_cpus else 0)

    def _halted(self) -> Ending | None:
        return Ending(halt.status, halt.reason) if (halt := self.run.halt) else None

    def _is_checkpoint_due(
        self, step: Step, iteration: int, ending: Ending | None, is_needed: bool
    ) -> tuple[bool, bool]:
        """Whether one is asked for, and whether a recovery point is."""
        rules = self.run.spec.checkpoints
        if not self.run.spec.kind.saves_on_request:
            is_stopped = ending is not None and ending.status is Status.TERMINATED
            return step.offers_checkpoint or (step.saves_if_last and is_stopped), False
        is_overdue = (
            rules.recovery_seconds is not None and time.perf_counter() - self._saved_at >= rules.recovery_seconds
        )
        is_last = ending is not None and ending.status is not Status.PAUSED
        is_periodic = bool(rules.frequency and iteration % rules.frequency == 0)
        return is_last or is_periodic, is_overdue or is_needed or ending is not None

    def _record(self, result: Metrics, flat: Metrics) -> None:
        assert self._logs is not None
        self._logs.add_result(result, flat)
        self.record.note(result, flat)
        if proposals := self.run.trial_source.proposals:
            self._dispatcher.guarded(proposals.note, self.record, flat)
        self._dispatcher.tell("on_result", self.record, result)

    def _keep_checkpoint(
        self, folder: Path, flat: Metrics, merit: tuple[float, ...], is_recovery: bool, is_complete: bool
    ) -> None:
        assert self._logs is not None
        record, rules, store = self.record, self.run.spec.checkpoints, self.run.store
        self._logs.sync()
        score = as_number(flat.get(rules.score_key or ""))
        store.add_checkpoint(record, folder, record.iteration, score, is_recovery, is_complete, merit)
        self._retention.add(record.checkpoints[-1])
        store.drop_checkpoints(record, self._retention.take_expendable(record.checkpoints, is_finished=False))
        for inherited in [step.path for step in record.lineage[-2:] if step.path and step.iteration < record.iteration]:
            shutil.rmtree(inherited, ignore_errors=True)
        self._saved_at = time.perf_counter()
        if not record.checkpoints[-1].is_recovery:
            self._dispatcher.tell("on_checkpoint", record, record.checkpoints[-1])

    def _check_keys(self, flat: Metrics) -> None:
        for problem in self._keys.check(flat):
            if isinstance(problem, Notice):
                self._dispatcher.tell("on_notice", problem, self.record)
            else:
                self._dispatcher.abort(problem)

    def _answer(self) -> Waiting:
        reply = yield
        for notice in reply.notices:
            self._dispatcher.tell("on_notice", notice, self.record)
        if reply.failure and reply.failure.kind == OutOfRoomError.__name__:
            raise OutOfRoomError(reply.failure.message)
        if reply.failure:
            raise _Failed(reply.failure, reply.died)
        return reply.value

    def _release(self, reuse: bool) -> Waiting:
        assert self.host is not None
        self.is_stepping = False
        self.host.release(reuse)
        try:
            yield from self._answer()
        except _Failed as failed:
            self._notify(f"Closing the trial failed. Its results stand.\n{failed.failure}", topic="closing")

    def _fail(self, failed: _Failed) -> None:
        record, run, limit = self.record, self.run, self.run.spec.max_failures
        guard = failed.died and self.trial.description.can_be_guarded and not record.is_guarded
        if run.halt and failed.died:  # a signal to every process also reaches those that are still starting
            run.end(record, run.halt.status, run.halt.reason)
        elif failed.failure.kind == NodeLostError.__name__:
            run.store.write("trial_failed", record, counts=False, guard=False)
            self._notify(f"{failed.failure.message} Its trials go on from their last checkpoints.")
            run.waiting.insert(0, self.trial)
        elif guard or limit < 0 or record.failures < limit:
            run.write_error(record, failed.failure)
            run.store.write("trial_failed", record, counts=not guard, guard=guard)
            start = f"iteration {record.checkpoints[-1].iteration}" if record.checkpoints else "its start"
            how = "with each worker in its own process" if guard else f"after {counted(record.failures, 'failure')}"
            self._notify(f"{record.name} goes on from {start}, {how}.\n{failed.failure}")
            run.waiting.insert(0, self.trial)
        else:
            run.end(record, Status.ERROR, failed.failure.kind, failed.failure)

    def give_up(self) -> None:
        """End a halted trial without waiting for it. Its newest checkpoint stands."""
        assert self.host is not None and self.run.halt is not None
        self.host.kill()
        if self.record.status is Status.RUNNING:
            self.run.end(self.record, self.run.halt.status, self.run.halt.reason)

    def _conclude(self, ending: Ending) -> None:
        record = self.record
        if ending.status is not Status.PAUSED:
            self.run.end(record, ending.status, ending.reason, None, ending.is_complete, ending.by_scheduler)
            return
        self.run.store.write("trial_paused", record)
        if record.checkpoints and record.checkpoints[-1].iteration == record.iteration:
            self.trial.logs = self._logs
        else:
            self._notify(
                f"{self.run.spec.kind.name} had no checkpoint of the iteration at which it was paused, so it repeats "
                "work if it goes on. Save one with every result.",
                topic="paused without a checkpoint",
            )

    def _hand_back(self, ending: Ending) -> None:
        """Only now, when its process is free, may a paused trial be started again."""
        if ending.status is Status.PAUSED:
            self.run.pause(self.trial)

    def _notify(self, text: str, topic: str = "") -> None:
        self._dispatcher.tell("on_notice", Notice(text, topic), self.record)

    def _output_sink(self) -> Callable[[str | None], None]:
        record, echo = self.record, self._dispatcher.echo
        log, lines = OutputLog(record.folder), itertools.count()

        def sink(text: str | None) -> None:
            if text is None:
                log.close()
                return
            log.write(text)
            if (line := next(lines)) < ECHOED_LINES:
                echo(record, text)
            elif line == ECHOED_LINES:
                echo(record, f"... the rest is in {record.folder / OUTPUT_LOG}")

        return sink
