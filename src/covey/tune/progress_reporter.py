"""What the table of trials shows."""

from collections.abc import Mapping, Sequence
from typing import Any

from covey.common.arguments import whole_number, without_effect
from covey.common.notices import notify
from covey.report.console import ConsoleReport
from covey.report.table import TableOptions
from covey.search.ranking import require_mode

__all__ = ["CLIReporter", "JupyterNotebookReporter"]

Columns = Sequence[str] | Mapping[str, str] | None
INERT_ARGUMENTS = {
    "total_samples": "covey counts the trials itself",
    "overwrite": "a notebook's table is always redrawn in place",
}


def _headings(columns: Columns) -> dict[str, str]:
    if isinstance(columns, Mapping):
        return dict(columns)
    return {column: column for column in ([columns] if isinstance(columns, str) else columns or ())}


class CLIReporter:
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
        self._prints_tables = print_intermediate_tables

    def add_metric_column(self, metric: str, representation: str | None = None) -> None:
        self._options.extra_columns[metric] = representation or metric

    def add_parameter_column(self, parameter: str, representation: str | None = None) -> None:
        self._options.parameter_columns[parameter] = representation or parameter

    def _subscriber(self, verbosity: int, ranking: tuple[str, str] | None) -> ConsoleReport:
        metric, mode = self._metric or (ranking and ranking[0]), self._mode or (ranking and ranking[1])
        self._options.ranking = (metric, mode) if metric and mode and (self._metric or self._mode) else None
        if self._prints_tables is not None and verbosity:
            verbosity = 2 if self._prints_tables else 1
        return ConsoleReport(self._options, verbosity, self._pause_seconds, self._most_errors)


JupyterNotebookReporter = CLIReporter
