"""How a table's columns stand for a policy's observations and actions, where its spaces were inferred from a log."""

import contextlib
import dataclasses
import functools
import json
import math
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from covey.common.arrays import Array
from covey.common.notices import notify
from covey.common.wording import brief, counted, figure, listed, suggestion
from covey.envs.observations import BadValueError
from covey.envs.spaces import FieldPath, SpaceData

Label = str | int | float | bool
SWITCH_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}


def label_key(text: str) -> str:
    """'Left', 'left.' and ' LEFT ' are one category."""
    key = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    return key.removesuffix(".") or key


def _box(size: int, low: Any = -math.inf, high: Any = math.inf) -> SpaceData:
    return {"kind": "Box", "shape": [size], "dtype": "float32", "low": low, "high": high}


def _from_text(text: str) -> Any:
    """A cell as `csv.DictReader` gives it. Text that holds no number stays as it is."""
    key = label_key(text)
    with contextlib.suppress(ValueError):
        if key in SWITCH_WORDS:
            return SWITCH_WORDS[key]
        if key.startswith("["):
            return json.loads(key)
        return float(key[:-1]) / 100 if key.endswith("%") else float(key)
    return text


@dataclass(frozen=True)
class LogColumn:
    """It holds one of its `labels` in each cell, or else as many numbers as it has `lows`."""

    heading: str
    labels: tuple[Label, ...] = ()  # all texts, or all numbers in rising order
    lows: tuple[float, ...] = ()  # the least and the greatest values in the log
    highs: tuple[float, ...] = ()
    is_whole: bool = False

    @property
    def size(self) -> int:
        return len(self.lows) or 1

    @property
    def has_texts(self) -> bool:
        return bool(self.labels) and isinstance(self.labels[0], str)

    @functools.cached_property
    def is_coded(self) -> bool:
        """Whether its space has each label's position in the label's place. Consecutive numbers stay as they are."""
        first = self.labels[0] if self.labels else None
        if type(first) is not int:
            return bool(self.labels)
        return self.labels != tuple(range(first, first + len(self.labels)))

    @property
    def start(self) -> int:
        return 0 if self.is_coded else int(self.labels[0])

    @functools.cached_property
    def codes(self) -> dict[Label, int]:
        """Each label's value in the space, by its `label_key` or its number."""
        keys = [label_key(label) if isinstance(label, str) else label for label in self.labels]
        return {key: code for code, key in enumerate(keys, self.start)}

    @property
    def discrete_space(self) -> SpaceData:
        return {"kind": "Discrete", "n": len(self.labels), "start": self.start}

    def unknown(self, value: Any) -> str:
        hint = suggestion(value, map(str, self.labels)) if self.has_texts else ""
        return f"{brief(value)} is none of the values that the policy knows: {listed(map(repr, self.labels))}.{hint}"

    def in_space(self, value: Any) -> int | Array:
        """A cell as its space has it."""
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if value is None or (isinstance(value, str) and not value.strip()):
            raise BadValueError(f"the row's {self.heading!r} is empty")
        key = value
        if self.has_texts:
            key = label_key(str(value))
        elif isinstance(value, str):
            key = _from_text(value)
        if not self.labels:
            return self._numbers(key)
        if not isinstance(key, str | int | float) or key not in self.codes:
            raise BadValueError(f"in the row's {self.heading!r}, {self.unknown(value).rstrip('.')}")
        return self.codes[key]

    def _numbers(self, value: Any) -> Array:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            numbers = np.asarray(value, np.float64).reshape(self.size)
            if np.isfinite(numbers).all():
                return numbers
        raise BadValueError(f"the row's {self.heading!r} must be {counted(self.size, 'number')}; got {brief(value)}")

    def point_out_if_far(self, numbers: Array) -> None:
        """A value in other units, such as 45 for 45%, would otherwise go unnoticed."""
        for number, low, high in zip(numbers.tolist(), self.lows, self.highs, strict=True):
            if high > low and not low - (high - low) <= number <= high + (high - low):
                notify(
                    f"The row's {self.heading!r} is {figure(number)}, but the log had only {figure(low)} to "
                    f"{figure(high)}. The policy has not learned what to do so far outside that range.",
                    topic=f"range of {self.heading}",
                )

    def in_log(self, values: Array) -> Any:
        """An action's cell, from its values in the space."""
        if self.labels:
            return self.labels[int(values[0]) - self.start]
        numbers = np.clip(values.astype(np.float64), self.lows, self.highs)
        cells = (np.rint(numbers).astype(np.int64) if self.is_whole else numbers).tolist()
        return cells if self.size > 1 else cells[0]


def _amounts_space(columns: tuple[LogColumn, ...]) -> SpaceData:
    lows, highs = ([bound for column in columns for bound in getattr(column, side)] for side in ("lows", "highs"))
    return _box(len(lows), lows, highs)


def _cell(row: Mapping[Any, Any], heading: str) -> Any:
    if heading in row:
        return row[heading]
    alike = [key for key in row if label_key(str(key)) == label_key(heading)]
    if len(alike) == 1:
        return row[alike[0]]
    outer, _, inner = heading.partition(".")  # a nested record's part is headed as in "obs.speed"
    if inner and isinstance(row.get(outer), Mapping):
        return _cell(row[outer], inner)
    raise BadValueError(f"the row has no {heading!r}")


@dataclass(frozen=True)
class LogFormat:
    """The observation is one vector if all its columns hold numbers, and else a Dict by their headings.

    Attributes:
        roles: The headings of the other columns that are read, as `input_read_schema` has them.
        has_mask: Whether a column is the action mask, which must be a field of its own.
    """

    observed: tuple[LogColumn, ...]
    acted: tuple[LogColumn, ...]
    roles: Mapping[str, str | list[str] | None] = field(default_factory=dict, compare=False)
    has_mask: bool = False

    def stored(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_stored(cls, data: Mapping[str, Any]) -> "LogFormat":
        def column(own: Mapping[str, Any]) -> LogColumn:
            labels, lows, highs = (tuple(own[name]) for name in ("labels", "lows", "highs"))
            return LogColumn(own["heading"], labels, lows, highs, own["is_whole"])

        observed, acted = tuple(map(column, data["observed"])), tuple(map(column, data["acted"]))
        return cls(observed, acted, data["roles"], data["has_mask"])

    @functools.cached_property
    def is_vector(self) -> bool:
        return not (self.has_mask or any(column.labels for column in self.observed))

    @functools.cached_property
    def observed_in_order(self) -> tuple[LogColumn, ...]:
        """As the observation's space has them."""
        return self.observed if self.is_vector else tuple(sorted(self.observed, key=lambda column: column.heading))

    @property
    def categories(self) -> dict[FieldPath, LogColumn]:
        """The observed columns that have labels, by their fields."""
        return {(own.heading,) if len(self.observed) > 1 else (): own for own in self.observed if own.labels}

    @property
    def observation_space(self) -> SpaceData:
        columns = self.observed_in_order
        if self.is_vector:
            return _box(sum(column.size for column in columns))
        parts = [column.discrete_space if column.labels else _box(column.size) for column in columns]
        if len(columns) == 1:
            return parts[0]
        return {"kind": "Dict", "keys": [column.heading for column in columns], "parts": parts}

    @functools.cached_property
    def action_space(self) -> SpaceData:
        columns = self.acted
        if not any(column.labels for column in columns):
            return _amounts_space(columns)
        if len(columns) == 1:
            return columns[0].discrete_space
        if all(column.labels for column in columns):
            sizes, starts = [len(column.labels) for column in columns], [column.start for column in columns]
            return {"kind": "MultiDiscrete", "n": sizes, "start": starts, "dtype": "int64"}
        parts = [column.discrete_space if column.labels else _amounts_space((column,)) for column in columns]
        return {"kind": "Tuple", "parts": parts}

    def observation(self, row: Any) -> Any:
        """A row as its space has it. One without categories may also be given as that vector already."""
        columns = self.observed_in_order
        if not self.is_row(row):
            if self.is_vector:
                return row
            if len(columns) == 1:
                return columns[0].in_space(row)
            raise BadValueError(f"a row is a dict of the columns {self.headings_text}; got {brief(row)}")
        row = dict(row)
        cells: list[Any] = [column.in_space(_cell(row, column.heading)) for column in columns]
        for column, cell in zip(columns, cells, strict=True):
            if not column.labels:
                column.point_out_if_far(cell)
        if self.is_vector:
            return np.concatenate(cells)
        if len(columns) == 1:
            return cells[0]
        return {column.heading: cell for column, cell in zip(columns, cells, strict=True)}

    @staticmethod
    def is_row(observation: Any) -> bool:
        """A row of a pandas table is no Mapping, but has keys too."""
        return hasattr(observation, "keys")

    @property
    def headings_text(self) -> str:
        return listed((repr(column.heading) for column in self.observed), most=20)

    def action(self, in_space: Any, is_for_row: bool) -> Any:
        """The cell of the one action column, or a dict of several by their headings.

        A vector of observations comes from an env, so its action keeps the form of the space where it can.
        """
        values = np.hstack(in_space) if isinstance(in_space, tuple) else np.ravel(in_space)
        parts = np.split(values, np.cumsum([column.size for column in self.acted])[:-1])
        cells = [column.in_log(part) for column, part in zip(self.acted, parts, strict=True)]
        if not is_for_row and isinstance(in_space, np.ndarray) and not any(own.is_coded for own in self.acted):
            return np.hstack(cells).astype(in_space.dtype)
        if len(cells) == 1:
            return cells[0]
        return {column.heading: cell for column, cell in zip(self.acted, cells, strict=True)}

    def action_in_space(self, action: Any) -> Any:
        """The reverse of `action`."""
        if isinstance(action, np.ndarray):
            return action
        by_heading = action if len(self.acted) > 1 else {self.acted[0].heading: action}
        cells = [column.in_space(by_heading[column.heading]) for column in self.acted]
        if self.action_space["kind"] == "Tuple":
            return tuple(cells)
        return cells[0] if len(cells) == 1 else np.hstack(cells)
