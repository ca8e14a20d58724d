"""The readers of a data set's files. Each gives a few megabytes of rows at a time."""

import csv
import functools
import io
import itertools
import json
import operator
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from covey.common.errors import ConfigError
from covey.envs.spaces import SpaceData, leaves, space_data
from covey.rl.offline.numbers import NumberReader
from covey.rl.offline.table import ROLES, Rows, Schema, as_column, needed, plain_name, unpacked

SEPARATORS, MOST_TITLE_LINES = ",;\t|", 50
CHUNK_BYTES, MOST_CHUNK_ROWS = 2**22, 2**16
Reader = Callable[[Path, Schema, bool], Iterator[Rows]]


def _text(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(needed("pyarrow").input_stream(path), "utf-8-sig", errors="replace", newline="")


def _header(path: Path, schema: Schema) -> tuple[int, str, list[str]]:
    """The first line that names the actions: its number, its separator and its cells."""
    given = schema.get("actions") or ROLES["actions"]
    wanted = tuple(f"{plain_name(name)}_" for name in ([given] if isinstance(given, str) else given))
    with _text(path) as file:
        lines = list(itertools.islice(file, MOST_TITLE_LINES))
    if any("\0" in line for line in lines):
        raise ConfigError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    found = []
    for number, line in enumerate(lines, 1):
        cells, separator = max(((next(csv.reader([line], delimiter=s), []), s) for s in SEPARATORS), key=_count)
        if any(f"{plain_name(cell)}_".startswith(wanted) for cell in cells) and _count((cells, separator)) > 1:
            found.append((number, separator, [cell.strip() for cell in cells]))
    if not found:
        raise ConfigError(
            f"{path} has no header that names the column {wanted[0][:-1]!r}. Add one, or give your name for it, as in "
            "offline_data(input_read_schema={'actions': 'valve'})."
        )
    return max(found, key=lambda header: sum(map(bool, header[2])))  # a title may begin with the same word


def _count(parted: tuple[list[str], str]) -> int:
    return sum(bool(cell.strip()) for cell in parted[0])


def csv_rows(path: Path, schema: Schema, allows_pickle: bool) -> Iterator[Rows]:
    arrow, files, compute = needed("pyarrow"), needed("pyarrow.csv"), needed("pyarrow.compute")
    last, separator, headings = _header(path, schema)
    names, reader = list(map(str, range(len(headings)))), NumberReader("" if separator == ";" else ".")
    ragged, skipped = list[Any](), list[int]()

    def on_ragged(row: Any) -> str:
        is_empty = not row.text.strip(f' \t"{separator}')
        (skipped if is_empty else ragged).append(row.number if is_empty else row)
        return "skip" if is_empty else "error"

    options = (
        files.ReadOptions(use_threads=False, block_size=CHUNK_BYTES, skip_rows=last, column_names=names),
        files.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=on_ragged
        ),
        files.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, arrow.binary())),
    )
    try:
        with files.open_csv(path, *options) as batches:
            for batch in batches:
                numbers = np.arange(last + 1, last + 1 + len(batch) + len(skipped))
                places = numbers[~np.isin(numbers, skipped)][: len(batch)]
                last, columns = int(places[-1]) if len(places) else last, list(map(_as_text, batch.columns))
                skipped[:] = [number for number in skipped if number > last]
                are_set = (compute.not_equal(compute.utf8_trim_whitespace(column), "") for column in columns)
                rows = Rows(arrow.table(columns, names=headings), str(path), places, reader, schema, allows_pickle)
                reader.look_at(columns)
                yield rows.taken(np.flatnonzero(functools.reduce(compute.or_, are_set).to_numpy(False)))
    except arrow.ArrowInvalid as error:
        for row in ragged[:1]:
            raise ConfigError(
                f"{path}, row {row.number:,}: it has {row.actual_columns} cells, and the header {len(headings)}. If "
                "its numbers have decimal commas, save it with semicolons between the columns."
            ) from None
        if "Empty CSV" not in str(error):
            raise ConfigError(f"{path} cannot be read as CSV: {error}") from None


def _as_text(column: Any) -> Any:
    """Notes in another encoding are no reason to refuse a table of numbers."""
    arrow = needed("pyarrow")
    try:
        return column.cast(arrow.string())
    except arrow.ArrowInvalid:
        return arrow.array([cell.decode(errors="replace") for cell in column.to_pylist()])


def open_parquet(path: Path) -> Any:
    try:
        return needed("pyarrow.parquet").ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    except needed("pyarrow").ArrowInvalid as error:
        raise ConfigError(f"{path} cannot be read as Parquet: {error}") from None


def parquet_rows(path: Path, schema: Schema, allows_pickle: bool) -> Iterator[Rows]:
    arrow, done, reader = needed("pyarrow"), 0, NumberReader()
    with open_parquet(path) as file:
        if file.schema_arrow.names == ["item"]:
            raise ConfigError(
                f"{path} holds RLlib's serialised episodes. Write steps, with output_write_episodes=False."
            )
        facts = file.metadata
        groups = map(facts.row_group, range(facts.num_row_groups))
        values = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
        size = min(MOST_CHUNK_ROWS, max(1, CHUNK_BYTES // 4 * facts.num_rows // max(1, values)))
        for batch in file.iter_batches(size, use_threads=False):
            table, places = _flattened(arrow.table(batch)), np.arange(done + 1, done + 1 + len(batch))
            is_set = np.any([column.is_valid().to_numpy(False) for column in table.columns], axis=0)
            done += len(batch)
            yield Rows(table, str(path), places, reader, schema, allows_pickle).taken(np.flatnonzero(is_set))


def _flattened(table: Any) -> Any:
    while any(map(needed("pyarrow").types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def json_rows(path: Path, schema: Schema, allows_pickle: bool) -> Iterator[Rows]:
    """RLlib's, with a batch on each line."""
    arrow, wanted = (
        needed("pyarrow"),
        {*(name for names in ROLES.values() for name in names), *map(str, schema.values())},
    )
    with _text(path) as file:
        for number, line in ((number, line) for number, line in enumerate(file, 1) if line.strip()):
            where = f"{path}, line {number:,}"
            try:
                for policy, batch in _batches(json.loads(line)):
                    columns = {
                        name: as_column(unpacked(own, f"{path}'s {name!r}", allows_pickle)) if type(own) is str else own
                        for name, own in batch.items()
                        if name in wanted
                    }
                    table = _flattened(arrow.table(columns))
                    if policy is not None:
                        table = table.append_column("module_id", [[policy] * len(table)])
                        if "agent_index" in batch and "agent_id" not in batch:
                            table = table.append_column("agent_id", [batch["agent_index"]])
                    places, name = np.arange(1, len(table) + 1), "step {:,}".format
                    yield Rows(table, where, places, NumberReader(), schema, allows_pickle, name, True)
            except ConfigError:
                raise
            except (ValueError, TypeError, AttributeError) as error:
                raise ConfigError(
                    f"{where} is not one of RLlib's batches, with a list for each column: {error}"
                ) from None


def _batches(found: Any) -> list[tuple[str | None, dict[str, Any]]]:
    return list(found["policy_batches"].items()) if "policy_batches" in found else [(None, found)]


def open_minari(path: Path) -> Any:
    try:
        return needed("minari").MinariDataset(path)
    except ImportError as error:
        raise ConfigError(f"Minari cannot open {path}: {error}") from None


def minari_spaces(path: Path) -> tuple[SpaceData, SpaceData]:
    data = open_minari(path)
    return space_data(data.observation_space, "observation_space"), space_data(data.action_space, "action_space")


def minari_rows(path: Path, schema: Schema, allows_pickle: bool) -> Iterator[Rows]:
    observed, acted = minari_spaces(path)
    for episode in open_minari(path).iterate_episodes():
        seen, steps = _joined(observed, episode.observations), len(episode.rewards)
        columns = {
            "obs": as_column(seen[:-1]),
            "new_obs": as_column(seen[1:]),
            "actions": as_column(_joined(acted, episode.actions)),
            "rewards": episode.rewards,
            "terminateds": episode.terminations,
            "eps_id": np.full(steps, episode.id),
        }
        table, where = needed("pyarrow").table(columns), f"{path}, episode {episode.id}"
        yield Rows(table, where, np.arange(1, steps + 1), NumberReader(), {}, place_name="step {:,}".format)


def _joined(space: SpaceData, values: Any) -> Any:
    parts = (np.asarray(functools.reduce(operator.getitem, path, values)) for path, _ in leaves(space))
    return np.hstack([part.reshape(len(part), -1) for part in parts])


READERS: dict[str, Reader] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), csv_rows),
    **dict.fromkeys((".parquet", ".pq"), parquet_rows),
    **dict.fromkeys((".json", ".jsonl"), json_rows),
}
