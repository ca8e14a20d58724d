"""progress.csv, which gains a column whenever a result brings a new key."""

import csv
import io
from pathlib import Path
from typing import Any

from covey.common.nested import Metrics
from covey.store import files

NAME = "progress.csv"


def _cell(value: Any) -> Any:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    return f"'{value}" if type(value) is str and value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value


class ProgressFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self._columns: dict[str, None] = {}
        self._file = files.open_to_append(self._path, keep_bytes=0)

    def add_result(self, flat: Metrics) -> None:
        text = io.StringIO()
        if not self._columns:
            self._columns = dict.fromkeys(flat)
            csv.writer(text).writerow(map(_cell, self._columns))
        elif not flat.keys() <= self._columns.keys():
            self._widen(flat)
        csv.writer(text).writerow([_cell(flat.get(column)) for column in self._columns])
        files.append(self._file, text.getvalue().encode(errors="backslashreplace"))

    def _widen(self, flat: Metrics) -> None:
        self._columns.update(dict.fromkeys(flat))
        self._file.close()
        csv.field_size_limit(2**31 - 1)
        with files.replacing(self._path) as new, self._path.open(encoding="utf-8", newline="") as old:
            rows, writer = csv.reader(old), csv.writer(new)
            next(rows)
            writer.writerow(map(_cell, self._columns))
            writer.writerows(row + [""] * (len(self._columns) - len(row)) for row in rows)
        self.reopen()

    def reopen(self) -> None:
        self._file = files.open_to_append(self._path)

    def close(self) -> None:
        self._file.close()
