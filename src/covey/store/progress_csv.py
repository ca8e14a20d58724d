"""progress.csv, which gains a column whenever a result brings a new key."""

import contextlib
import csv
import io
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

from covey.common.nested import Metrics
from covey.store import files

NAME = "progress.csv"
PROMPT_REWRITES = 20


def _cell(value: Any) -> Any:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    return f"'{value}" if type(value) is str and value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value


class ProgressFile:
    """A new column means writing the file again. Where new keys keep coming, rows wait to be written together."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self._columns: dict[str, int] = {}  # with their places
        self._waiting: list[Metrics] = []
        self._rows = self._rewrites = 0
        self._file = files.open_to_append(self._path, keep_bytes=0)

    def add_result(self, flat: Metrics) -> None:
        self._waiting.append(flat)
        fits = len(self._waiting) == 1 and flat.keys() <= self._columns.keys()
        if fits or self._rewrites < PROMPT_REWRITES or 4 * len(self._waiting) >= self._rows:
            self._write_waiting()

    def _write_waiting(self) -> None:
        waiting, self._waiting, width = self._waiting, [], len(self._columns)
        text = io.StringIO()
        for flat in waiting:
            if not flat.keys() <= self._columns.keys():
                for key in flat:
                    self._columns.setdefault(key, len(self._columns))
        if not width:
            csv.writer(text).writerow(map(_cell, self._columns))
        elif len(self._columns) > width:
            self._widen()
        for flat in waiting:
            row: list[Any] = [None] * len(self._columns)
            for key, value in flat.items():
                row[self._columns[key]] = _cell(value)
            csv.writer(text).writerow(row)
        self._rows += len(waiting)
        files.append(self._file, text.getvalue().encode(errors="backslashreplace"))

    def _widen(self) -> None:
        self._rewrites += 1
        self._file.close()
        in_place = sys.platform == "win32"  # a reader must not stop the run, and a resume writes this file anew
        with files.replacing(self._path, in_place) as new, contextlib.closing(_rows_in(self._path)) as rows:
            writer = csv.writer(new)
            next(rows, None)
            writer.writerow(map(_cell, self._columns))
            writer.writerows(row + [""] * (len(self._columns) - len(row)) for row in rows)
        self.reopen()

    def reopen(self) -> None:
        self._file = files.open_to_append(self._path)

    def close(self) -> None:
        try:
            if self._waiting:
                self._write_waiting()
        finally:
            self._file.close()


def _rows_in(path: Path) -> Generator[list[str], None, None]:
    csv.field_size_limit(2**31 - 1)
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        yield from csv.reader(line for line in file if line.endswith(("\n", "\r")))


def count_results(folder: Path) -> int:
    return sum(1 for _ in _rows_in(folder / NAME)) - 1 if (folder / NAME).exists() else 0
