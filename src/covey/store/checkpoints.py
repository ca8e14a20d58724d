"""Checkpoint folders. One appears whole or not at all, and its manifest holds a checksum of every file."""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from covey.common.errors import StorageError
from covey.store.files import FORMAT_VERSION, DamagedError, inside, read_versioned, sync

MANIFEST = "covey_checkpoint.json"


def checkpoint_name(iteration: int) -> str:
    return f"checkpoint_{iteration:06d}"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_checkpoint(folder: Path, fill: Callable[[Path], object], facts: dict[str, Any]) -> None:
    """Have `fill` write into a hidden folder, then rename that. `facts` go into the manifest."""
    if folder.exists() and not (folder / MANIFEST).exists() and (folder.is_file() or any(folder.iterdir())):
        raise StorageError(f"{folder} exists and is no checkpoint, so it is left alone. Save to a new or empty folder.")
    partial, replaced = (folder.with_name(f".{folder.name}.{state}") for state in ("partial", "replaced"))
    try:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        fill(partial)
        files = sorted(path for path in partial.rglob("*") if path.is_file() and path != partial / MANIFEST)
        digests = {path.relative_to(partial).as_posix(): _digest(path) for path in files}
        manifest = {"format_version": FORMAT_VERSION, **facts, "sha256": digests}
        (partial / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        for path in (*files, partial / MANIFEST, partial):
            sync(path)
        if folder.exists():
            _set_aside(folder, replaced)
        partial.rename(folder)
        sync(folder.parent)
    except OSError as error:
        if is_out_of_room(error):
            raise OutOfRoomError(f"There is no room to write {folder}: {error.strerror}.") from None
        raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    shutil.rmtree(replaced, ignore_errors=True)


def _set_aside(folder: Path, aside: Path) -> None:
    known = {Path(name).parts[0] for name in _listed_files(folder)} | {MANIFEST}
    if strangers := sorted(path.name for path in folder.iterdir() if path.name not in known):
        raise StorageError(f"{folder} holds {strangers[0]}, which is not part of its checkpoint. Save elsewhere.")
    shutil.rmtree(aside, ignore_errors=True)
    folder.rename(aside)


def remove_leftovers(trial_folder: Path, iteration: int) -> None:
    """Remove what a kill left half written, and checkpoints from after `iteration` that the journal never got."""
    later = [path.parent for path in trial_folder.glob(f"checkpoint_*/{MANIFEST}") if _number(path.parent) > iteration]
    for leftover in (*later, *trial_folder.glob(".checkpoint_*"), *trial_folder.glob(".inherited_*")):
        shutil.rmtree(leftover, ignore_errors=True)


def _number(checkpoint: Path) -> int:
    digits = checkpoint.name.removeprefix("checkpoint_")
    return int(digits) if digits.isdecimal() else -1


def _listed_files(folder: Path) -> dict[str, str]:
    return read_versioned(folder / MANIFEST)["sha256"] if (folder / MANIFEST).exists() else {}


class OutOfRoomError(StorageError):
    """The disk or the quota is full."""


def is_out_of_room(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def read_manifest(folder: Path) -> dict[str, Any]:
    """The manifest, once every file that it lists has proved intact."""
    if not (folder / MANIFEST).is_file():
        raise DamagedError(f"{folder} is damaged or is no checkpoint: {MANIFEST} is missing.")
    manifest = read_versioned(folder / MANIFEST)
    if not {"sha256", "iteration", "seconds"} <= manifest.keys():
        raise DamagedError(f"{folder} is damaged: {MANIFEST} is incomplete.")
    for name, digest in manifest["sha256"].items():
        path = inside(folder, name)
        if not path.is_file() or _digest(path) != digest:
            raise DamagedError(
                f"{folder} is damaged: {name} {'fails its checksum' if path.exists() else 'is missing'}."
            )
    return manifest


def locate_checkpoint(given: str | os.PathLike[str], holding: str = MANIFEST) -> Path:
    """The checkpoint at `given`, which may also be a file in it, or a folder of them (then the newest)."""
    if not isinstance(given, str | os.PathLike):
        raise StorageError(f"A checkpoint is given as its path or as a Checkpoint; got {given!r}.")
    path = Path(given).expanduser().absolute()
    if not path.exists():
        raise StorageError(f"There is no checkpoint at {path}: no such file or folder.")
    path = path.parent if path.is_file() else path
    while not (path / holding).exists():
        numbered = [child for child in path.glob("checkpoint_*") if _number(child) >= 0]
        if not numbered:
            raise StorageError(_why_no_checkpoint(path, holding))
        path = max(numbered, key=_number)
    return path


def _why_no_checkpoint(path: Path, holding: str) -> str:
    if any(path.glob("*.pkl")) and not (path / MANIFEST).exists():
        return f"{path} looks like one of Ray's pickled checkpoints, which covey cannot read. Train again with covey."
    if example := next(path.glob("*/checkpoint_*"), None):
        return f"{path} holds several trials. Give one trial's folder or checkpoint, such as {example}."
    return f"{path} is not a checkpoint of this kind: it has no {holding}."
