"""Some rows of a data set, whatever file they are from, and where their values are."""

import base64
import functools
import importlib
import math
import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covey.common.arrays import Array, Doubles, Ints
from covey.common.errors import ConfigError
from covey.common.wording import brief, listed, suggestion
from covey.envs.spaces import SpaceData, leaf_shape, leaves
from covey.rl.offline.numbers import BadCellError, NumberReader

# By RLlib's name for a role: the headings that stand for it.
ROLES = {
    "obs": ("obs", "observation", "observations", "state", "states"),
    "new_obs": ("new_obs", "next_obs", "next_observation", "next_observations", "next_state"),
    "actions": ("action", "actions"),
    "rewards": ("reward", "rewards"),
    "terminateds": ("terminated", "terminateds", "termination", "terminations", "terminal", "terminals"),
    "truncateds": ("truncated", "truncateds", "truncation", "truncations", "timeout", "timeouts"),
    "dones": ("done", "dones"),
    "eps_id": ("episode", "episode_id", "eps_id"),
    "t": ("t", "step", "timestep"),
    "agent_id": ("agent", "agent_id"),
    "module_id": ("policy_id", "module_id"),
}
PACKED = "BCJNG"  # how LZ4's header begins in base64
Schema = Mapping[str, str | Sequence[str]]


def needed(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ConfigError(f"This data set needs {module.split('.')[0]}. Run: pip install 'covey[offline]'") from None


@functools.lru_cache(2**16)
def plain_name(heading: object) -> str:
    """'Obs[0]', 'obs.0' and 'OBS 0' are one name."""
    return "_".join(re.findall(r"[^\W\d_]+|\d+", str(heading).lower()))


def unpacked(text: str | bytes, what: str, is_allowed: bool) -> Any:
    if not is_allowed:
        raise ConfigError(
            f"{what} is one of RLlib's packed columns. Those are pickles, and loading one runs any code in it. If you "
            "trust the files, set offline_data(input_allow_pickle=True). Or write them with output_compress_columns=[]."
        )
    return pickle.loads(needed("lz4.frame").decompress(base64.b64decode(text)))


def as_column(values: Any) -> Any:
    """A list of numbers for each row."""
    arrow, flat = needed("pyarrow"), np.asarray(values).reshape(len(values), -1)
    return arrow.FixedSizeListArray.from_arrays(arrow.array(flat.ravel()), flat.shape[1])


@dataclass(frozen=True)
class Rows:
    table: Any  # Arrow's
    file: str
    places: Ints  # each row's number in the file
    reader: NumberReader
    schema: Schema
    allows_pickle: bool = False
    place_name: Callable[[int], str] = "row {:,}".format
    episodes_span_files: bool = False

    def __len__(self) -> int:
        return len(self.places)

    def taken(self, rows: Ints) -> "Rows":
        return replace(self, table=self.table.take(rows), places=self.places[rows])

    def error(self, row: int, column: str, problem: str) -> ConfigError:
        return ConfigError(f"{self.file}, {self.place_name(int(self.places[row]))}, column {column!r}: {problem}.")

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

    def _named(self, role: str, name: str) -> str:
        if found := name if self.table.column_names.count(name) == 1 else self._find(plain_name(name)):
            return found
        raise ConfigError(
            f"input_read_schema names {name!r} for {role}, but {self.file} has no such column."
            f"{suggestion(name, self.table.column_names)} It has {listed(map(repr, self.table.column_names))}."
        )

    def heading(self, role: str) -> str | None:
        return self._named(role, str(self.schema[role])) if role in self.schema else self._find(*ROLES[role])

    def _of_prefix(self, prefixes: Sequence[str]) -> list[str]:
        """One column, or several that are numbered."""
        if one := self._find(*prefixes):
            return [one]
        pattern = re.compile(f"(?:{'|'.join(prefixes)})_([0-9_]+)")
        matches = filter(None, map(pattern.fullmatch, self._headings))
        numbered = sorted((tuple(map(int, match[1].split("_"))), self._find(match[0]) or "") for match in matches)
        return [heading for _, heading in numbered]

    def headings(self, role: str, space: SpaceData) -> list[str]:
        """In the order of the space's values. Empty if any is lacking."""
        if not isinstance(given := self.schema.get(role, ""), str):
            return [self._named(role, name) for name in given]
        prefixes = [plain_name(given)] if given else ROLES[role]
        if whole := self._of_prefix(prefixes) if "parts" not in space else list(filter(None, [self._find(*prefixes)])):
            return whole
        parts = []
        for key in (plain_name("_".join(map(str, path))) for path, _ in leaves(space) if path):
            own = self._of_prefix([f"{prefix}_{key}" for prefix in prefixes])
            parts.append(own or (self._of_prefix([key]) if role == "obs" else []))
        if parts and all(parts):
            return [heading for own in parts for heading in own]
        return self._of_prefix(prefixes) or ([self._named(role, given)] if given else [])

    def lacks(self, role: str, space: SpaceData) -> ConfigError:
        name, keys = ROLES[role][0], ["_".join(map(str, path)) for path, _ in leaves(space) if path]
        size = sum(math.prod(leaf_shape(leaf)) for _, leaf in leaves(space))
        usual = listed((f"{name}_{key}" for key in keys or range(size)), most=3) if size > 1 else name
        return ConfigError(
            f"{self.file} needs the columns {usual}, and has {listed(map(repr, self.table.column_names))}. Rename "
            f"them, or list them in order, as in offline_data(input_read_schema={{{role!r}: ['speed', 'angle']}})."
        )

    def numbers(self, heading: str) -> Doubles:
        """A row for each row, with NaN where a cell is empty."""
        column = self.table[heading].combine_chunks()
        first = next((cell.as_py() for cell in column[:1000] if cell.is_valid), None)
        if isinstance(first, str | bytes) and first[:5] in (PACKED, PACKED.encode()):
            what = f"{self.file}'s {heading!r}"
            column = as_column([unpacked(text, what, self.allows_pickle) for text in column.to_pylist()])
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
        return "it is empty" if cell is None or not str(cell).strip() else f"{brief(cell)} is not a finite number"

    def flags(self, role: str) -> Array | None:
        """An empty cell is false."""
        if not (heading := self.heading(role)):
            return None
        values = np.nan_to_num(self.numbers(heading)[:, 0])
        for row in np.flatnonzero((values != 0) & (values != 1))[:1]:
            raise self.error(row, heading, f"it must be true or false, and is {values[row]:g}")
        return np.equal(values, 1)

    def labels(self, role: str) -> Array | None:
        if not (heading := self.heading(role)):
            return None
        compute = needed("pyarrow.compute")
        labels = compute.utf8_trim_whitespace(self.table[heading].cast("string").fill_null("")).to_numpy()
        for row in np.flatnonzero(labels == "")[:1]:
            raise self.error(row, heading, "it is empty")
        return labels  # type: ignore[no-any-return]
