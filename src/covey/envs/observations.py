"""Observations as flat float32 rows: Boxes as they are, discrete values one-hot, Dict keys in sorted order.

Images that are to be convolved come after the rest, and bytes stay bytes. Text has no columns.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from covey.common.arrays import Array, Floats
from covey.common.errors import EnvError
from covey.common.notices import notify
from covey.common.wording import brief
from covey.envs.fields import field_name, field_text
from covey.envs.images import Image
from covey.envs.spaces import SEQUENCE, FieldPath, SpaceData, box_bounds, is_numeric, leaves

LARGEST = float(np.finfo(np.float32).max)


class BadValueError(EnvError):
    """An env returned something that cannot be learned from. Whoever stepped it adds where that happened."""


class Table(NamedTuple):
    """Where a list lies in a row: `rows` items of `width` columns each, and a column for whether each is there."""

    start: int
    rows: int
    width: int
    first_presence: int

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.rows * self.width)

    @property
    def presence(self) -> slice:
        return slice(self.first_presence, self.first_presence + self.rows)

    def of(self, rows: Any) -> Any:
        """A view of it in one row, or in each of many, with an axis for the items."""
        return rows[..., self.columns].reshape(*rows.shape[:-1], self.rows, self.width)


def value_at(observation: Any, path: FieldPath, root: str = "observation") -> Any:
    try:
        for key in path:
            observation = observation[key]
    except (KeyError, IndexError, TypeError):
        found = brief(observation)
        raise BadValueError(f"{field_text(path, root)} is missing: found {found} in its parent's place") from None
    return observation


class ConstantTexts:
    """Text is left out only as long as it says nothing new. `first` has the value that each field began with."""

    def __init__(self, paths: Sequence[FieldPath] = ()) -> None:
        self.paths = paths
        self.first: dict[FieldPath, Any] = {}

    def note(self, path: FieldPath, text: Any) -> None:
        if self.first.setdefault(path, text) != text:
            self.on_change(path, text)

    def on_change(self, path: FieldPath, text: Any) -> None:
        raise BadValueError(self.describe_change(path, text))

    def describe_change(self, path: FieldPath, text: Any) -> str:
        return (
            f"{field_text(path)} is a text that changes, from {brief(self.first[path])} to {brief(text)}, and a "
            f"network cannot read text. To train without it, set drop_fields=[{field_name(path)!r}]. If the agent "
            "needs it, have the env give it as a Discrete"
        )


@dataclass(frozen=True)
class _Field:
    path: FieldPath
    shape: tuple[int, ...]
    columns: slice
    sizes: Array | None = None  # for discrete values: the number of options of each ...
    starts: Array | None = None  # ... its lowest value ...
    offsets: Array | None = None  # ... and its first column
    is_bytes: bool = False
    root: str = "observation"  # what its path starts from, in messages

    @property
    def name(self) -> str:
        return field_text(self.path, self.root)

    def element(self, index: int) -> str:
        return self.name + (str([int(i) for i in np.unravel_index(index, self.shape)]) if self.shape else "")

    @functools.cached_property
    def elements(self) -> list[str]:
        return list(map(self.element, range(math.prod(self.shape))))

    def write(self, observation: Any, row: Floats) -> None:
        if self.path:
            observation = value_at(observation, self.path, self.root)
        dtype: Any = np.float32 if self.sizes is None else np.float64
        try:
            is_ready = self.is_bytes and getattr(observation, "dtype", None) == np.uint8
            values = np.asarray(observation, None if is_ready else dtype)
        except (TypeError, ValueError):
            raise BadValueError(f"{self.name} is not an array of numbers: {brief(observation)}") from None
        if values.shape != self.shape:
            raise BadValueError(f"{self.name} has shape {values.shape}, but observation_space declares {self.shape}")
        if self.is_bytes:
            self._write_bytes(values.ravel(), row[self.columns].view(np.uint8))
            return
        if self.sizes is None or self.starts is None:
            row[self.columns] = values.ravel()
            return
        picks = values.ravel() - self.starts
        is_valid = (picks >= 0) & (picks < self.sizes) & (picks == np.floor(picks))
        if not is_valid.all():
            at = int(is_valid.argmin())
            raise BadValueError(
                f"{self.element(at)} is {values.flat[at]:g}, but observation_space declares a whole number "
                f"from {self.starts[at]} to {self.starts[at] + self.sizes[at] - 1}"
            )
        row[self.columns] = 0
        row[self.offsets + picks.astype(np.int64)] = 1

    def write_rows(self, observations: Any, rows: Floats) -> bool:
        """Those of a vector env, unless anything is unusual. Then `write` must look at each."""
        try:
            values = np.asarray(functools.reduce(operator.getitem, self.path, observations))
        except (LookupError, TypeError, ValueError):
            return False
        if values.shape != (len(rows), *self.shape) or values.dtype.kind not in "biuf":
            return False
        values = values.reshape(len(rows), -1)
        if self.is_bytes:
            rows.view(np.uint8)[:, 4 * self.columns.start :][:, : values.shape[1]] = values
            return bool(values.dtype == np.uint8)
        if self.sizes is None:
            rows[:, self.columns] = values
            return True
        picks = values - self.starts
        if not ((picks >= 0) & (picks < self.sizes) & (picks == np.floor(picks))).all():
            return False
        rows[:, self.columns] = 0
        rows[np.arange(len(rows))[:, None], self.offsets + picks.astype(np.int64)] = 1
        return True

    def require_finite(self, row: Floats) -> None:
        if not (is_finite := np.isfinite(values := row[self.columns])).all():
            at = int(is_finite.argmin())
            raise BadValueError(f"{self.element(at)} is {values[at]}, not a finite float32")

    def _write_bytes(self, values: Array, room: Array) -> None:
        if values.dtype != np.uint8 and (is_odd := values != np.rint(values).clip(0, 255)).any():
            at = int(is_odd.argmax())
            raise BadValueError(f"{self.element(at)} is {values[at]:g}, but observation_space declares uint8")
        room[: len(values)] = values


def _odd_cells(grid: Image, rows: Floats) -> Array:
    """Which values of a grid of categories are none of them. `rows` holds only its columns."""
    cells = rows.view(np.uint8)[..., : math.prod(grid.shape)] if grid.is_bytes else rows
    is_odd: Array = (cells < grid.lowest) | (cells > grid.highest)
    return is_odd if grid.is_bytes else is_odd | (cells != np.floor(cells))


class ObservationEncoder:
    """`write(observation, row)` fills a row of `width` floats, of which the first `size` are not images.

    `bounds` holds the low and the high of each of those. It leaves out the fields that are no numbers.
    """

    tables: tuple[Table, ...] = ()  # of its lists

    def __init__(
        self,
        space: SpaceData,
        mask_key: str | None = None,
        choices: tuple[int, ...] = (),
        images: Sequence[Image] = (),
        texts: ConstantTexts | None = None,
        root: str = "observation",
    ) -> None:
        self._fields: list[_Field] = []
        self._root, self.texts = root, texts or ConstantTexts()
        self.size, image_paths = 0, [image.path for image in images]
        bounds = self._lay_out({path: leaf for path, leaf in leaves(space) if path not in image_paths})
        self._images: list[_Field] = []
        self.width = self.size
        for image in images:
            columns, self.width = slice(self.width, self.width + image.words), self.width + image.words
            self._images.append(_Field(image.path, image.shape, columns, is_bytes=image.is_bytes))
        # Any byte is one of 256 categories.
        self._grids = [grid for grid in images if grid.categories and not (grid.is_bytes and grid.categories == 256)]
        if not self.width:
            raise EnvError("The env's observation_space holds no numbers. Give the agent at least one to see.")
        self.columns = {field.path: field.columns for field in self._fields + self._images}
        self.bounds = np.concatenate([np.zeros((2, 0)), *bounds], axis=1).clip(-LARGEST, LARGEST).astype(np.float32)
        self._choices = choices
        self.mask = self._find_mask(mask_key)
        self.is_vector = space["kind"] == "Box" and len(space["shape"]) == 1
        self.write: Callable[[Any, Floats], None] = self._fast_writer(space)

    def _lay_out(self, by_path: dict[FieldPath, SpaceData]) -> list[Array]:
        """Give the fields their columns, and return the bounds of those."""
        for path, leaf in by_path.items():
            if leaf["kind"] == SEQUENCE:
                raise EnvError(f"{field_text(path)} is a Sequence, which has no fixed number of values to go here.")
        return [self._add_field(path, leaf) for path, leaf in by_path.items() if is_numeric(leaf)]

    def _add_field(self, path: FieldPath, leaf: SpaceData) -> Array:
        if "n" in leaf:
            sizes = np.ravel(leaf["n"])
            columns = slice(self.size, self.size + int(sizes.sum()))
            offsets = self.size + np.cumsum(sizes) - sizes
            starts = np.ravel(leaf["start"])
            self._fields.append(_Field(path, np.shape(leaf["n"]), columns, sizes, starts, offsets, root=self._root))
        else:
            columns = slice(self.size, self.size + math.prod(leaf["shape"]))
            self._fields.append(_Field(path, tuple(leaf["shape"]), columns, root=self._root))
        width, self.size = columns.stop - columns.start, columns.stop
        return np.array(box_bounds(leaf) if leaf["kind"] == "Box" else (np.zeros(width), np.ones(width)))

    def _find_mask(self, key: str | None) -> slice:
        fields = [field for field in self._fields if field.path[:1] == (key,)]
        if not fields:
            return slice(0, 0)
        mask = slice(fields[0].columns.start, fields[-1].columns.stop)
        if mask.stop - mask.start != sum(self._choices) or any(field.sizes is not None for field in fields):
            raise EnvError(
                f"observation[{key!r}] must be a Box or MultiBinary with one entry for each of the "
                f"{sum(self._choices)} discrete options of the action space; it has {mask.stop - mask.start}. "
                "If it is no action mask, set environment(action_mask_key=None)."
            )
        return mask

    @property
    def reads_mask(self) -> bool:
        """Whether the observation holds an action mask."""
        return bool(self.mask.stop)

    def _write_fields(self, observation: Any, row: Floats) -> None:
        for field in self._fields:
            field.write(observation, row)
        for field in self._images:
            field.write(observation, row)
            if not field.is_bytes:
                field.require_finite(row)
        for grid in self._grids:
            self._require_categories(grid, observation, row)
        for path in self.texts.paths:
            self.texts.note(path, value_at(observation, path))

    def _require_categories(self, grid: Image, observation: Any, row: Floats) -> None:
        if (is_odd := _odd_cells(grid, row[self.columns[grid.path]])).any():
            at = [int(index) for index in np.unravel_index(is_odd.argmax(), grid.shape)]
            value = np.asarray(value_at(observation, grid.path))[tuple(at)]
            raise BadValueError(
                f"{field_text(grid.path)}{at} is {value:g}, but observation_space declares whole numbers from "
                f"{grid.lowest:g} to {grid.highest:g}, which are taken for categories (widen it, or set "
                "embed_grids=False)"
            )

    def write_rows(self, observations: Any, rows: Floats) -> bool:
        for field in self._fields + self._images:
            if not field.write_rows(observations, rows):
                return False
        if any(_odd_cells(grid, rows[:, self.columns[grid.path]]).any() for grid in self._grids):
            return False
        for path in self.texts.paths:
            if any(text != self.texts.first.get(path) for text in value_at(observations, path)):
                return False
        return all(field.is_bytes or np.isfinite(rows[:, field.columns]).all() for field in self._images)

    def _fast_writer(self, space: SpaceData) -> Callable[[Any, Floats], None]:
        """The commonest spaces skip the general path unless something is off."""
        general, shape, size, ndarray = self._write_fields, (self.size,), self.size, np.ndarray

        def write_vector(observation: Any, row: Floats) -> None:
            if type(observation) is ndarray and observation.shape == shape and observation.dtype.num < 13:
                row[...] = observation  # type numbers below 13 are booleans, integers, float32 and float64
            else:
                general(observation, row)

        def write_index(observation: Any, row: Floats) -> None:
            if isinstance(observation, int | np.integer) and 0 <= observation < size:
                row.fill(0)
                row[int(observation)] = 1
            else:
                general(observation, row)

        if self.is_vector:
            return write_vector
        return write_index if space["kind"] == "Discrete" and space["start"] == 0 else general

    def encode(self, observation: Any) -> Floats:
        row = np.zeros(self.width, np.float32)
        self.write(observation, row)
        return row

    def require_finite(self, row: Floats) -> None:
        if not np.isfinite(row[: self.size]).all():
            for field in self._fields:
                field.require_finite(row)

    def by_name(self, row: Floats) -> dict[str, float]:
        """The values that a row without images was made from."""
        named: dict[str, float] = {}
        for field in self._fields:
            values = row[field.columns]
            if field.sizes is not None:
                values = np.flatnonzero(row[field.columns]) + field.columns.start - field.offsets + field.starts
            named |= dict(zip(field.elements, values.tolist(), strict=True))
        return named

    def require_usable(self, row: Floats) -> None:
        self.require_finite(row)
        mask = row[self.mask]
        if len(mask) and not all(part.any() for part in np.split(mask, np.cumsum(self._choices)[:-1])):
            raise BadValueError(
                "the action mask allows no action (end the episode before that happens, or always allow a no-op)"
            )

    def inspect(self, row: Floats, where: str) -> None:
        """Raise if no action can be chosen for `row`. Warn of a field out of bounds, and stop checking that one."""
        self.require_usable(row)
        for field in self._fields:
            values, (low, high) = row[field.columns], self.bounds[:, field.columns]
            if (outside := (values < low) | (values > high)).any():
                at = int(outside.argmax())
                lowest, highest = (f"{b:g}" if abs(b) < LARGEST else f"{b * math.inf}" for b in (low[at], high[at]))
                notify(
                    f"{field.element(at)} is {values[at]:g}, outside its declared bounds [{lowest}, {highest}] "
                    f"({where}). It is used as it is; widen observation_space if such values are expected.",
                    topic=f"bounds of {field.name}",
                )
                low[:], high[:] = -LARGEST, LARGEST
