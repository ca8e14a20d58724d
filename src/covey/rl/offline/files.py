"""The reader for each kind of file, and Parquet's. Each gives a few megabytes of rows at a time."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from covey.common.errors import ConfigError
from covey.rl.offline import rllib_files
from covey.rl.offline.columns import Column, is_packed, needed
from covey.rl.offline.csv_files import csv_rows
from covey.rl.offline.numbers import NumberReader
from covey.rl.offline.table import Reading, Rows, Writer

CHUNK_BYTES = 2**22
MOST_CHUNK_ROWS = 2**16
RECORDED = b"covey"  # the key of a recording's spaces in Parquet's metadata


def open_parquet(path: Path) -> Any:
    try:
        return needed("pyarrow.parquet").ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    except needed("pyarrow").ArrowInvalid as error:
        raise ConfigError(f"{path} cannot be read as Parquet: {error}") from None


def parquet_rows(reading: Reading) -> Iterator[Rows]:
    with open_parquet(reading.path) as file:
        schema = file.schema_arrow
        if _holds_records(file):
            yield from _rows_of_records(reading, file)
            return
        writer = rllib_files.writer_of_steps(schema.names)
        if RECORDED in (schema.metadata or {}):
            writer = Writer.RECORDER
        rows_read, reader = 0, NumberReader()
        for batch in _batches(reading, file, _chunk_rows(reading, file.metadata)):
            table = _with_plain_columns(reading, batch)
            places = np.arange(rows_read + 1, rows_read + 1 + len(batch))
            rows_read += len(batch)
            is_filled = np.any([column.is_valid().to_numpy(False) for column in table.columns], axis=0)
            yield Rows(table, reading, places, writer, reader=reader).taken(np.flatnonzero(is_filled))


def _chunk_rows(reading: Reading, metadata: Any) -> int:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    values = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
    return int(min(MOST_CHUNK_ROWS, max(1, reading.chunk_bytes // 4 * metadata.num_rows // max(1, values))))


def _batches(reading: Reading, file: Any, rows: int) -> Iterator[Any]:
    try:
        yield from file.iter_batches(rows, use_threads=False)
    except (needed("pyarrow").ArrowException, OSError) as error:
        raise ConfigError(f"{reading.path} cannot be read as Parquet: {error}") from None


def _storage(column: Column) -> Column:
    """Tensors and objects have types of their own, once Ray Data has been imported."""
    if isinstance(column, needed("pyarrow").ExtensionArray):
        return column.storage
    return column


def _with_plain_columns(reading: Reading, batch: Any) -> Any:
    """A table with a column for each part of a struct or of a packed value."""
    arrow = needed("pyarrow")
    headings: list[str] = []
    columns: list[Column] = []
    pending = list(zip(batch.schema.names, batch.columns, strict=True))
    while pending:
        heading, column = pending.pop(0)
        column = _storage(column)
        if arrow.types.is_struct(column.type):
            keys = [f"{heading}.{field.name}" for field in column.type]
            pending[:0] = zip(keys, column.flatten(), strict=True)
            continue
        parts = {heading: column}
        if not arrow.types.is_nested(column.type) and is_packed(column[0].as_py()):
            parts = rllib_files.step_columns(heading, column.to_pylist(), reading)
        headings += parts.keys()
        columns += parts.values()
    return arrow.table(columns, names=headings)


def _holds_records(file: Any) -> bool:
    """Whether each row is a whole batch or episode."""
    names = file.schema_arrow.names
    if names in (["item"], ["value"]) or "policy_batches" in names:
        return True
    if "type" not in names or not file.metadata.num_rows:
        return False
    return bool(next(file.iter_batches(1, columns=["type"]))[0][0].as_py() == "SampleBatch")


def _records(reading: Reading, file: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    for place, batch in enumerate(_batches(reading, file, 1), 1):
        yield place, {field.name: _python_value(field, batch[field.name]) for field in batch.schema}


def _python_value(field: Any, column: Column) -> Any:
    """Of a column with one row. Ray Data stores a tensor flat, and its shape with the column."""
    value = _storage(column)[0].as_py()
    shape = getattr(field.type, "shape", None)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name", b"").startswith(b"ray.data.arrow_tensor"):
        shape = json.loads(metadata[b"ARROW:extension:metadata"])
    if isinstance(value, dict) and value.keys() == {"data", "shape"}:
        value, shape = value["data"], value["shape"]
    if shape and isinstance(value, list):
        return np.reshape(value, shape)
    return value


def _rows_of_records(reading: Reading, file: Any) -> Iterator[Rows]:
    def placed() -> rllib_files.PlacedRecords:
        with open_parquet(reading.path) as again:
            for place, record in _records(reading, again):
                yield f"row {place:,}", rllib_files.unwrapped(record, f"{reading.path}, row {place:,}", reading)

    batches = rllib_files.BatchReader(reading, placed)
    for place, record in _records(reading, file):
        item = record.get("item", record.get("value"))
        if len(record) == 1 and isinstance(item, bytes) and not is_packed(item):
            yield rllib_files.episode_rows(reading, place, item)
        else:
            part = f"row {place:,}"
            yield from batches.rows(part, rllib_files.unwrapped(record, f"{reading.path}, {part}", reading))


READERS: dict[str, Callable[[Reading], Iterator[Rows]]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), csv_rows),
    **dict.fromkeys((".parquet", ".pq"), parquet_rows),
    **dict.fromkeys((".json", ".jsonl"), rllib_files.json_rows),
}
