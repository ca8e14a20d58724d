"""Dates and times in a table, which say in what order its rows happened."""

import itertools
import re
import warnings

import numpy as np

from covey.common.arrays import Array, Doubles
from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.rl.offline.columns import Column, needed
from covey.rl.offline.roles import named, plain_name, setting
from covey.rl.offline.table import Rows

SAMPLE_ROWS = 200
_CLOCK_NAMES = ("time", "timestamp", "time_stamp", "date", "datetime", "date_time")
_CLOCK_NAME = re.compile(
    rf"((event|log|unix|decision)_)?({'|'.join(_CLOCK_NAMES)}|ts|when|zeit|datum|fecha|(created|logged|recorded)_at)"
    r"(_(utc|local|s|ms|ns|seconds))?"
)
_DATE_OR_TIME = re.compile(
    r"\d{1,4}([-./])\d{1,2}\1\d{1,4}\b|\d\d?:\d\d|\d\d?\.?[- ][a-z]{3,}\.?[- ]\d|[a-z]{3,}\.? \d\d?,? \d{4}"
    r"|\d{8}[t ]\d{4}|(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? .*\d{4}",
    re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"\d{4}")
_WITH_POINTS = re.compile(r"\d\d?\.\d\d?\.\d{4}")
_DAY_OR_MONTH_FIRST = re.compile(r"^(?P<first>\d\d?)[-./](?P<second>\d\d?)[-./]\d")
_HOUR = re.compile(r"\s*\d\d?:")
_THOUSANDS = re.compile(r"\d{1,3}(\.\d{3})+")


def holds_times(column: Column) -> bool:
    arrow = needed("pyarrow")
    if arrow.types.is_temporal(column.type):
        return True
    if not (arrow.types.is_string(column.type) or arrow.types.is_large_string(column.type)):
        return False
    first = (column[0].as_py() or "").strip()
    return bool(_DATE_OR_TIME.match(first)) and not _THOUSANDS.fullmatch(first)


def has_clock_name(heading: str) -> bool:
    return bool(_CLOCK_NAME.fullmatch(plain_name(heading)))


def is_clock(rows: Rows, heading: str) -> bool:
    """Whether a column holds dates or times, or numbers under a heading such as 'time'."""
    if rows.table.column_names.count(heading) > 1:
        return False
    if holds_times(rows.column(heading)):
        return True
    try:
        return has_clock_name(heading) and bool(len(rows.filled(heading)))
    except ConfigError:
        return False


def lacks_date(column: Column) -> bool:
    return not needed("pyarrow").types.is_duration(column.type) and bool(_HOUR.match(str(column[0].as_py())))


def step_headings(rows: Rows) -> list[str]:
    """The column that orders the steps, or those of a date and a time of day."""
    if rows.is_named("t"):
        return [rows.named_heading("t", name) for name in named(rows.reading.schema, "t")]
    heading = rows.heading("t")
    return [heading] if heading else []


def _seconds(column: Column, is_day_first: bool) -> Doubles:
    """NaN for a cell that is no time."""
    import pandas

    if needed("pyarrow").types.is_duration(column.type):
        return np.asarray(column.to_pandas().dt.total_seconds())
    texts = column.cast("string").to_pandas().str.strip()
    is_day_first = is_day_first and not _YEAR_FIRST.match(str(texts[0]))
    # The first cell's format is many times faster than one for each cell, but pandas may infer it without AM and PM.
    formats = ["ISO8601", *([] if str(texts[0]).lower().endswith("m") else [None]), "mixed"]
    with warnings.catch_warnings(action="ignore"):  # about the format that it infers
        for spelling in formats:
            times = pandas.to_datetime(texts, errors="coerce", utc=True, format=spelling, dayfirst=is_day_first)
            if not times.isna().any():
                break
    return np.asarray((times - pandas.Timestamp(0, tz="UTC")).dt.total_seconds())


def _days_over_12(rows: Rows, heading: str) -> tuple[Array, Array]:
    """Which rows have one in the first place, and which in the second."""
    compute = needed("pyarrow.compute")
    parts = compute.extract_regex(rows.texts(heading), _DAY_OR_MONTH_FIRST.pattern)
    first, second = (compute.struct_field(parts, at).fill_null("0").cast("int64").to_numpy() > 12 for at in (0, 1))
    return first, second


def _has_day_first(rows: Rows, heading: str) -> bool:
    """Any row of the file may show it."""
    reading, first_cell = rows.reading, str(rows.column(heading)[0].as_py()).strip()
    if not _DAY_OR_MONTH_FIRST.match(first_cell) or _WITH_POINTS.match(first_cell):
        return True
    if heading not in reading.has_day_first:
        for some in itertools.chain([rows], filter(len, reading.reader(reading)) if reading.reader else ()):
            first, second = _days_over_12(some, heading)
            if (first | second).any():
                reading.has_day_first[heading] = bool(first[np.argmax(first | second)])
                break
        else:
            raise rows.error(
                0,
                heading,
                f"{first_cell!r} may begin with the day or the month. Write dates as 2024-01-31 or, if the rows are "
                f"oldest first, set {setting(time=None)}",
            )
    is_day_first = reading.has_day_first[heading]
    for row in np.flatnonzero(_days_over_12(rows, heading)[is_day_first])[:1]:
        cell, usual = rows.column(heading)[int(row)].as_py(), "day" if is_day_first else "month"
        raise rows.error(row, heading, f"{cell!r} does not begin with the {usual}, as others do. Write it as they are")
    return is_day_first


def steps_in(rows: Rows, headings: list[str]) -> Doubles:
    """The numbers that order the steps. For dates, those are seconds since 1970."""
    heading, column = headings[0], rows.column(headings[0])
    if len(headings) == 1 and not holds_times(column):
        return rows.filled(heading)
    if lacks_date(column):
        problem = "has no date, so its order is unknown around midnight. Add it, or number the steps"
        raise rows.error(0, heading, f"{str(column[0].as_py()).strip()!r} {problem}")
    if len(headings) > 1:
        for name in headings:
            for row in np.flatnonzero(rows.texts(name).to_numpy(False) == "")[:1]:
                raise rows.error(row, name, "it is empty")
        column = needed("pyarrow.compute").binary_join_element_wise(*map(rows.texts, headings), " ")
    seconds = _seconds(column, _has_day_first(rows, heading))
    for row in np.flatnonzero(np.isnan(seconds))[:1]:
        if column[int(row)].as_py() in (None, ""):
            raise rows.error(row, heading, rows.not_finite(row, heading))
        raise rows.error(row, heading, f"{brief(column[int(row)].as_py())} is not a date. Write it as 2024-01-31 13:45")
    return seconds


def time_text(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s")).replace("T", " ")


def require_oldest_first(rows: Rows, same_episode: Array) -> None:
    """For a table without a column of steps, where a clock with no role may show that the rows are out of order.

    `same_episode` says for each row but the last whether the next one goes on with its episode.
    """
    rows = rows.taken(np.arange(min(len(rows), SAMPLE_ROWS)))
    pairs = same_episode[: len(rows) - 1]
    for heading in rows.table.column_names:
        name = plain_name(heading)
        is_used = name in rows.reading.named_columns or heading in rows.observed_columns
        if is_used or rows.table.column_names.count(heading) > 1:
            continue
        is_dated = holds_times(rows.column(heading))
        if is_dated:
            readings = [_seconds(rows.column(heading), is_day_first) for is_day_first in (False, True)]
        elif name in _CLOCK_NAMES:
            try:
                readings = [rows.filled(heading)]
            except ConfigError:
                continue
        else:
            continue
        changes = [np.diff(seconds)[pairs] for seconds in readings]
        falls, rises = [np.sum(own < 0) for own in changes], [np.sum(own > 0) for own in changes]
        is_reversed = min(falls) > 0 and any(fall > 1 and not rise for fall, rise in zip(falls, rises, strict=True))
        is_shuffled = is_dated and name in _CLOCK_NAMES and min(falls) > max(2, pairs.sum() / 3)
        if is_reversed or is_shuffled:
            raise ConfigError(
                f"{rows.file}: by its column {heading!r}, the rows are not oldest first. Sort them, or set "
                f"{setting(time=heading)}. If that column is no clock, set {setting(time=None)}."
            )
