"""Large files of a checkpoint that never change, and so are shared with the checkpoints after it.

Each is named after its checksum. A later checkpoint holds a hard link to it, so that any one is whole by itself.
"""

import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from covey.common.arrays import Array
from covey.store.files import DamagedError, inside

SEGMENTS, SUFFIX = "segments", ".segment"
PATH_LENGTH = len(f"{SEGMENTS}/{hashlib.sha256().hexdigest()}{SUFFIX}")


def is_segment(name: str) -> bool:
    """`name` is a path inside a checkpoint, with forward slashes."""
    return name.endswith(SUFFIX) and name.split("/")[-2:-1] == [SEGMENTS]


def known_digest(path: Path) -> str | None:
    """That of a segment which an earlier checkpoint has already checked and synced."""
    is_shared = path.suffix == SUFFIX and path.parent.name == SEGMENTS and path.stat().st_nlink > 1
    return path.stem if is_shared else None


def is_intact(segment: Path) -> bool:
    """Whether the file is there, and has the checksum that it is named after."""
    if not segment.is_file():
        return False
    with segment.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == segment.stem


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # another disk, or one without hard links
        shutil.copyfile(source, target)


def copy_checkpoint(source: Path, target: Path) -> None:
    def copy(old: str, new: str) -> None:
        (link_or_copy if is_segment(Path(old).as_posix()) else shutil.copy2)(old, new)

    shutil.copytree(source, target, dirs_exist_ok=True, copy_function=copy)


class SegmentFiles:
    """Writes and reads them, and remembers the last checkpoint that held each."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Path, tuple[int, int]]] = {}

    def write(self, checkpoint: Path, arrays: Mapping[str, Array]) -> str:
        """Returns its name."""
        from safetensors.numpy import save

        content = save(dict(arrays))
        name = hashlib.sha256(content).hexdigest()
        path = _path(checkpoint, name)
        path.parent.mkdir(exist_ok=True)
        if not path.exists():
            path.write_bytes(content)
        return name

    def link(self, checkpoint: Path, name: str) -> bool:
        """Whether the file is still there as it was, and could be linked."""
        try:
            (source, stamp), target = self._known[name], _path(checkpoint, name)
            if _stamp(source) != stamp:
                return False
            target.parent.mkdir(exist_ok=True)
            os.link(source, target)
        except (KeyError, OSError):
            return False
        return True

    def read(self, checkpoint: Path, name: str) -> dict[str, Array]:
        from safetensors.numpy import load

        path = _path(checkpoint, name)
        if not path.is_file():
            raise DamagedError(f"{checkpoint} is damaged: {SEGMENTS}/{path.name} is missing.")
        if hashlib.sha256(content := path.read_bytes()).hexdigest() != name:
            raise DamagedError(f"{checkpoint} is damaged: {SEGMENTS}/{path.name} fails its checksum.")
        return load(content)

    def remember(self, checkpoint: Path) -> None:
        self._known = {path.stem: (path, _stamp(path)) for path in (checkpoint / SEGMENTS).glob(f"*{SUFFIX}")}


def _path(checkpoint: Path, name: str) -> Path:
    return inside(checkpoint, f"{SEGMENTS}/{name}{SUFFIX}")


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
