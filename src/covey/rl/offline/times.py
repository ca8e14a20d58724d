"""Dates and times in a table, which say in what order its rows happened."""

import re
import warnings

import numpy as np

from covey.common.arrays import Array, Doubles
from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.rl.offline.columns import Column, needed
from covey.rl.offline.table import Rows, plain_name

SAMPLE_ROWS = 200
_CLOCK_NAMES = ("time", "timestamp", "time_stamp", "date", "datetime", "date_time")
_DATE_OR_TIME = re.compile(
    r"\d{1,4}([-./])\d{1,2}\1\d{1,4}\b|\d\d?:\d\d|\d\d?\.?[- ][a-z]{3,}\.?[- ]\d|[a-z]{3,}\.? \d\d?,? \d{4}",
    re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"\d{4}[-./]")
_WITH_POINTS = re.compile(r"\d\d?\.\d\d?\.\d{4}")
_DAY_OR_MONTH_FIRST = re.compile(r"\s*(\d\d?)[-./](\d\d?)[-./]\d")
_THOUSANDS = re.compile(r"\d{1,3}(\.\d{3})+")


def holds_times(column: Column) -> bool:
    arrow = needed("pyarrow")
    if arrow.types.is_temporal(column.type):
        return True
    if not (arrow.types.is_string(column.type) or arrow.types.is_large_string(column.type)):
        return False
    first = (column[0].as_py() or "").strip()
    return bool(_DATE_OR_TIME.match(first)) and not _THOUSANDS.fullmatch(first)


def _seconds(column: Column, is_day_first: bool) -> Doubles:
    """NaN for a cell that is no time."""
    import pandas

    if needed("pyarrow").types.is_duration(column.type):
        return np.asarray(column.to_pandas().dt.total_seconds())
    texts = column.cast("string").to_pandas().str.strip()
    with warnings.catch_warnings(action="ignore"):  # about the format that it infers
        times = pandas.to_datetime(texts, errors="coerce", utc=True, format="ISO8601")
        if times.isna().any():
            is_year_first = bool(_YEAR_FIRST.match(str(texts[0])))
            times = pandas.to_datetime(
                texts, errors="coerce", utc=True, format="mixed", dayfirst=is_day_first and not is_year_first
            )
    return np.asarray((times - pandas.Timestamp(0, tz="UTC")).dt.total_seconds())


def times_in(rows: Rows, heading: str) -> Doubles:
    """Seconds since 1970, for a column that orders the steps."""
    column = rows.column(heading)
    first = str(column[0].as_py()).strip()
    is_day_first = True
    if _DAY_OR_MONTH_FIRST.match(first) and not _WITH_POINTS.match(first):
        matches = filter(None, map(_DAY_OR_MONTH_FIRST.match, column.fill_null("").to_pylist()))
        is_day_first, is_day_second = np.max([(int(match[1]), int(match[2])) for match in matches], axis=0) > 12
        if is_day_first == is_day_second:
            raise rows.error(0, heading, f"{first!r} may begin with the day or the month. Write dates as 2024-01-31")
    if re.match(r"\d\d?:", first):
        raise rows.error(
            0, heading, f"{first!r} has no date, so its order is unknown around midnight. Add it, or number the steps"
        )
    seconds = _seconds(column, bool(is_day_first))
    for row in np.flatnonzero(np.isnan(seconds))[:1]:
        raise rows.error(row, heading, f"{brief(column[int(row)].as_py())} is not a date. Write it as 2024-01-31 13:45")
    return seconds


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
                f"{rows.file}: by its column {heading!r}, the rows are not oldest first. Sort them, or add columns "
                "'episode' and 't'. If that column is no clock, set offline_data(input_read_schema={'t': None})."
            )
