"""Running experiments for a command, and the exit status that follows."""

from collections.abc import Sequence
from typing import Any

import typer

from covey.experiment.launch import Launch, run_experiments
from covey.experiment.run import ExperimentRun
from covey.experiment.spec import ExperimentSpec
from covey.report.confirmation import Confirmation
from covey.report.console import PLAN_AND_SUMMARY, TABLES, ConsoleReport
from covey.report.screen import open_screen
from covey.report.table import TableOptions
from covey.store.experiment import StoredExperiment
from covey.store.records import Status
from covey.tune.confirming import confirmation_launch, leaders_of


def run(launches: Sequence[Launch], quiet: bool, will_confirm: bool = False) -> list[ExperimentRun]:
    report = ConsoleReport(TableOptions(), PLAN_AND_SUMMARY if quiet else TABLES, suggests_confirming=not will_confirm)
    runs, signal = run_experiments(launches, [report])
    if signal:
        raise typer.Exit(128 + signal)
    for finished in runs:
        if finished.spec.leaders:
            open_screen().block("Confirmation", Confirmation(finished.store).lines())
    return runs


def confirm(
    stored: StoredExperiment, spec: ExperimentSpec, quiet: bool, top: int, num_seeds: int, stop: Any = None
) -> list[ExperimentRun]:
    return run([confirmation_launch(stored, spec, leaders_of(stored, spec)[:top], num_seeds, stop)], quiet)


def run_and_confirm(launches: Sequence[Launch], confirms: Sequence[dict[str, int] | None], quiet: bool) -> None:
    runs = run(launches, quiet, any(confirms))
    for finished, settings in zip(list(runs), confirms, strict=True):
        if settings and not (finished.halt and finished.halt.status is Status.INTERRUPTED):
            runs += confirm(StoredExperiment(finished.store.folder), finished.spec, quiet, **settings)
    exit_if_any_failed(runs)


def exit_if_any_failed(runs: Sequence[ExperimentRun]) -> None:
    if any(trial.failure for finished in runs for trial in finished.store.trials.values()):
        raise typer.Exit(1)
