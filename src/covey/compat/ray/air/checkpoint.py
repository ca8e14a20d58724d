"""A checkpoint as users hold it."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from covey.common.errors import StorageError
from covey.compat.ray import ray_names
from covey.store.checkpoints import read_facts
from covey.store.names import MANIFEST
from covey.store.pickles import PICKLED_DICT, read_dict, write_dict
from covey.store.remote import local_copy


class Checkpoint(os.PathLike[str]):
    """A folder. It serves wherever a path does."""

    def __init__(self, path: str | os.PathLike[str], filesystem: Any = None) -> None:
        """A remote one is downloaded."""
        self.path = str(Path(local_copy(path, filesystem)).expanduser().absolute())

    @classmethod
    def from_uri(cls, uri: str) -> "Checkpoint":
        return cls(uri.removeprefix("file://"))

    @property
    def value(self) -> str:
        """The path, as scripts for Ray 1.x read it."""
        return self.path

    dir_or_data = _local_path = value

    @property
    def uri(self) -> str:
        return Path(self).as_uri()

    @classmethod
    def from_directory(cls, path: str | os.PathLike[str]) -> "Checkpoint":
        if not Path(path).expanduser().is_dir():
            raise StorageError(f"{path} is not a folder, so it cannot be a checkpoint.")
        return cls(path)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Checkpoint":
        """Pickles `data` into a temporary folder that lasts as long as this object."""
        checkpoint = cls(tempfile.mkdtemp(prefix="covey-checkpoint-"))
        weakref.finalize(checkpoint, shutil.rmtree, checkpoint.path, ignore_errors=True)
        write_dict(Path(checkpoint), data)
        return checkpoint

    def to_dict(self, trusted: bool = False) -> dict[str, Any]:
        """What `from_dict` was given. Of somebody else's, only data loads, unless it is `trusted`."""
        if not (Path(self) / PICKLED_DICT).is_file():
            raise StorageError(f"{self.path} was not made from a dict. Read its files through as_directory().")
        return read_dict(Path(self), trusted)

    def to_directory(self, path: str | os.PathLike[str] | None = None) -> str:
        """Copy it to `path`, or to a new temporary folder."""
        target = path or tempfile.mkdtemp(prefix="covey-checkpoint-")
        return os.fspath(shutil.copytree(self.path, target, dirs_exist_ok=True))

    @contextlib.contextmanager
    def as_directory(self) -> Iterator[str]:
        yield self.path

    @property
    def metrics(self) -> dict[str, float]:
        """The numbers in the result at which it was taken, by slash path."""
        return read_facts(Path(self)).get("metrics", {}) if (Path(self) / MANIFEST).exists() else {}

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"Checkpoint({self.path!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str | os.PathLike) and self.path == os.fspath(other)

    def __hash__(self) -> int:
        return hash(self.path)


__getattr__ = ray_names.fallback(__name__)
