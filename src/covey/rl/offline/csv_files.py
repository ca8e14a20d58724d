"""Tables of text, as people and spreadsheets save them."""

import csv
import io
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from covey.common.errors import ConfigError
from covey.common.text_files import encoding_of
from covey.rl.offline.columns import needed
from covey.rl.offline.numbers import NumberReader
from covey.rl.offline.roles import ROLES, named, plain_name, setting
from covey.rl.offline.table import Reading, Rows

SEPARATORS = ",;\t|"
MOST_TITLE_LINES = 50
SAMPLE_BYTES = 2**16  # of a file's start, which decide its encoding
MOST_CELL_CHARACTERS = 2**30  # a cell may hold an image
_SUMMARY_WORDS = ("total", "totals", "grand total", "sum", "summe", "average", "mean")


def open_text(path: Path) -> io.TextIOWrapper:
    """Also of a compressed file. A byte that does not fit the encoding is kept as an escape, such as \\xe9."""
    arrow = needed("pyarrow")
    with arrow.input_stream(path) as stream:
        encoding = encoding_of(stream.read(SAMPLE_BYTES))
    if encoding is None:
        raise ConfigError(f"{path} is not a text file. If it is a workbook, save it as 'CSV UTF-8'.")
    return io.TextIOWrapper(arrow.input_stream(path), encoding, errors="backslashreplace", newline="")


def _filled_cells(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _find_header(reading: Reading) -> tuple[int, str]:
    """The number of lines above the one that names the actions, and that line's separator."""
    given = named(reading.schema, "actions") or ROLES["actions"]
    wanted = tuple(f"{plain_name(name)}_" for name in given)
    with open_text(reading.path) as file:
        lines = list(itertools.islice(file, MOST_TITLE_LINES))
    best, most_cells = None, 1
    for above, separator in itertools.product(range(len(lines)), SEPARATORS):
        cells = next(csv.reader(lines[above:], delimiter=separator, skipinitialspace=True))
        # The fullest line wins, since a title may begin with the same word.
        if _filled_cells(cells) > most_cells and any(f"{plain_name(cell)}_".startswith(wanted) for cell in cells):
            best, most_cells = (above, separator), _filled_cells(cells)
    if best is None:
        raise ConfigError(
            f"{reading.path} has no header that names the column {wanted[0][:-1]!r}. Add one, with commas, semicolons, "
            f"tabs or bars between the columns. Or give your name for it, as in {setting(action='valve')}."
        )
    return best


def csv_rows(reading: Reading) -> Iterator[Rows]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CELL_CHARACTERS))
    above, separator = _find_header(reading)
    reader = NumberReader("" if separator == ";" else ".")
    with open_text(reading.path) as file:
        records = csv.reader(itertools.islice(file, above, None), delimiter=separator, skipinitialspace=True)
        headings = [cell.strip() for cell in next(records)]
        width = len(headings)
        chunk: list[str | None] = []  # the cells, row after row
        places: list[int] = []
        size, lines_read = 0, records.line_num
        for place, cells in enumerate(records, above + 2):
            text = "".join(cells)
            if records.line_num > lines_read + 1:
                _require_closed_quotes(reading.path, place, cells, separator, width - 1)
            lines_read = records.line_num
            if not text.strip():
                continue
            if len(cells) == width:
                chunk += cells
            else:
                chunk += _fitted(reading.path, place, cells, width)
            places.append(place)
            size += len(text) + width
            if size >= reading.chunk_bytes:
                yield _as_rows(reading, headings, chunk, places, reader)
                chunk, places, size = [], [], 0
        if chunk:
            _require_no_summary(reading.path, places[-1], chunk[-width:], chunk[:-width])
            yield _as_rows(reading, headings, chunk, places, reader)


def _require_no_summary(path: Path, place: int, last_row: list[str | None], earlier: list[str | None]) -> None:
    """A last row of totals may hold numbers that pass for a step. A word that other rows have too is only a label."""
    word = next(cell for cell in last_row if cell and cell.strip())
    if word.strip(" :").lower() in _SUMMARY_WORDS and word not in earlier:
        raise ConfigError(f"{path}, row {place:,}: it begins with {word!r}, and seems to be no step. Delete that row.")


def _fitted(path: Path, place: int, cells: list[str], width: int) -> list[str | None]:
    """Cells that are left off a row's end become nulls, which matter only in a column that is used."""
    if _filled_cells(cells[width:]):
        raise ConfigError(
            f"{path}, row {place:,}: it has {len(cells)} cells, and the header {width}. If its numbers have decimal "
            "commas, save it with semicolons between the columns."
        )
    return [*cells[:width], *[None] * (width - len(cells))]


def _require_closed_quotes(path: Path, place: int, cells: list[str], separator: str, least_cells: int) -> None:
    """A note may run over several lines, but a stray quote takes the following rows for its text."""
    for cell in cells:
        if not cell.lstrip().startswith(("[", "(", "array")):
            for line in cell.splitlines()[1:]:
                parts = line.split(separator)
                if len(parts) >= least_cells and sum(any(map(str.isdigit, part)) for part in parts) > 1:
                    raise ConfigError(
                        f"{path}, row {place:,}: a cell opens a quote that runs on over the next rows. Close it, or "
                        "take it out."
                    )


def _as_rows(
    reading: Reading, headings: list[str], chunk: list[str | None], places: list[int], reader: NumberReader
) -> Rows:
    arrow = needed("pyarrow")
    cells = arrow.array(chunk, arrow.string())
    columns = [cells.take(np.arange(at, len(chunk), len(headings))) for at in range(len(headings))]
    reader.look_at(columns)
    table = arrow.table(columns, names=headings)
    return Rows(table, reading, np.array(places), reader=reader, nulls_are_left_off=True)
