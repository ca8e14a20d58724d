"""The subscriber that prints the plan, the live table and the summary."""

import dataclasses
import sys
import time
from collections.abc import Sequence

from covey.common.notices import Notice
from covey.common.wording import duration
from covey.experiment.events import Subscriber
from covey.experiment.run import ExperimentRun, LiveTrial
from covey.report import summary
from covey.report.episodes import crash_lines
from covey.report.screen import open_screen
from covey.report.symptoms import diagnosis_lines
from covey.report.table import TableOptions, TrialTable, trial_table
from covey.report.text import printable
from covey.store.records import Status, TrialRecord
from covey.store.remote import remote_of

REDRAW_SECONDS = 0.25
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 5.0, 60.0  # between tables in a log, which come less and less often
MOST_ECHOED_LINES = 200
SILENT, PLAN_AND_SUMMARY, TABLES = range(3)


class ConsoleReport(Subscriber):
    def __init__(
        self,
        options: TableOptions,
        verbosity: int,
        pause_seconds: float | None = None,
        most_errors: int = 5,
        suggests_confirming: bool = True,
    ) -> None:
        self._suggests_confirming = suggests_confirming
        self._options, self._verbosity, self._pause, self._most_errors = options, verbosity, pause_seconds, most_errors
        self._runs: Sequence[ExperimentRun] = ()
        self._said: set[str] = set()
        self._echoed = 0
        self._first_seen: dict[object, tuple[float, float]] = {}  # when a run or trial was first seen at which share

    def on_start(self, runs: Sequence[ExperimentRun]) -> None:
        self._runs, self._screen = runs, open_screen()
        self._next_table = 0 if self._screen.redraws else self._pause or FIRST_PAUSE_SECONDS
        for run in runs:
            if self._verbosity > SILENT:
                trials = list(run.store.trials.values())
                resumed = [("Resumes", summary.tally(trials, run.plan.trials))]
                if run.is_resumed and (total := run.plan.total_steps):
                    taken = int(sum(trial.latest.get("timesteps_total", 0) for trial in trials))
                    resumed.append(("", f"{taken:,} steps are done, and up to {max(0, total - taken):,} remain"))
                self._screen.block(run.plan.title, resumed + run.plan.rows if run.is_resumed else run.plan.rows)
                self._said.update(notice.key for notice in run.plan.notices)
            for notice in run.plan.notices:
                self.on_notice(notice, None)

    def on_notice(self, notice: Notice, trial: TrialRecord | None) -> None:
        if notice.key not in self._said:
            self._said.add(notice.key)
            text = notice.text
            for run in self._runs:
                if trial and run.store.trials.get(trial.number) is trial:
                    text = run.spec.kind.reworded(text)
            if self._verbosity > SILENT:
                self._screen.say(f"Note ({trial.trial_id}): {text}" if trial else text)
            else:
                print(printable(f"covey: {text}"), file=sys.stderr)

    def on_output(self, trial: TrialRecord, line: str) -> None:
        self._echoed += 1
        if self._echoed <= MOST_ECHOED_LINES:
            self._screen.say(f"({trial.trial_id}) {line.rstrip()[:240]}")
        elif self._echoed == MOST_ECHOED_LINES + 1:
            self._screen.say("From here on, what trials print goes only to output.log in their folders.")

    def on_trial_end(self, trial: TrialRecord) -> None:
        self._first_seen.pop(trial, None)
        if trial.failure:
            self.on_notice(Notice(f"failed. {trial.failure.headline}"), trial)

    def on_tick(self) -> None:
        now = time.monotonic() - self._runs[0].started
        if (
            self._verbosity < TABLES
            or now < self._next_table
            or not any(run.running or run.waiting for run in self._runs)
        ):
            return
        self.show_tables()
        pause = self._pause or min(max(FIRST_PAUSE_SECONDS, now / 10), LONGEST_PAUSE_SECONDS)
        # With very many trials a table takes long to make, so it is made less often.
        drawing = time.monotonic() - self._runs[0].started - now
        self._next_table = now + max(REDRAW_SECONDS if self._screen.redraws else pause, min(50 * drawing, 5.0))

    def show_tables(self) -> None:
        self._screen.show([self._table(run) for run in self._runs], is_final=False)

    def _seconds_left(self, what: object, share: float) -> float | None:
        since, first_share = self._first_seen.setdefault(what, (time.monotonic(), share))
        return (time.monotonic() - since) * (1 - share) / (share - first_share) if share > first_share else None

    def _state(self, run: ExperimentRun, trial: LiveTrial) -> str:
        share = run.share_done(trial)
        if not trial.record.iteration:
            return "starting"
        if share is None:
            return ""
        left = self._seconds_left(trial.record, share)
        return f"{'#' * int(share * 8):.<8} {share:4.0%}" + ("" if left is None else f", {duration(left)} left")

    def _table(self, run: ExperimentRun) -> tuple[str, TrialTable]:
        states = {t.record.number: self._state(run, t) for t in run.running if t.record.status is Status.RUNNING}
        queued = {t.record: "not started" if run.halt else f"waits for {t.waits_for or 'a turn'}" for t in run.waiting}
        queued |= {trial.record: trial.waits_for for trial in run.paused}
        states |= {record.number: state for record, state in queued.items() if record.status is not Status.TERMINATED}
        trials, total = self._trials(run), run.plan.trials
        states = {trial.number: run.spec.kind.reworded(trial.stop_reason) for trial in trials} | states
        most_rows = min(self._options.most_rows, max(1, self._screen.most_rows // len(self._runs)))
        options = dataclasses.replace(self._options, ranking=self._ranking(run), most_rows=most_rows)
        if run.spec.metric and not (options.ranking or options.metric_columns):
            options.extra_columns = {run.spec.metric: run.spec.metric} | options.extra_columns
        table = trial_table(trials, states, run.spec.kind.columns, options, max(0, (total or 0) - len(trials)))
        elapsed = time.monotonic() - run.started
        caption = f"{run.store.folder.name}: {summary.tally(trials, total)}; {duration(elapsed)}"
        if run.running and not run.halt:
            shares = sum(run.share_done(trial) or 0 for trial in run.running if trial.record.status is Status.RUNNING)
            by_work = self._seconds_left(run, (run.ended + shares) / total) if total and run.ended + shares else None
            by_budget = run.spec.time_budget_seconds and max(0.0, run.spec.time_budget_seconds - elapsed)
            if estimates := [left for left in (by_work, by_budget) if left is not None]:
                caption += f", about {duration(min(estimates))} left"
        return caption, table

    def _trials(self, run: ExperimentRun) -> list[TrialRecord]:
        unstarted = [] if run.halt and run.halt.status is Status.TERMINATED else run.waiting
        return list((run.store.trials | {trial.record.number: trial.record for trial in unstarted}).values())

    def _ranking(self, run: ExperimentRun) -> tuple[str, str] | None:
        return self._options.ranking or run.spec.ranking

    def on_end(self) -> None:
        self._screen.close()
        if self._verbosity > SILENT:
            self._screen.show([self._table(run) for run in self._runs], is_final=True)
        for run in self._runs:
            trials, folder = list(run.store.trials.values()), run.store.folder
            lines = summary.error_lines(trials, self._most_errors)
            if self._verbosity > SILENT:
                lines += crash_lines(trials)
            is_interrupted = run.halt is not None and run.halt.status is Status.INTERRUPTED
            if self._verbosity > SILENT and not run.spec.leaders:
                lines += summary.best_lines(
                    trials, self._ranking(run), run.spec.conditions, run.spec.kind.closing_lines
                )
                if self._suggests_confirming and run.spec.ranking and len(trials) > 1 and not is_interrupted:
                    lines += summary.confirm_lines(run)
            elif run.spec.judges_checkpoints and not (run.spec.leaders or is_interrupted):
                lines += summary.unmet_lines(trials, self._ranking(run), run.spec.conditions)
            symptoms = diagnosis_lines(run.store) if self._verbosity > SILENT and not is_interrupted else []
            if (self._verbosity == SILENT or run.spec.leaders) and not (lines or is_interrupted):
                continue
            lines += [("Results", str(folder)), *([("", there.address)] if (there := remote_of(folder)) else [])]
            if is_interrupted:
                lines += summary.resume_lines(run.store)
            lines = [(heading, run.spec.kind.reworded(text)) for heading, text in lines]
            self._screen.block(f"Stopped by {run.halt.reason}" if run.halt else "Done", lines + symptoms)
