"""Checkpoint folders. One appears whole or not at all, and its manifest holds a checksum of every file."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from covey.common.errors import OutOfRoomError, StorageError, is_out_of_room
from covey.store.files import FORMAT_VERSION, DamagedError, inside, move, on_disk, read_versioned, sync
from covey.store.names import HEADER, MANIFEST
from covey.store.remote import local_copy
from covey.store.segments import is_segment, known_digest
from covey.store.state import STATE

OWN_DIGEST = "manifest_sha256"


def checkpoint_name(iteration: int) -> str:
    return f"checkpoint_{iteration:06d}"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest_of_facts(manifest: dict[str, Any]) -> str:
    facts = {key: value for key, value in manifest.items() if key != OWN_DIGEST}
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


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
        known = {path: known_digest(path) for path in files}
        digests = {path.relative_to(partial).as_posix(): known[path] or _digest(path) for path in files}
        sizes = {name: (partial / name).stat().st_size for name in digests}
        manifest = facts | {
            "format_version": FORMAT_VERSION,
            "saved_at": time.time(),
            "sha256": digests,
            "bytes": sizes,
        }
        manifest[OWN_DIGEST] = _digest_of_facts(manifest)
        (partial / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        folders = {path.parent for path in files} | {partial}
        sync(*(path for path in files if not known[path]), *folders, partial / MANIFEST)
        if folder.exists():
            _move_away(folder, replaced)
        move(partial, folder)
        sync(folder.parent)
    except OSError as error:
        if is_out_of_room(error):
            raise OutOfRoomError(
                f"There is no room to write {folder}: {error.strerror or 'the disk is full'}."
            ) from None
        raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    shutil.rmtree(replaced, ignore_errors=True)


def _move_away(folder: Path, aside: Path) -> None:
    known = {Path(name).parts[0] for name in _listed_files(folder)} | {MANIFEST}
    if strangers := sorted(path.name for path in folder.iterdir() if path.name not in known):
        raise StorageError(f"{folder} holds {strangers[0]}, which is not part of its checkpoint. Save elsewhere.")
    shutil.rmtree(aside, ignore_errors=True)
    move(folder, aside)


def remove_leftovers(trial_folder: Path) -> None:
    """Remove what a kill left half written."""
    for leftover in (*trial_folder.glob(".checkpoint_*"), *trial_folder.glob(".inherited_*")):
        shutil.rmtree(leftover, ignore_errors=True)


def checkpoints_after(trial_folder: Path, iteration: int) -> list[Path]:
    """Those on disk, oldest first. A trial's own folder of such a name has no manifest."""
    later = [path for path in trial_folder.glob("checkpoint_*") if _number(path) > iteration]
    return sorted((path for path in later if any((path / name).exists() for name in (MANIFEST, STATE))), key=_number)


def _number(checkpoint: Path) -> int:
    digits = checkpoint.name.removeprefix("checkpoint_")
    return int(digits) if digits.isdecimal() else -1


def _listed_files(folder: Path) -> dict[str, str]:
    return read_facts(folder)["sha256"] if (folder / MANIFEST).exists() else {}


def read_facts(folder: Path) -> dict[str, Any]:
    """The manifest, with no look at the other files."""
    from covey.store.shapes import require_shape

    if not (folder / MANIFEST).is_file():
        raise DamagedError(f"{folder} is damaged or is no checkpoint: {MANIFEST} is missing.")
    manifest = read_versioned(folder / MANIFEST)
    require_shape("manifest", manifest, folder / MANIFEST)
    if manifest["format_version"] == 1:  # it has no checksum of its own
        is_intact = manifest.get("metrics", {}).get("training_iteration") in (None, manifest["iteration"])
    else:
        is_intact = manifest.get(OWN_DIGEST) == _digest_of_facts(manifest)
    if not is_intact:
        raise DamagedError(f"{folder} is damaged: {MANIFEST} has been altered.")
    return manifest


def read_manifest(folder: Path, trust_sizes: bool = False, skip_segments: bool = False) -> dict[str, Any]:
    """The manifest, once every file that it lists has proved intact. `trust_sizes` spares reading them."""
    manifest = read_facts(folder)
    sizes = manifest.get("bytes", {}) if trust_sizes else {}
    for name, digest in manifest["sha256"].items():
        if skip_segments and is_segment(name):
            continue
        path = inside(folder, name)
        if not path.is_file():
            raise DamagedError(f"{folder} is damaged: {name} is missing.")
        if path.stat().st_size != sizes.get(name) and _digest(path) != digest:
            raise DamagedError(f"{folder} is damaged: {name} fails its checksum.")
    return manifest


def existing_path(given: str | os.PathLike[str]) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise StorageError(f"A checkpoint is given as its path or as a Checkpoint; got {given!r}.")
    local = on_disk(os.fspath(local_copy(given)))
    path = Path(os.path.expanduser(local)).absolute()  # noqa: PTH111 (it leaves an unknown ~name as it is)
    if not os.path.exists(path):  # noqa: PTH110 (it does not raise for a name that no file can have)
        raise StorageError(f"There is no checkpoint at {path}: no such file or folder.")
    return path


def locate_checkpoint(given: str | os.PathLike[str], holding: str = MANIFEST) -> Path:
    """The checkpoint at `given`, which may also be a file in it. Of a folder with several, the one saved last."""
    path = existing_path(given)
    if path.is_file():
        if (path.parent / holding).exists():
            return path.parent
        if path.suffix == ".zip":
            raise StorageError(f"{path} is a zip file. If Stable-Baselines3 wrote it, convert it with covey import.")
        path = path.parent
    while True:
        candidates = [child for child in path.glob("checkpoint_*") if _number(child) >= 0]
        if (path / holding).exists():  # `save` may have put later ones inside what `save_to_path` made
            listed = {Path(name).parts[0] for name in _listed_files(path)} if candidates else set()
            candidates = [path, *(child for child in candidates if child.name not in listed)]
        trials = [] if candidates else [params.parent for params in path.glob("*/params.json")]
        if not candidates and len(trials) != 1:
            raise StorageError(_why_no_checkpoint(path, holding))
        chosen = _saved_last(candidates) if candidates else trials[0]
        if chosen == path:
            return path
        path = chosen


def _saved_last(checkpoints: list[Path]) -> Path:
    """A trial's are in the order of their numbers. Elsewhere, a shorter run may have been saved after a longer one."""
    if len(checkpoints) == 1 or (checkpoints[0].parents[1] / HEADER).exists():
        return max(checkpoints, key=_number)
    return max(checkpoints, key=lambda folder: (_saved_at(folder), _number(folder)))


def _saved_at(checkpoint: Path) -> float:
    try:
        return float(read_facts(checkpoint).get("saved_at", 0))
    except StorageError:  # if it is the last, loading it says what is wrong, and no older one stands in
        return checkpoint.stat().st_mtime


def _why_no_checkpoint(path: Path, holding: str) -> str:
    if any(path.glob("*.pkl")) and not (path / MANIFEST).exists():
        return f"{path} looks like one of Ray's pickled checkpoints. If RLlib wrote it, convert it with covey import."
    if (path / MANIFEST).exists() and holding in _listed_files(path):
        return f"{path} is damaged: {holding} is missing."
    if any(path.glob("*/checkpoint_*")):
        return f"{path} holds several trials. Give one trial's folder or checkpoint: covey status names the best."
    return f"{path} is not a checkpoint of this kind: it has no {holding}."
