"""Running experiments for a command, and the exit status that follows."""

from collections.abc import Sequence
from typing import Any

import typer

from covey.evaluation.confirming import concluded, confirmation_launch, leaders_of, require_comparable
from covey.evaluation.diagnoser import Diagnoser
from covey.experiment.launch import Launch, run_experiments
from covey.experiment.run import ExperimentRun
from covey.experiment.spec import ExperimentSpec
from covey.report.console import PLAN_AND_SUMMARY, TABLES, ConsoleReport
from covey.report.screen import open_screen
from covey.report.table import TableOptions
from covey.store.experiment import StoredExperiment
from covey.store.records import Status
from covey.trials.plain_dialect import result_key
from covey.trials.stored_specs import Supplied, plain_kind


def supplied_for(stored: StoredExperiment, stop: dict[str, Any], time_budget_seconds: float | None = None) -> Supplied:
    """What a command gives a stored experiment to go on with."""
    if kind := plain_kind(stored):
        thresholds = {result_key(name): value for name, value in stop.items()}
        return Supplied(kind, stop=thresholds or None, time_budget_seconds=time_budget_seconds)
    from covey.compat.ray.tune.resuming import Brought

    return Brought(stop=stop or None, time_budget_s=time_budget_seconds).supplied(stored)


def run(
    launches: Sequence[Launch], quiet: bool, will_confirm: bool = False, baseline: Any = None
) -> list[ExperimentRun]:
    report = ConsoleReport(TableOptions(), PLAN_AND_SUMMARY if quiet else TABLES, suggests_confirming=not will_confirm)
    runs, signal = run_experiments(launches, [Diagnoser(), report])
    if signal:
        raise typer.Exit(128 + signal)
    for finished in runs:
        if finished.spec.leaders:
            open_screen().block("Confirmation", concluded(finished, baseline).lines())
    return runs


def confirm(
    stored: StoredExperiment,
    spec: ExperimentSpec,
    quiet: bool,
    top: int,
    num_seeds: int,
    stop: Any = None,
    baseline: Any = None,
) -> list[ExperimentRun]:
    require_comparable(spec, baseline)
    launch = confirmation_launch(stored, spec, leaders_of(stored, spec)[:top], num_seeds, stop)
    return run([launch], quiet, baseline=baseline)


def run_and_confirm(launches: Sequence[Launch], confirms: Sequence[dict[str, int] | None], quiet: bool) -> None:
    runs = run(launches, quiet, any(confirms))
    for finished, settings in zip(list(runs), confirms, strict=True):
        if settings and not (finished.halt and finished.halt.status is Status.INTERRUPTED):
            runs += confirm(StoredExperiment(finished.store.folder), finished.spec, quiet, **settings)
    exit_if_any_failed(runs)


def exit_if_any_failed(runs: Sequence[ExperimentRun]) -> None:
    """A run has also failed if no trial reported the metric that it was given."""
    for finished in runs:
        trials, metric = finished.store.trials.values(), finished.spec.metric
        if any(trial.failure for trial in trials) or (metric and not any(metric in trial.latest for trial in trials)):
            raise typer.Exit(1)
