"""What the table of trials shows."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from covey.common.arguments import whole_number, without_effect
from covey.common.notices import notify
from covey.compat.ray import ray_names
from covey.compat.ray.air.result import Result
from covey.compat.ray.tune.callback import Callback, CallbackSubscriber
from covey.experiment.events import Subscriber
from covey.report.console import FIRST_PAUSE_SECONDS, PLAN_AND_SUMMARY, ConsoleReport
from covey.report.table import TableOptions
from covey.search.ranking import require_mode

__all__ = ["CLIReporter", "JupyterNotebookReporter", "ProgressReporter"]

Columns = Sequence[str] | Mapping[str, str] | None
INERT_ARGUMENTS = {
    "total_samples": "covey counts the trials itself",
    "overwrite": "a notebook's table is always redrawn in place",
}


def _headings(columns: Columns) -> dict[str, str]:
    if isinstance(columns, Mapping):
        return dict(columns)
    return {column: column for column in ([columns] if isinstance(columns, str) else columns or ())}


class ProgressReporter:
    """Override both methods. The plan and the summary are still printed."""

    def setup(self, **info: Any) -> None:
        pass

    def should_report(self, trials: list[Result], done: bool = False) -> bool:
        return done

    def report(self, trials: list[Result], done: bool, *sys_info: Any) -> None:
        pass

    def _subscribers(self, verbosity: int, ranking: tuple[str, str] | None) -> list[Subscriber]:
        console = ConsoleReport(TableOptions(), min(verbosity, PLAN_AND_SUMMARY))
        return [CallbackSubscriber(_Asker(self)), console]


class _Asker(Callback):
    def __init__(self, reporter: ProgressReporter) -> None:
        self._reporter = reporter

    def setup(self, **info: Any) -> None:
        self._reporter.setup(start_time=time.time(), total_samples=info["total_num_samples"])

    def on_step_end(self, iteration: int, trials: list[Result], **info: Any) -> None:
        if self._reporter.should_report(trials, done=False):
            self._reporter.report(trials, False)

    def on_experiment_end(self, trials: list[Result], **info: Any) -> None:
        if self._reporter.should_report(trials, done=True):
            self._reporter.report(trials, True)


class CLIReporter(ProgressReporter):
    """A live table in a terminal or a notebook. Into a pipe it prints one every `max_report_frequency` seconds."""

    def __init__(
        self,
        *,
        metric_columns: Columns = None,
        parameter_columns: Columns = None,
        metric: str | None = None,
        mode: str | None = None,
        sort_by_metric: bool = False,
        max_progress_rows: int = 20,
        max_error_rows: int = 5,
        max_column_length: int = 20,
        max_report_frequency: float | None = None,
        infer_limit: int = 3,
        print_intermediate_tables: bool | None = None,
        **others: Any,
    ) -> None:
        for text in without_effect("CLIReporter", others, INERT_ARGUMENTS, CLIReporter.__init__.__kwdefaults__ or ()):
            notify(text)
        if mode is not None:
            require_mode(mode)
        self._options = TableOptions(
            metric_columns=_headings(metric_columns),
            parameter_columns=_headings(parameter_columns),
            most_rows=whole_number("max_progress_rows", max_progress_rows, 1),
            longest_cell=whole_number("max_column_length", max_column_length, 1),
            most_inferred=infer_limit,
            sort_by_metric=sort_by_metric,
        )
        self._metric, self._mode = metric, mode
        self._pause_seconds, self._most_errors = max_report_frequency, max_error_rows
        self._prints_tables, self._reported_at = print_intermediate_tables, 0.0

    def add_metric_column(self, metric: str, representation: str | None = None) -> None:
        self._options.extra_columns[metric] = representation or metric

    def add_parameter_column(self, parameter: str, representation: str | None = None) -> None:
        self._options.parameter_columns[parameter] = representation or parameter

    def should_report(self, trials: list[Result], done: bool = False) -> bool:
        """Asked only of a subclass that overrides this or `report`."""
        is_due = time.monotonic() - self._reported_at >= (self._pause_seconds or FIRST_PAUSE_SECONDS)
        self._reported_at = time.monotonic() if is_due else self._reported_at
        return is_due or done

    def report(self, trials: list[Result], done: bool, *sys_info: Any) -> None:
        if not done:  # the summary begins with the last table
            self._console.show_tables()

    def _subscribers(self, verbosity: int, ranking: tuple[str, str] | None) -> list[Subscriber]:
        metric, mode = self._metric or (ranking and ranking[0]), self._mode or (ranking and ranking[1])
        self._options.ranking = (metric, mode) if metric and mode and (self._metric or self._mode) else None
        if self._prints_tables is not None and verbosity:
            verbosity = 2 if self._prints_tables else 1
        is_users = (type(self).should_report, type(self).report) != (CLIReporter.should_report, CLIReporter.report)
        shown = min(verbosity, PLAN_AND_SUMMARY) if is_users else verbosity
        self._console = ConsoleReport(self._options, shown, self._pause_seconds, self._most_errors)
        return [self._console, *([CallbackSubscriber(_Asker(self))] if is_users and verbosity else [])]


JupyterNotebookReporter = CLIReporter

__getattr__ = ray_names.fallback(__name__)
