"""Writing files so that a kill or a power cut leaves them readable."""

import contextlib
import errno
import itertools
import json
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from covey.common.errors import StorageError

FORMAT_VERSION = 3
# By a file system.
UNSUPPORTED = frozenset({errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK, errno.ENOTTY})
IN_USE_PAUSES = tuple(0.01 * 2**doublings for doublings in range(10))  # 10 s in all

_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def safe_name(text: str, longest: int = 60) -> str:
    """A file name that is valid on Windows too, and that cannot lead out of its folder."""
    text = text.encode(errors="surrogateescape" if _is_escaped(text) else "replace").decode(errors="replace")
    name = re.sub(r'[<>:"/\\|?*\x00-\x1f\x7f]+', "-", text)
    name = name.encode()[:longest].decode(errors="ignore").strip(". ")
    name = on_disk(name)
    return f"_{name}" if not name or _RESERVED_ON_WINDOWS.fullmatch(name) else name


def _is_escaped(text: str) -> bool:
    """Whether its only surrogates are bytes that an ASCII locale could not decode, as in a command's arguments."""
    return not re.search("[\ud800-\udc7f\udd00-\udfff]", text)


def on_disk(path: str) -> str:
    """Under an ASCII locale, a path with "é" in it names the same file as under UTF-8."""
    if sys.getfilesystemencoding() != "ascii":
        return path
    return os.fsdecode(path.encode(errors="surrogateescape"))


def inside(folder: Path, relative: str) -> Path:
    """A path that a stored file names. It must not lead elsewhere, since covey writes and deletes there."""
    path = Path(relative)
    if not path.parts or path.anchor or ".." in path.parts or "\0" in relative:
        raise StorageError(f"{folder} names the path {relative!r}, which is not inside it. It has been altered.")
    return folder / on_disk(relative)


def sync(*paths: Path) -> None:
    """Files and folders on one disk."""
    for path in paths:
        if sys.platform == "win32":
            if path.is_dir():
                continue
            path.chmod(stat.S_IWRITE)  # a read-only file could be neither synced nor deleted
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if sys.platform == "darwin" and path == paths[-1]:
                import fcntl

                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # fsync leaves it all in the drive's own cache
        except OSError as error:
            if error.errno not in UNSUPPORTED:  # some network mounts have no such call, above all for folders
                raise
        finally:
            os.close(descriptor)


def _once_free(change: Callable[[], object], path: Path) -> None:
    """Windows refuses while any program has a file open, as virus scanners do for a moment with each new one."""
    for pause in IN_USE_PAUSES if sys.platform == "win32" else ():
        try:
            change()
            return
        except PermissionError:
            time.sleep(pause)
    try:
        change()
    except PermissionError:
        if sys.platform == "win32":
            raise StorageError(f"{path} is open in another program, or read-only. Close it, and try again.") from None
        raise


def move(source: Path, target: Path) -> None:
    """In one step. A file takes the place of one that is there."""
    _once_free(lambda: source.replace(target), target if target.exists() else source)


def remove(path: Path) -> None:
    _once_free(path.unlink, path)


@contextlib.contextmanager
def replacement(path: Path, in_place: bool = False) -> Iterator[Path]:
    """Where to write a file that takes the place of `path` once it is whole.

    `in_place` also works on Windows while others read the file, but a kill may then leave half of it.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        sync(partial)
        (shutil.copyfile if in_place else move)(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path, in_place: bool = False) -> Iterator[IO[str]]:
    with (
        replacement(path, in_place) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def unused_folder(root: Path, name: str) -> Path:
    """`name`, or else `name_2` and so on: the first that holds nothing."""
    candidates = (root / (name if number == 1 else f"{name}_{number}") for number in itertools.count(1))
    return next(path for path in candidates if not path.exists() or (path.is_dir() and not any(path.iterdir())))


def read_versioned(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        is_newer = content["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged ({error}).") from None
    if is_newer:
        raise StorageError(
            f"{path.parent} has format version {content['format_version']}, and this covey reads up to version "
            f"{FORMAT_VERSION}. Upgrade covey to open it."
        )
    return content


class DamagedError(StorageError):
    """A file is not as it was written."""


def json_lines(path: Path) -> Iterator[tuple[dict[str, Any], int]]:
    """Each record with the offset of its end. A last line that was torn in writing is left out."""
    if not path.exists():
        return
    with path.open("rb") as file:
        end = 0
        for number, line in enumerate(file, 1):
            end += len(line)
            if not line.endswith(b"\n"):
                return
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                if not file.read(1):
                    return
                record = None
            if not isinstance(record, dict):
                raise DamagedError(f"{path}, line {number}, is damaged. Restore it, or delete that line.")
            yield record, end


def open_to_append(path: Path, keep_bytes: int | None = None) -> IO[bytes]:
    """Unbuffered, so that readers see each record at once and a kill loses none."""
    file = path.open("ab", buffering=0)
    if keep_bytes is not None:
        file.truncate(keep_bytes)
    return file


def append(file: IO[bytes], data: bytes) -> None:
    while data:
        data = data[file.write(data) :]  # a nearly full disk takes part of it, and refuses the rest
