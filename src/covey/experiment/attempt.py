"""One attempt at a trial, from its start to its end or failure."""

import itertools
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

from covey.backends.protocol import Backend, Host, Reply, Slot
from covey.common.errors import ConfigError
from covey.common.nested import Metrics, as_number, copy_containers, flatten
from covey.common.notices import Notice
from covey.common.tracebacks import Failure
from covey.common.wording import counted
from covey.experiment.audience import Audience
from covey.experiment.plan import can_stop_without
from covey.experiment.protocol import Step, TrialContext
from covey.experiment.result_keys import not_reported
from covey.experiment.retention import expendable
from covey.experiment.run import ExperimentRun, LiveTrial
from covey.placement.demand import Grant
from covey.store.checkpoints import OutOfRoomError, checkpoint_name, read_manifest, remove_leftovers
from covey.store.files import DamagedError
from covey.store.output_log import NAME as OUTPUT_LOG
from covey.store.output_log import OutputLog
from covey.store.records import Status
from covey.store.trial_logs import TrialLogs

ECHOED_LINES = 20  # of a trial's output reach the terminal; all of it goes to the trial's folder
REPORTED_DONE = "it reported done"

Waiting = Generator[None, Reply, Any]


class _Failed(Exception):
    def __init__(self, failure: Failure, died: bool) -> None:
        self.failure, self.died = failure, died


class Attempt:
    """`life` reads top to bottom. It yields whenever a request is open, and is resumed with the Reply."""

    def __init__(self, run: ExperimentRun, trial: LiveTrial, grant: Grant, audience: Audience) -> None:
        self.grant = grant
        self.run, self.trial, self.record, self._audience = run, trial, trial.record, audience
        self.host: Host | None = None
        self.is_stepping = False
        self._logs: TrialLogs | None = None
        self._saved_at = time.monotonic()
        self._unchecked = {*run.spec.stop.thresholds, run.spec.metric, run.spec.checkpoints.score_key} - {None}
        self._missing: set[str] = set()

    def life(self, backend: Backend, factory: Callable[..., Any]) -> Waiting:
        record, run = self.record, self.run
        try:
            restore_from = self._rewind()
            run.store.write("trial_started", record, iteration=record.iteration, cpus=self.grant.cpus)
            self._audience.tell("on_trial_start", record, restore_from is not None)
            is_complete = bool(record.checkpoints) and record.checkpoints[-1].is_complete
            if reason := self._reason_already() or REPORTED_DONE * is_complete:
                self._end(Status.TERMINATED, reason, is_complete=is_complete)
                return
            slot = Slot(max(1, int(self.trial.description.demand.cpus)), self.grant.devices)
            context = TrialContext(
                record.trial_id, record.name, record.folder, self.grant, restore_from, record.is_guarded
            )
            self.host = backend.host(factory, (copy_containers(record.config), context), slot, self._output_sink())
            try:
                yield from self._answer()
                status, reason, is_complete = yield from self._train()
            except _Failed as failed:
                if not failed.died:
                    yield from self._release(reuse=False)
                self._fail(failed)
            else:
                self._end(status, reason, is_complete=is_complete)
                yield from self._release(run.spec.reuse_processes and not record.is_guarded)
        finally:
            if self._logs:
                self._logs.close()

    def _rewind(self) -> Path | None:
        """Go back to the newest intact checkpoint, and drop the results that came after it."""
        record, store = self.record, self.run.store
        self.run.enter(record)
        while record.checkpoints:
            try:
                read_manifest(record.checkpoints[-1].path)
                break
            except DamagedError as error:
                fallback = "the checkpoint before it" if len(record.checkpoints) > 1 else "its start"
                self._notify(f"{error} The trial goes on from {fallback}.")
                store.drop_checkpoints(record, record.checkpoints[-1:])
        iteration = record.checkpoints[-1].iteration if record.checkpoints else 0
        remove_leftovers(record.folder, iteration)
        self._logs = TrialLogs(record.folder, record.config, record.parameters, iteration)
        record.forget_results(has_none=not record.checkpoints)
        return record.checkpoints[-1].path if record.checkpoints else self.run.spec.start_from

    def _reason_already(self) -> str | None:
        """A kill may have come between the last checkpoint and the record of the trial's end."""
        reason, had_run_here, self.trial.has_run_here = None, self.trial.has_run_here, True
        if self.record.checkpoints and not had_run_here:
            for result in self.record.history():  # all of them, which gives stoppers their memory back
                reason = self._stop_reason(result, flatten(result, skip="config"))
        return reason

    def _stop_reason(self, result: Metrics, flat: Metrics) -> str | None:
        return self._audience.guarded(self.run.spec.stop.reason, self.record.trial_id, result, flat)

    def _train(self) -> Waiting:
        assert self.host is not None
        run, record = self.run, self.record
        if run.halt:
            return run.halt.status, run.halt.reason, False
        self.host.call("step")
        while True:
            self.is_stepping = True
            step: Step = yield from self._answer()
            self.is_stepping = False
            if step.result is None:
                return Status.TERMINATED, "it returned", True
            result: Metrics = step.result | {"config": record.config}
            flat = flatten(step.result)
            self._check_keys(flat)
            is_complete = result["done"]
            reason = self._stop_reason(result, flat) or REPORTED_DONE * is_complete
            result["done"] = flat["done"] = bool(reason)
            self._audience.guarded(run.check_limits)
            halt, iteration = run.halt, result["training_iteration"]
            is_asked, is_recovery = self._is_checkpoint_due(step, iteration, bool(reason or halt))

            # The worker gets its next request before the driver turns to its own chores.
            folder = record.folder / checkpoint_name(iteration)
            if is_asked or is_recovery:
                self.host.call("save", folder)
            elif not (reason or halt):
                self.host.call("step")
            self._record(result, flat)
            if is_asked or is_recovery:
                yield from self._answer()
                self._keep_checkpoint(folder, flat, is_recovery=not is_asked, is_complete=is_complete)
                halt = run.halt
                if not (reason or halt):
                    self.host.call("step")
            if reason:
                return Status.TERMINATED, reason, is_complete
            if halt:
                return halt.status, halt.reason, False

    def _is_checkpoint_due(self, step: Step, iteration: int, is_last: bool) -> tuple[bool, bool]:
        """Whether one is asked for, and whether a recovery point is."""
        rules = self.run.spec.checkpoints
        if not self.run.spec.kind.saves_on_request:
            return step.offers_checkpoint, False
        is_overdue = rules.recovery_seconds is not None and time.monotonic() - self._saved_at >= rules.recovery_seconds
        return is_last or bool(rules.frequency and iteration % rules.frequency == 0), is_overdue

    def _record(self, result: Metrics, flat: Metrics) -> None:
        assert self._logs is not None
        self._logs.add_result(result, flat)
        self.record.note(result, flat)
        self._audience.tell("on_result", self.record, result)

    def _keep_checkpoint(self, folder: Path, flat: Metrics, **kind: bool) -> None:
        assert self._logs is not None
        record, rules, store = self.record, self.run.spec.checkpoints, self.run.store
        self._logs.sync()
        score = as_number(flat.get(rules.score_key or ""))
        facts = {"iteration": record.iteration, "score": score if score == score else None, **kind}
        store.write("checkpoint_saved", record, folder=folder.name, **facts)
        store.drop_checkpoints(record, expendable(record.checkpoints, rules, is_finished=False))
        self._saved_at = time.monotonic()
        if not record.checkpoints[-1].is_recovery:
            self._audience.tell("on_checkpoint", record, record.checkpoints[-1])

    def _check_keys(self, flat: Metrics) -> None:
        """Keys that only user code can report are looked for in the first result that could hold them."""
        spec, keys = self.run.spec, self.trial.description.result_keys
        for key in [key for key in self._unchecked if key and keys.could_hold(key, flat)]:
            self._unchecked.remove(key)
            if key in flat or key in keys.known or keys.objection(key):
                continue
            if key not in spec.stop.thresholds:
                self._notify(f"The metric {not_reported(key, flat)}", topic=f"key {key}")
                continue
            self._missing.add(key)
            if can_stop_without(spec, self._missing | set(filter(keys.objection, spec.stop.thresholds))):
                self._notify(f"The stop key {not_reported(key, flat)} The other rules still apply.", f"key {key}")
            else:
                self._audience.abort(
                    ConfigError(f"The stop key {not_reported(key, flat)} No other rule would stop the trial.")
                )

    def _answer(self) -> Waiting:
        reply = yield
        for notice in reply.notices:
            self._audience.tell("on_notice", notice, self.record)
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
            self._end(run.halt.status, run.halt.reason)
        elif guard or limit < 0 or record.failures < limit:
            run.write_error(record, failed.failure)
            run.store.write("trial_failed", record, counts=not guard, guard=guard)
            start = f"iteration {record.checkpoints[-1].iteration}" if record.checkpoints else "its start"
            how = "with each worker in its own process" if guard else f"after {counted(record.failures, 'failure')}"
            self._notify(f"{record.name} goes on from {start}, {how}.\n{failed.failure}")
            run.waiting.insert(0, self.trial)
        else:
            self._end(Status.ERROR, failed.failure.kind, failed.failure)

    def give_up(self) -> None:
        """End a halted trial without waiting for it. Its newest checkpoint stands."""
        assert self.host is not None and self.run.halt is not None
        self.host.kill()
        if self.record.status is Status.RUNNING:
            self._end(self.run.halt.status, self.run.halt.reason)

    def _end(self, status: Status, reason: str, failure: Failure | None = None, is_complete: bool = False) -> None:
        record, run = self.record, self.run
        if status is Status.TERMINATED and (dropped := expendable(record.checkpoints, run.spec.checkpoints, True)):
            run.store.drop_checkpoints(record, dropped)
        run.end(record, status, reason, failure, is_complete)
        self._audience.tell("on_trial_end", record)

    def _notify(self, text: str, topic: str = "") -> None:
        self._audience.tell("on_notice", Notice(text, topic), self.record)

    def _output_sink(self) -> Callable[[str | None], None]:
        record, echo = self.record, self._audience.echo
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
