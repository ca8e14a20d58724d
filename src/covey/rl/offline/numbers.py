"""A column as numbers, however people and spreadsheets write them."""

import contextlib
import re
from typing import Any

import numpy as np

from covey.common.arrays import Doubles
from covey.common.wording import brief

_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_PLAIN = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf(inity)?)$"
_CURRENCY = "[$€£¥]"
_NAMES = {",": "comma", ".": "point"}


class BadCellError(Exception):
    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


def _first(found: Any) -> int | None:
    rows = np.flatnonzero(found.fill_null(False).to_numpy(zero_copy_only=False))
    return int(rows[0]) if len(rows) else None


def _grouped(mark: str) -> str:
    """A whole number whose thousands are parted by `mark`."""
    return rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+"


def _divisors(column: Any) -> Doubles:
    """100 for a percentage, as in a spreadsheet. A currency's sign means nothing, as long as it is the only one."""
    import pyarrow.compute as compute

    signs = compute.struct_field(compute.extract_regex(column, f"(?P<sign>{_CURRENCY})"), "sign")
    found = signs.drop_null().unique().to_pylist()
    if len(found) > 1:
        row = _first(compute.equal(signs, found[1])) or 0
        raise BadCellError(row, f"it is in {found[1]}, and earlier rows in {found[0]}. Convert them to one currency")
    return np.where(compute.match_substring(column, "%").fill_null(False).to_numpy(zero_copy_only=False), 100.0, 1.0)


class NumberReader:
    """One file's. `usual_mark` is the decimal mark to assume while no cell shows it, if any may be assumed."""

    def __init__(self, usual_mark: str = ".") -> None:
        self._usual_mark, self._mark = usual_mark, ""

    def look_at(self, columns: list[Any]) -> None:
        """Find the decimal mark in text, by the cells that it could not be a thousands' separator in."""
        import pyarrow.compute as compute

        counts = dict.fromkeys(_NAMES, 0)
        for cells in map(self._tidied, [] if self._mark else columns):
            for mark, other in (",.", ".,"):
                fits = compute.match_substring_regex(cells, rf"^({_grouped(other)}|[+-]?\d*)\{mark}\d+(e[+-]?\d+)?$")
                is_telling = compute.and_not(fits, compute.match_substring_regex(cells, f"^{_grouped(mark)}$"))
                counts[mark] += compute.sum(is_telling).as_py() or 0
        self._mark = self._mark or (max(counts, key=counts.__getitem__) if any(counts.values()) else "")

    def read(self, column: Any) -> Doubles:
        """A row for each cell. An empty one gives NaN."""
        import pyarrow as arrow

        if arrow.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if arrow.types.is_string(column.type) or arrow.types.is_large_string(column.type):
            return self._from_text(column)
        if isinstance(column.type, arrow.ListType | arrow.LargeListType | arrow.FixedSizeListType):
            return self._from_lists(column)
        try:
            return column.cast(arrow.float64(), safe=False).to_numpy(zero_copy_only=False)[:, None]  # type: ignore[no-any-return]
        except arrow.ArrowException:
            raise BadCellError(0, f"it holds values of the type {column.type}, and not numbers") from None

    def _from_lists(self, column: Any) -> Doubles:
        import pyarrow.compute as compute

        lengths = compute.list_value_length(column).fill_null(0).to_numpy()
        if not (rows := np.flatnonzero(lengths)).size:
            return np.full((len(column), 1), np.nan)
        if (odd := rows[lengths[rows] != lengths[rows[0]]]).size:
            raise BadCellError(odd[0], f"it has {lengths[odd[0]]} values, and the rows before it {lengths[rows[0]]}")
        try:
            values = self.read(column.flatten()).reshape(len(rows), -1)
        except BadCellError as error:
            raise BadCellError(rows[error.row // lengths[rows[0]]], error.problem) from None
        if len(rows) == len(column):
            return values
        whole = np.full((len(column), values.shape[1]), np.nan)
        whole[rows] = values
        return whole

    def _tidied(self, column: Any) -> Any:
        import pyarrow.compute as compute

        cells = compute.replace_substring(compute.utf8_lower(compute.utf8_trim_whitespace(column)), "\u2212", "-")
        if _first(compute.match_substring_regex(cells, f"%|{_CURRENCY}")) is not None:
            cells = compute.replace_substring_regex(cells, rf"(\d)[ \x{{a0}}\x{{202f}}]?(%|{_CURRENCY})$", r"\1")
            cells = compute.replace_substring_regex(cells, rf"^([+-]?){_CURRENCY} ?([+-]?\d)", r"\1\2")
        spaced = compute.match_substring_regex(cells, "^[+-]?\\d{1,3}([ '\u00a0\u202f\u2019]\\d{3})+([.,]\\d+)?$")
        if _first(spaced) is None:
            return cells
        return compute.if_else(spaced, compute.replace_substring_regex(cells, "[ '\u00a0\u202f\u2019]", ""), cells)

    def _from_text(self, column: Any) -> Doubles:
        import pyarrow as arrow
        import pyarrow.compute as compute

        if self._mark == ".":
            with contextlib.suppress(arrow.ArrowInvalid):  # most columns hold plain numbers, and need no closer look
                return column.cast(arrow.float64()).to_numpy(zero_copy_only=False)[:, None]  # type: ignore[no-any-return]
        cells = self._tidied(column.fill_null(""))
        if (row := _first(compute.match_substring_regex(cells, r"^\([\d.,]*\d\)$"))) is not None:
            raise BadCellError(
                row, f"{column[row].as_py()!r} may be a negative number or a list. Use a minus, or square brackets"
            )
        if _first(compute.match_substring_regex(cells, r"^(array)?[\[(]")) is not None:
            parted = [
                re.findall(r"[^\s\[\](),]+", re.sub(r"array|np\.\w+|dtype=\w+", "", c)) for c in cells.to_pylist()
            ]
            return NumberReader().read(arrow.array(parted, arrow.list_(arrow.string())))
        mark = self._mark or self._usual_mark
        if not self._mark:
            doubtful = "|".join(rf"^[+-]?[1-9]\d{{0,2}}\{other}\d{{3}}$" for other in _NAMES if other != mark)
            if (row := _first(compute.match_substring_regex(cells, doubtful))) is not None:
                raise BadCellError(
                    row,
                    f"{column[row].as_py()!r} may have decimals or thousands, and no other number tells which. Save "
                    "the table without thousands' separators, and with commas between columns and decimal points",
                )
        other = "." if mark == "," else ","
        is_grouped = compute.match_substring_regex(cells, rf"^{_grouped(other)}(\{mark or '.'}\d*)?$")
        if (row := _first(compute.and_not(compute.match_substring(cells, other), is_grouped))) is not None:
            hint = f" with a decimal {_NAMES[mark]}, as the others have" if self._mark else ""
            raise BadCellError(row, f"{brief(column[row].as_py())} is not a number{hint}")
        cells = compute.replace_substring(compute.replace_substring(cells, other, ""), ",", ".")
        for word, number in (*_WORDS.items(), ("", "nan")):
            cells = compute.if_else(compute.equal(cells, word), number, cells)
        if (row := _first(compute.invert(compute.match_substring_regex(cells, _PLAIN)))) is not None:
            raise BadCellError(row, f"{brief(column[row].as_py())} is not a number")
        return (cells.cast(arrow.float64()).to_numpy() / _divisors(column))[:, None]  # type: ignore[no-any-return]
