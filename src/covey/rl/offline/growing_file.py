"""A Parquet file that grows while it is written, and is whole whenever its process is killed.

Parquet cannot be appended to. So the newest rows are written again at each save, in one step, and once they are many,
a further file is begun in a folder beside the first. `close` joins them all into the first.
"""

import shutil
from pathlib import Path
from typing import Any

from covey.common.errors import ConfigError
from covey.rl.offline.columns import needed
from covey.store.files import move, replacement

PART_BYTES = 2**15  # a save writes at most this much again
ROW_GROUP_BYTES = 2**24
ROW_OVERHEAD_BYTES = 500  # of a row as Python's objects


class GrowingFile:
    def __init__(self, path: Path, schema: Any) -> None:
        self._path = path
        self._schema = schema
        self._more = _folder_of_parts(path)
        self._waiting: list[tuple[Any, ...]] = []
        self._waiting_bytes = 0
        self._newest = schema.empty_table()  # the rows of the part that is still growing
        self.full_parts = 0

    def add(self, row: tuple[Any, ...], size: int) -> None:
        """`size` is the bytes of its arrays."""
        self._waiting.append(row)
        self._waiting_bytes += size + ROW_OVERHEAD_BYTES
        if self._waiting_bytes > ROW_GROUP_BYTES:
            self.save()

    def require_writable(self) -> None:
        self._unfinished.touch()
        self._unfinished.unlink()

    def _part(self, number: int) -> Path:
        if number == 0:
            return self._path
        return self._more / f"{number:08}.parquet"

    def save(self) -> None:
        """Put every row so far on disk. A signal may interrupt this, and a later call then finishes the job."""
        arrow = needed("pyarrow")
        if self._waiting:
            added = arrow.table([list(column) for column in zip(*self._waiting, strict=True)], schema=self._schema)
            self._newest, self._waiting = arrow.concat_tables([self._newest, added]).combine_chunks(), []
            self._waiting_bytes = 0
        if not len(self._newest):
            return
        part = self._part(self.full_parts)
        part.parent.mkdir(exist_ok=True)
        unfinished = self._unfinished
        is_full = self._newest.nbytes > PART_BYTES
        compression = "zstd" if is_full else "none"
        needed("pyarrow.parquet").write_table(
            self._newest, unfinished, compression=compression, use_dictionary=False, write_statistics=False
        )
        move(unfinished, part)
        if is_full:
            self._newest, self.full_parts = self._schema.empty_table(), self.full_parts + 1

    @property
    def _unfinished(self) -> Path:
        return self._path.with_name(f".{self._path.name}.unfinished")

    def close(self) -> None:
        """Save the last rows, and leave one file, or none if there are no rows."""
        self.save()
        if not self._path.exists():
            return
        arrow, parquet = needed("pyarrow"), needed("pyarrow.parquet")
        parts = [self._path, *sorted(self._more.glob("*.parquet"))]
        with (
            replacement(self._path) as joined,
            parquet.ParquetWriter(joined, self._schema, compression="zstd") as writer,
        ):
            group, size = [], 0
            for part in parts:
                with parquet.ParquetFile(part) as file:
                    group.append(file.read(use_threads=False).cast(self._schema))
                size += group[-1].nbytes
                if size > ROW_GROUP_BYTES or part == parts[-1]:
                    writer.write_table(arrow.concat_tables(group))
                    group, size = [], 0
        self._remove_parts()

    def discard(self) -> None:
        self._remove_parts()
        self._path.unlink(missing_ok=True)

    def _remove_parts(self) -> None:
        """They are hidden in one step first, so that no reader finds some of their rows twice."""
        self._unfinished.unlink(missing_ok=True)
        if self._more.exists():
            hidden = self._more.with_name(f".{self._more.name}")
            shutil.rmtree(hidden, ignore_errors=True)
            move(self._more, hidden)
            shutil.rmtree(hidden)


def _folder_of_parts(path: Path) -> Path:
    return path.with_name(f"{path.stem}.rest")


def require_unused(path: Path) -> None:
    for taken in (path, _folder_of_parts(path)):
        if taken.exists():
            raise ConfigError(f"{taken} exists already. To add other episodes, give another --seed.")
