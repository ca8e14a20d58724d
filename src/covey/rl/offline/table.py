"""Some rows of a data set, whatever file they are from, and where their values are."""

import enum
import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from covey.common.arrays import Array, Doubles, Ints
from covey.common.errors import ConfigError
from covey.common.wording import brief, listed, suggestion
from covey.envs.spaces import FieldPath, SpaceData, leaf_shape, leaves
from covey.rl.offline.columns import Column, as_column, is_packed, needed, unpacked
from covey.rl.offline.numbers import BadCellError, NumberReader
from covey.rl.offline.roles import ROLES, STATEMENTS, Schema, named, plain_name, plain_role, setting

_LABELS = "eps_id", "t", "agent_id", "module_id"


class Writer(enum.Enum):
    """Who wrote a file, as far as it shows. That says what its columns can be trusted to mean."""

    UNKNOWN = enum.auto()
    RECORDER = enum.auto()  # covey record, or Minari
    RLLIB = enum.auto()  # or a script that keeps to RLlib's layout
    RLLIB_SAMPLER = enum.auto()

    @property
    def has_unique_episode_ids(self) -> bool:
        return self in (Writer.RLLIB, Writer.RLLIB_SAMPLER)

    @property
    def copies_env(self) -> bool:
        """Whether observations are exactly what an env returned, even outside its declared bounds."""
        return self in (Writer.RECORDER, Writer.RLLIB_SAMPLER)


@dataclass(frozen=True)
class Reading:
    """One file of a data set, and how to read it."""

    path: Path
    schema: Schema
    allows_pickle: bool
    chunk_bytes: int
    reader: "Callable[[Reading], Iterator[Rows]] | None" = None  # for another pass over the file
    has_day_first: dict[str, bool] = field(default_factory=dict)  # by heading, once a column of dates has shown it

    @functools.cached_property
    def named_columns(self) -> frozenset[str]:
        """The plain names of the columns that the schema gives a role."""
        roles = self.schema.keys() - STATEMENTS
        return frozenset(plain_name(heading) for role in roles for heading in named(self.schema, role))


@dataclass(frozen=True)
class Rows:
    table: Any  # Arrow's
    reading: Reading
    places: Ints  # each row's number in the file, or in its part of the file
    writer: Writer = Writer.UNKNOWN
    part: str = ""  # of the file, as in "line 3". The places are then steps
    reader: NumberReader = field(default_factory=NumberReader)
    square_columns: frozenset[str] = frozenset()  # those that may hold a list for each part, and not for each step
    observed_columns: frozenset[str] = frozenset()  # those that are parts of the observation, whatever their headings
    is_learned_from: bool = False  # by the checkpoint that training goes on from
    nulls_are_left_off: bool = False  # from the end of a line of text

    def __len__(self) -> int:
        return len(self.places)

    @property
    def file(self) -> str:
        if self.part:
            return f"{self.reading.path}, {self.part}"
        return str(self.reading.path)

    @property
    def place_word(self) -> str:
        return "step" if self.part else "row"

    def taken(self, rows: Ints) -> "Rows":
        if len(rows) == len(self) and (np.diff(rows) == 1).all():
            return self
        return replace(self, table=self.table.take(rows), places=self.places[rows])

    def with_schema(self, schema: Schema) -> "Rows":
        return replace(self, reading=replace(self.reading, schema=schema))

    def with_column(self, heading: str, column: Column) -> "Rows":
        """With other values under one of its headings."""
        return replace(self, table=self.table.set_column(self.table.column_names.index(heading), heading, column))

    def observing(self, space: SpaceData) -> "Rows":
        """The same rows, where a part of the observation that is headed `t` or `agent` has no other role."""
        if "keys" not in space:
            return self
        return replace(self, observed_columns=frozenset(self.headings("obs", space)))

    def place(self, row: int, column: str) -> str:
        return f"{self.file}, {self.place_word} {self.places[row]:,}, column {column!r}"

    def error(self, row: int, column: str, problem: str) -> ConfigError:
        message = f"{self.place(row, column)}: {problem}."
        if self.writer.has_unique_episode_ids and "eps_id" in self.table.column_names:
            message += f" That is in episode {brief(self.table['eps_id'][int(row)].as_py())}."
        return ConfigError(message)

    @functools.cached_property
    def _headings(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for heading in self.table.column_names:
            found.setdefault(plain_name(heading), []).append(heading)
        return found

    def _find(self, *names: str) -> str | None:
        found = [heading for name in names for heading in self._headings.get(name, ())]
        if len(found) > 1:
            raise ConfigError(
                f"{self.file} has the columns {listed(map(repr, found))}, which mean the same. Keep one, or name it "
                "in input_read_schema."
            )
        return found[0] if found else None

    def named_heading(self, role: str, name: str) -> str:
        """The table's own spelling of a heading that must be there."""
        if self.table.column_names.count(name) == 1:
            return name
        found = self._find(plain_name(name))
        if found:
            return found
        raise ConfigError(
            f"{self.file} has no column {name!r} for the role {plain_role(role)}."
            f"{suggestion(name, self.table.column_names)} It has {listed(map(repr, self.table.column_names))}."
        )

    def _usual_names(self, role: str) -> list[str]:
        """A column that the schema gives one role does not take another by its heading."""
        return [name for name in ROLES[role] if name not in self.reading.named_columns]

    def is_named(self, role: str) -> bool:
        return role in self.reading.schema

    def heading(self, role: str) -> str | None:
        """Of the one column that has this role, if any has."""
        if not self.is_named(role):
            found = self._find(*self._usual_names(role))
            if role in _LABELS and found in self.observed_columns:
                return None
            return found
        given = self.reading.schema[role]
        if not given:
            return None
        return self.named_heading(role, given if isinstance(given, str) else given[0])

    def _numbered(self, prefixes: Sequence[str]) -> list[str]:
        pattern = re.compile(f"(?:{'|'.join(prefixes)})_([0-9_]+)")
        matches = filter(None, map(pattern.fullmatch, self._headings))
        numbered = sorted((tuple(map(int, match[1].split("_"))), self._find(match[0]) or "") for match in matches)
        return [heading for _, heading in numbered]

    def _of_space(self, prefixes: Sequence[str], space: SpaceData, path: FieldPath, takes_bare_keys: bool) -> list[str]:
        """One column for the whole of a space, or the columns of each of its parts, or numbered columns."""
        choices = [list(prefixes)]
        if path:
            key = plain_name("_".join(map(str, path)))
            choices = [[f"{prefix}_{key}" for prefix in prefixes]]
            if takes_bare_keys:
                choices.append([key])
        if "parts" not in space:
            for names in choices:
                whole = self._find(*names)
                found = [whole] if whole else self._numbered(names)
                if found:
                    return found
            return []
        whole = self._find(*choices[0])
        if whole:
            return [whole]
        keys = space.get("keys", range(len(space["parts"])))
        parts = [
            self._of_space(prefixes, part, (*path, key), takes_bare_keys)
            for key, part in zip(keys, space["parts"], strict=True)
        ]
        if all(parts):
            return [heading for part in parts for heading in part]
        return self._numbered(choices[0])

    def headings(self, role: str, space: SpaceData) -> list[str]:
        """In the order of the space's values. Empty if any is lacking."""
        if not self.is_named(role):
            return self._of_space(self._usual_names(role) or [role], space, (), role == "obs")
        given = self.reading.schema[role]
        if not given:
            return []
        if not isinstance(given, str):
            return [self.named_heading(role, name) for name in given]
        if self.table.column_names.count(given) == 1:
            return [given]
        return self._of_space([plain_name(given)], space, (), role == "obs") or [self.named_heading(role, given)]

    def lacks(self, role: str, space: SpaceData) -> ConfigError:
        name, keys = ROLES[role][0], ["_".join(map(str, path)) for path, _ in leaves(space) if path]
        size = sum(math.prod(leaf_shape(leaf)) for _, leaf in leaves(space))
        usual = listed((f"{name}_{key}" for key in keys or range(size)), most=3) if size > 1 else name
        return ConfigError(
            f"{self.file} needs the columns {usual}, and has {listed(map(repr, self.table.column_names))}. Rename "
            f"them, or list them in order, as in {setting(**{plain_role(role): ['speed', 'angle']})}."
        )

    def column(self, heading: str) -> Column:
        return self.table[heading].combine_chunks()

    def numbers(self, heading: str) -> Doubles:
        """A row for each row, with NaN where a cell is empty."""
        column = self.column(heading)
        if len(column) and is_packed(column[0].as_py()):
            what = f"{self.file}'s {heading!r}"
            column = as_column([unpacked(text, what, self.reading.allows_pickle) for text in column.to_pylist()])
        try:
            return self.reader.read(column)
        except BadCellError as error:
            raise self.error(error.row, heading, error.problem) from None

    def filled(self, heading: str) -> Doubles:
        """One finite number for each row."""
        values = self.numbers(heading)
        if values.shape[1] != 1:
            raise self.error(0, heading, f"it must hold one number, and has {values.shape[1]}")
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            raise self.error(row, heading, self.not_finite(row, heading))
        return values[:, 0]

    def not_finite(self, row: int, heading: str) -> str:
        cell = self.table[heading][int(row)].as_py()
        if cell is None and self.nulls_are_left_off:
            return "the row ends before it, so a cell is missing here or further left"
        if cell is None or not str(cell).strip():
            return "it is empty"
        return f"{brief(cell)} is not a finite number"

    def flags(self, role: str) -> Array | None:
        """An empty cell is false."""
        heading = self.heading(role)
        if not heading:
            return None
        if self.nulls_are_left_off:
            for row in np.flatnonzero(self.column(heading).is_null().to_numpy(False))[:1]:
                raise self.error(row, heading, self.not_finite(row, heading))
        values = np.nan_to_num(self.numbers(heading)[:, 0])
        for row in np.flatnonzero((values != 0) & (values != 1))[:1]:
            raise self.error(row, heading, f"it must be true or false, and is {values[row]:g}")
        return np.equal(values, 1)

    def texts(self, heading: str) -> Column:
        """Without spaces around them. An empty cell is an empty text."""
        try:
            texts = self.column(heading).cast("string").fill_null("")
        except needed("pyarrow").ArrowException:
            raise self.error(0, heading, "it must hold one name or number") from None
        return needed("pyarrow.compute").utf8_trim_whitespace(texts)

    def labels(self, role: str) -> Array | None:
        """As text. RLlib leaves the columns of the agent and the policy empty where there is only one."""
        heading = self.heading(role)
        if not heading:
            return None
        labels: Array = self.texts(heading).to_numpy(False)
        is_empty = labels == ""
        if role != "eps_id" and is_empty.all():
            return None
        for row in np.flatnonzero(is_empty)[:1]:
            raise self.error(row, heading, "it is empty")
        return labels
