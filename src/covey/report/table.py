"""The table of trials, as rows of plain text."""

import itertools
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from covey.common.nested import as_number, flatten
from covey.common.wording import counted
from covey.experiment.progress import ADDED_KEYS
from covey.report.text import shortened, value_text
from covey.search.ranking import ranked
from covey.store.records import Status, TrialRecord

_TIME = "time (s)"
_ALWAYS = {"training_iteration": "iter", "time_total_s": _TIME}
_BY_URGENCY = (Status.RUNNING, Status.ERROR, Status.INTERRUPTED, Status.PAUSED, Status.TERMINATED, Status.PENDING)


@dataclass
class TableOptions:
    metric_columns: dict[str, str] = field(default_factory=dict)  # headings by key; empty picks them
    extra_columns: dict[str, str] = field(default_factory=dict)
    parameter_columns: dict[str, str] = field(default_factory=dict)
    most_rows: int = 20
    longest_cell: int = 20
    most_inferred: int = 3
    ranking: tuple[str, str] | None = None
    sort_by_metric: bool = False


@dataclass(frozen=True)
class TrialTable:
    headings: list[str]
    rows: list[list[str]]
    statuses: list[Status]
    footnote: str

    def lines(self, most_width: int = sys.maxsize) -> list[str]:
        """To fit a narrow terminal, the run's id goes first, then the time, and then the ends of the lines."""
        rows = [self.headings, *self.rows]
        if max(map(len, _aligned(rows))) > most_width:
            rows = [[re.sub(r"^[0-9a-f]{5}_", "", row[0]), *row[1:]] for row in rows]
        if max(map(len, _aligned(rows))) > most_width:
            rows = [
                [cell for cell, heading in zip(row, self.headings, strict=True) if heading != _TIME] for row in rows
            ]
        lines = _aligned(rows) + ([f"  {self.footnote}"] if self.footnote else [])
        return [line if len(line) <= most_width else f"{line[: most_width - 2]}.." for line in lines]


def _aligned(rows: list[list[str]]) -> list[str]:
    """Names and the closing remark are set left, and values right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for name, status, *values, remark in rows:
        cells = [name.ljust(widths[0]), status.ljust(widths[1]), *map(str.rjust, values, widths[2:]), remark]
        lines.append(f"  {'  '.join(cells)}".rstrip())
    return lines


def trial_table(
    trials: Sequence[TrialRecord],
    states: Mapping[int, str],
    default_columns: Mapping[str, str],
    options: TableOptions,
    not_listed: int = 0,
) -> TrialTable:
    """`states` says, by trial number, how far a running trial is or what a waiting one waits for."""
    shown = _chosen(trials, options)
    metrics = _metric_columns(shown, default_columns, options)
    parameters = options.parameter_columns or {name: name for trial in shown for name in trial.written_parameters}
    longest = max(options.longest_cell, 6)
    rows = []
    for trial in shown:
        config = trial.spellings.applied_to(flatten(trial.config)) if options.parameter_columns else {}
        values = [trial.parameters.get(name, config.get(name, "")) for name in parameters]
        values += [trial.latest.get(key, "") for key in metrics]
        name = trial.trial_id if trial.name.endswith(trial.trial_id) else shortened(trial.name, 2 * longest)
        state = shortened(states.get(trial.number, trial.stop_reason), 44)
        rows.append([name, trial.status.value, *(shortened(value_text(value), longest) for value in values), state])
    headings = ["trial", "status", *(shortened(h, longest + 4) for h in (*parameters.values(), *metrics.values())), ""]
    left_out = len(trials) - len(shown) + not_listed
    return TrialTable(
        headings, rows, [t.status for t in shown], f"and {counted(left_out, 'more trial')}" if left_out else ""
    )


def _chosen(trials: Sequence[TrialRecord], options: TableOptions) -> list[TrialRecord]:
    """When not all fit: the running ones, then the failed, then the best."""
    in_order = sorted(trials, key=lambda trial: trial.number)
    by_merit = in_order
    if options.ranking and (options.sort_by_metric or len(trials) > options.most_rows):
        metric, mode = options.ranking
        by_merit = list(dict.fromkeys(ranked(in_order, lambda t: as_number(t.latest.get(metric)), mode) + in_order))
    shown = set(sorted(by_merit, key=lambda trial: _BY_URGENCY.index(trial.status))[: options.most_rows])
    return [trial for trial in (by_merit if options.sort_by_metric else in_order) if trial in shown]


def _metric_columns(
    trials: Iterable[TrialRecord], defaults: Mapping[str, str], options: TableOptions
) -> dict[str, str]:
    if options.metric_columns:
        return options.metric_columns | options.extra_columns
    reported = {key: value for trial in trials for key, value in trial.latest.items()}
    columns = _ALWAYS | {key: heading for key, heading in defaults.items() if key in reported}
    if not defaults:
        own = (key for key, value in reported.items() if key not in ADDED_KEYS and isinstance(value, int | float))
        columns |= {key: key for key in itertools.islice(own, options.most_inferred)}
    if options.ranking:
        columns.setdefault(options.ranking[0], defaults.get(options.ranking[0], options.ranking[0]))
    return columns | options.extra_columns
