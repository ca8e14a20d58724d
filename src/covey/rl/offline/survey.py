"""What one column of a table holds, from a pass over all its rows. It keeps a bounded number of values."""

import collections
import difflib
import re
from typing import Any

import numpy as np

from covey.common.arrays import Doubles
from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.rl.offline.columns import needed
from covey.rl.offline.table import Rows
from covey.rl.policy.log_format import SWITCH_WORDS, Label, LogColumn, label_key

MOST_LABELS = 1000
GAP_MARKS = (-999.0, -9999.0, -99999.0, 9999.0, 99999.0, 999999.0)
RARITY = 50  # a label that is so many times rarer than one spelt almost alike seems to be a slip
_GAP_WORDS = ("n/a", "#n/a", "na", "nan", "null", "none", "-", "?", "inf", "-inf")
_NUMBER = r"^((array)?[\[(].*\d|[-+\x{2212}$€£¥ ]*[.,]?\d[\d\s.,'\x{a0}\x{202f}\x{2019}]*(e[+-]?\d+)?[ \x{a0}%$€£¥]*$)"
_WITH_UNIT = re.compile(r"[-+]?\d+[.,]?\d*\s*\D{1,6}")


class Survey:
    """Call `add` with each chunk of rows.

    Attributes:
        texts: By its `label_key`, how often each text was spelt in each way. None once there are too many.
        numbers: The distinct numbers. None once there are too many, or if a cell holds several.
    """

    def __init__(self, heading: str) -> None:
        self.heading = heading
        self.rows = self.number_cells = self.text_cells = self.switch_cells = 0
        self.texts: dict[str, collections.Counter[str]] | None = {}
        self.numbers: set[float] | None = set()
        self.lows: Doubles = np.zeros(0)
        self.highs: Doubles = np.zeros(0)
        self.is_whole = self.is_boolean = self._moves_by_one = True
        self.rises = self.falls = False  # from any row to the next
        self._last = np.nan
        self._largest = 0.0  # in size, of the numbers that are no marks of a gap
        self._first_places: dict[str, str] = {}  # of each text
        self._faults: dict[str, str] = {}  # by its kind, the message for the first

    def add(self, rows: Rows, heading: str, may_be_empty: bool = False) -> None:
        """`heading` is the column's in these rows."""
        types, kind = needed("pyarrow").types, rows.table[heading].type
        kind = kind.value_type if types.is_dictionary(kind) else kind
        self.rows += len(rows)
        self.is_boolean &= types.is_boolean(kind)
        is_text = types.is_string(kind) or types.is_large_string(kind)
        if is_text and self.holds_text:  # finding again that these are no numbers is slow
            self._add_texts(rows, heading, may_be_empty)
            return
        try:
            values = rows.numbers(heading)
        except ConfigError as error:
            self._faults.setdefault("number", str(error))
            if is_text:
                self._add_texts(rows, heading, may_be_empty)
            else:
                self.number_cells += len(rows)
            return
        self._add_numbers(rows, heading, values, may_be_empty)
        if is_text and self.texts is not None:
            self._add_texts(rows, heading, may_be_empty)
        else:
            self.number_cells += int(np.isfinite(values[:, 0]).sum())

    def _note(self, kind: str, rows: Rows, heading: str, row: int, problem: str) -> None:
        self._faults.setdefault(kind, str(rows.error(row, heading, problem)))

    def _add_numbers(self, rows: Rows, heading: str, values: Doubles, may_be_empty: bool) -> None:
        is_filled = np.isfinite(values).all(axis=1)
        for row in np.flatnonzero(~is_filled & (not may_be_empty))[:1]:
            self._note("number", rows, heading, row, rows.not_finite(row, heading))
        if not is_filled.any():
            return
        if len(self.lows) not in (0, values.shape[1]):
            problem = f"it has {values.shape[1]} values, and the rows before it {len(self.lows)}"
            self._note("number", rows, heading, int(is_filled.argmax()), problem)
            return
        is_mark = np.isin(values, GAP_MARKS)
        for row, at in np.argwhere(is_mark)[:1]:
            self._note("mark", rows, heading, row, f"{values[row, at]:.0f} seems to mark a missing value")
        values, is_mark = values[is_filled], is_mark[is_filled]
        self._largest = max(self._largest, np.abs(values[~is_mark]).max(initial=0))
        extremes = np.vstack([values, self.lows, self.highs]) if len(self.lows) else values
        self.lows, self.highs = extremes.min(axis=0), extremes.max(axis=0)
        self.is_whole &= bool((values == np.floor(values)).all())
        changes = np.diff(values[:, 0], prepend=self._last)
        self.rises, self.falls = self.rises or bool((changes > 0).any()), self.falls or bool((changes < 0).any())
        self._moves_by_one &= bool((np.abs(changes[~np.isnan(changes)]) == 1).all())
        self._last = values[-1, 0]
        if self.numbers is not None:
            self.numbers.update(np.unique(values)[: MOST_LABELS + 1].tolist())
            if len(self.numbers) > MOST_LABELS or values.shape[1] > 1:
                self.numbers = None

    def _add_texts(self, rows: Rows, heading: str, may_be_empty: bool) -> None:
        compute = needed("pyarrow.compute")
        encoded = compute.dictionary_encode(rows.texts(heading))
        _, first_rows, counts = np.unique(encoded.indices.to_numpy(), return_index=True, return_counts=True)
        lower = compute.utf8_lower(encoded.dictionary)

        def among(*words: str) -> Any:
            return compute.is_in(lower, needed("pyarrow").array(words)).to_numpy(False)

        is_number, is_empty = compute.match_substring_regex(lower, _NUMBER).to_numpy(False), among("")
        is_switch = among(*SWITCH_WORDS)
        self.number_cells += int(counts[is_number].sum())
        self.switch_cells += int(counts[is_switch].sum())
        self.text_cells += int(counts[~(is_number | is_switch | is_empty | among(*_GAP_WORDS))].sum())
        for row in first_rows[is_empty & (not may_be_empty)]:
            self._note("empty", rows, heading, row, rows.not_finite(row, heading))
        if self.texts is None or len(counts) > 4 * MOST_LABELS:
            self.texts = None
            return
        for text, row, count in zip(encoded.dictionary.to_pylist(), first_rows, counts.tolist(), strict=True):
            key = label_key(text)
            if key and key not in self.texts:
                self.texts[key], self._first_places[key] = collections.Counter(), rows.place(row, heading)
            if key:
                self.texts[key][text] += count
        if len(self.texts) > MOST_LABELS:
            self.texts, self._first_places = None, {}

    @property
    def filled_cells(self) -> int:
        return self.number_cells + self.text_cells + self.switch_cells

    @property
    def holds_text(self) -> bool:
        """A few words among numbers are faults, and no categories."""
        return self.text_cells > self.number_cells

    @property
    def holds_switches(self) -> bool:
        """Whether its cells are words such as yes and no."""
        return self.switch_cells > 0 and not self.number_cells and not self.text_cells

    @property
    def distinct(self) -> int:
        """How many values it has, or one more than the most that are kept."""
        found = self.texts if self.holds_text else self.numbers
        return MOST_LABELS + 1 if found is None else len(found)

    @property
    def is_constant(self) -> bool:
        if self.holds_text:
            return self.distinct == 1 and "empty" not in self._faults
        return "number" not in self._faults and bool((self.lows == self.highs).all())

    @property
    def counts_rows(self) -> bool:
        return self._moves_by_one and self.rises != self.falls

    @property
    def has_units(self) -> bool:
        """Whether its texts are like '12 kg'."""
        return bool(self.texts) and all(map(_WITH_UNIT.fullmatch, self.texts or ()))

    @property
    def has_odd_numbers(self) -> bool:
        return "number" in self._faults

    def first_place(self) -> str:
        return next(iter(self._first_places.values()))

    def require_numbers(self) -> None:
        if "number" in self._faults:
            raise ConfigError(self._faults["number"])

    def require_usable(self, advice: str) -> None:
        """As what most of its cells are: categories or numbers."""
        fault = self._faults.get("empty" if self.holds_text else "number")
        if fault:
            raise ConfigError(f"{fault} {advice}")

    def require_no_gap_marks(self, advice: str) -> None:
        if "mark" in self._faults and self.distinct > 3 and 10 * self._largest < max(*-self.lows, *self.highs):
            raise ConfigError(f"{self._faults['mark']} {advice}")

    def require_no_slips(self, advice: str) -> None:
        """Labels that differ in their digits, such as 'store 11' and 'store 12', are no slips for each other."""
        counts = {key: spellings.total() for key, spellings in (self.texts or {}).items()}
        for key, count in counts.items():
            digits = re.findall(r"\d", key)
            usual = [
                other for other in counts if counts[other] >= RARITY * count and re.findall(r"\d", other) == digits
            ]
            for meant in difflib.get_close_matches(key, usual, 1, 0.75) if count <= 3 else ():
                raise ConfigError(f"{self._first_places[key]}: {brief(key)} seems to be a slip for {meant!r}. {advice}")

    def as_numbers(self) -> LogColumn:
        self.require_numbers()
        return LogColumn(self.heading, (), tuple(self.lows.tolist()), tuple(self.highs.tolist()), self.is_whole)

    def as_labels(self) -> LogColumn:
        """It must have at most `MOST_LABELS` distinct values."""
        if "empty" in self._faults:
            raise ConfigError(self._faults["empty"])
        labels: list[Label]
        if self.is_boolean or (self.holds_switches and (self.texts or {}).keys() <= {"true", "false"}):
            self.require_numbers()
            labels = [bool(number) for number in sorted(self.numbers or ())]
        elif self.texts and (self.text_cells or self.holds_switches):
            labels = [_usual_spelling(self.texts[key]) for key in sorted(self.texts)]
        else:
            self.require_numbers()
            labels = [int(number) if self.is_whole else number for number in sorted(self.numbers or ())]
        return LogColumn(self.heading, tuple(labels))


def _usual_spelling(counts: collections.Counter[str]) -> str:
    return max(sorted(counts), key=counts.__getitem__)
