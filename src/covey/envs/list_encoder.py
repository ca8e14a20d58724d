"""Observations with lists as flat rows. Each list has room for its most rows, and padding holds a constant.

The columns are: the other numbers, the table of each list, a 1 or a 0 for whether each row of each list is there, and
the action mask if an action picks a row. Images follow as usual.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from covey.common.arrays import Array, Floats
from covey.common.wording import brief, counted
from covey.envs.fields import field_text, is_within
from covey.envs.images import Image
from covey.envs.lists import Pointer, RowList, item_space
from covey.envs.observations import BadValueError, ConstantTexts, ObservationEncoder, Table, value_at
from covey.envs.spaces import FieldPath, SpaceData, leaves, parts_of


def _by_leaf(space: SpaceData, values: Any, change: Any) -> Any:
    if "parts" not in space:
        return change(values)
    return {key: _by_leaf(part, values[key], change) for key, part in parts_of(space).items()}


def _stacked(space: SpaceData, items: Sequence[Any]) -> Any:
    if "parts" not in space:
        return items
    return {key: _stacked(part, [item[key] for item in items]) for key, part in parts_of(space).items()}


class SequenceReader:
    """Reads one list. If it `is_stacked`, each field of its items is one array, with a row for each item."""

    def __init__(self, path: FieldPath, item: SpaceData, is_stacked: bool) -> None:
        self._path, self._item, self._is_stacked = path, item, is_stacked
        self._leaves = [own for own, _ in leaves(item)]
        self._name = field_text(path)
        self._root = f"{self._name}[ROW]"
        self.encoder = ObservationEncoder(item, root=self._root)
        self.width = self.encoder.width

    def _is_ready(self, items: Any) -> bool:
        """The commonest form is one array that can be copied as it is."""
        is_table = self.encoder.is_vector and type(items) is np.ndarray and items.shape[1:] == (self.width,)
        return is_table and items.dtype.kind in "biuf"

    def find(self, observation: Any) -> tuple[Any, int]:
        """The list as the env gave it, and its length."""
        items = value_at(observation, self._path)
        if self._is_ready(items):
            return items, len(items)
        name = self._name
        arrays = [value_at(items, path, name) for path in self._leaves] if self._is_stacked else [items]
        try:
            lengths = {len(array) for array in arrays}
        except TypeError:
            raise BadValueError(f"{name} is no list of rows: {brief(items)}") from None
        if len(lengths) > 1:
            raise BadValueError(f"the arrays of {name} have different numbers of rows: {sorted(lengths)}")
        return items, lengths.pop()

    def write(self, items: Any, table: Floats, places: Array | None = None) -> None:
        """Fill `table` with all of them, or with those at `places`."""
        if self._is_ready(items):
            table[...] = items if places is None else items[places]
            return
        if not len(table):
            return
        try:
            columns = items if self._is_stacked else _stacked(self._item, items)
            if places is not None:
                columns = _by_leaf(self._item, columns, lambda values: np.asarray(values)[places])
            if self.encoder.write_rows(columns, table):
                return
        except (LookupError, TypeError, ValueError):
            pass
        for at, row in zip(range(len(table)) if places is None else places, table, strict=True):
            try:
                self.encoder.write(self._item_at(items, at), row)
            except BadValueError as error:
                raise self._in_row(error, at) from None

    def _item_at(self, items: Any, at: int) -> Any:
        if self._is_stacked:
            return _by_leaf(self._item, items, lambda values: values[at])
        try:
            return items[at]
        except (LookupError, TypeError):
            raise BadValueError(
                f"{self._name} must be a tuple of rows, since its Sequence has stack=False; found {brief(items)}"
            ) from None

    def _in_row(self, error: BadValueError, at: int) -> BadValueError:
        return BadValueError(str(error).replace(self._root, f"{self._name}[{at}]"))

    def require_finite(self, table: Floats) -> None:
        for at in np.flatnonzero(~np.isfinite(table).all(axis=1)).tolist():
            try:
                self.encoder.require_finite(table[at])
            except BadValueError as error:
                raise self._in_row(error, at) from None


class _Room(NamedTuple):
    """One list's place in a row."""

    row_list: RowList
    reader: SequenceReader
    table: Table
    padding: Floats  # the values of a row that is not there. They are within the bounds


class ListEncoder(ObservationEncoder):
    """Where an action picks a row, there is always an action mask, and it forbids the rows that are not there."""

    def __init__(
        self,
        space: SpaceData,
        mask_key: str | None,
        choices: tuple[int, ...],
        images: Sequence[Image],
        texts: ConstantTexts | None,
        lists: Sequence[RowList],
        pointers: Sequence[Pointer],
    ) -> None:
        self._space, self._mask_key, self._options = space, mask_key, sum(choices)
        self._lists, self._pointers = lists, pointers
        self._first_options = list(itertools.accumulate(choices, initial=0))
        self._rooms: list[_Room] = []
        self._own_mask: slice | None = None  # where the env gives none
        super().__init__(space, mask_key, choices, images, texts)
        self.tables = tuple(room.table for room in self._rooms)
        self.is_vector, self.write = False, self._write_fields
        self.mask = self._own_mask or self.mask

    def _lay_out(self, by_path: dict[FieldPath, SpaceData]) -> list[Array]:
        of_mask = {path: leaf for path, leaf in by_path.items() if path[:1] == (self._mask_key,)}
        others = {}
        for path, leaf in by_path.items():
            is_of_list = any(is_within(path, own.path) or path == own.mask for own in self._lists)
            if not (self._pointers if path in of_mask else is_of_list):
                others[path] = leaf
        bounds = super()._lay_out(others)

        readers = [self._reader(own) for own in self._lists]
        start = self.size
        presence = start + sum(own.rows * reader.width for own, reader in zip(self._lists, readers, strict=True))
        for own, reader in zip(self._lists, readers, strict=True):
            table = Table(start, own.rows, reader.width, presence)
            self._rooms.append(_Room(own, reader, table, np.float32(0).clip(*reader.encoder.bounds)))
            bounds.append(np.tile(reader.encoder.bounds, own.rows))
            start, presence = table.columns.stop, table.presence.stop
        bounds.append(np.tile([[0], [1]], presence - start))
        self.size = presence

        if self._pointers and of_mask:
            bounds += super()._lay_out(of_mask)
        elif self._pointers:
            self._own_mask = slice(self.size, self.size + self._options)
            self.size += self._options
            bounds.append(np.tile([[0], [1]], self._options))
        return bounds

    def _reader(self, row_list: RowList) -> SequenceReader:
        is_stacked = not row_list.is_sequence or dict(leaves(self._space))[row_list.path]["is_stacked"]
        return SequenceReader(row_list.path, item_space(self._space, row_list), is_stacked)

    @property
    def reads_mask(self) -> bool:
        return super().reads_mask and self._own_mask is None

    def lengths(self, observation: Any) -> list[int]:
        """The rows that each list has in it, with any padding."""
        return [room.reader.find(observation)[1] for room in self._rooms]

    def _write_fields(self, observation: Any, row: Floats) -> None:
        super()._write_fields(observation, row)
        for room in self._rooms:
            if room.row_list.is_sequence:
                self._write_sequence(room, observation, row)
            else:
                self._write_padded(room, observation, row)
        if self._own_mask:
            row[self._own_mask] = 1
        for pointer in self._pointers:
            table = self._rooms[pointer.list_index].table
            first = self.mask.start + self._first_options[pointer.choice] + pointer.before
            row[first : first + table.rows] *= row[table.presence]

    def _write_sequence(self, room: _Room, observation: Any, row: Floats) -> None:
        items, count = room.reader.find(observation)
        if count > room.table.rows:
            raise BadValueError(self._too_long(room, count))
        start, rows, width, presence = room.table
        table = row[start : start + rows * width].reshape(rows, width)
        table[count:] = room.padding
        room.reader.write(items, table[:count])
        row[presence : presence + count], row[presence + count : presence + rows] = 1, 0

    def _too_long(self, room: _Room, count: int) -> str:
        found, most = f"{field_text(room.row_list.path)} has {count:,} rows", room.table.rows
        if any(self._rooms[pointer.list_index] is room for pointer in self._pointers):
            return f"{found}, but the action can pick among only {most:,} (widen action_space, or show fewer)"
        return f"{found}, but nn.Sets has longest={most:,} (raise it, or show fewer)"

    def _write_padded(self, room: _Room, observation: Any, row: Floats) -> None:
        """Padding is never read, so it may hold anything."""
        row_list, table = room.row_list, room.table.of(row)
        items, count = room.reader.find(observation)
        if count != row_list.rows:
            raise BadValueError(
                f"{field_text(row_list.path)} has {counted(count, 'row')}, but observation_space declares "
                f"{row_list.rows:,}"
            )
        if row_list.mask is None:
            room.reader.write(items, table)
            row[room.table.presence] = 1
            return
        is_there = row[room.table.presence] = _checked_mask(row_list, observation)
        places = np.flatnonzero(is_there)
        found = np.empty((len(places), room.table.width), np.float32)
        room.reader.write(items, found, places)
        table[:] = room.padding
        table[places] = found

    def write_rows(self, observations: Any, rows: Floats) -> bool:
        return False

    def require_finite(self, row: Floats) -> None:
        if not np.isfinite(row[: self.size]).all():
            super().require_finite(row)
            for room in self._rooms:
                room.reader.require_finite(room.table.of(row))

    def require_usable(self, row: Floats) -> None:
        for pointer in self._pointers:
            room = self._rooms[pointer.list_index]
            if not (pointer.before or pointer.after or row[room.table.presence].any()):
                raise BadValueError(
                    f"{field_text(room.row_list.path)} is empty, so the action has no row to pick (end the episode "
                    "before that happens, or add a fixed option such as waiting)"
                )
        super().require_usable(row)

    def inspect(self, row: Floats, where: str) -> None:
        super().inspect(row, where)
        for room in self._rooms:
            item, (low, high) = room.reader.encoder, self.bounds[:, room.table.columns]
            for values in room.table.of(row):
                item.inspect(values, where)
            # That has lifted the bounds of any field that it has warned of.
            low[:], high[:] = np.tile(item.bounds, room.table.rows)


def _checked_mask(row_list: RowList, observation: Any) -> Array:
    assert row_list.mask is not None
    name, given = field_text(row_list.mask), value_at(observation, row_list.mask)
    mask = np.asarray(given)
    if mask.shape != (row_list.rows,):
        raise BadValueError(
            f"{name} has shape {mask.shape}, but needs one entry for each of the {row_list.rows:,} rows of "
            f"{field_text(row_list.path)}"
        )
    is_there: Array = mask == 1
    if np.count_nonzero(is_there) != np.count_nonzero(mask):
        raise BadValueError(f"{name} must be 1 for a row that is there, and 0 for padding; found {brief(given)}")
    return is_there
