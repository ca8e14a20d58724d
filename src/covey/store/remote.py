"""Experiments in a bucket or another remote store. covey works on a local copy, which is kept in step with it."""

import collections
import contextlib
import json
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from covey.common.errors import ConfigError, StorageError
from covey.common.notices import notify
from covey.common.secrets import without_secrets
from covey.store import files
from covey.store.lock import Lock
from covey.store.names import HEADER, JOURNAL, LOCK, MANIFEST, SECRETS, default_storage
from covey.store.segments import is_intact, is_segment, link_or_copy

DRIVER = "driver.txt"  # in the store: a random id of the run that may write there
COPY = ".copy.json"  # in a local copy: where it is from, that id, and whether it was written here
TRANSFERS = 8  # at once
WRITE_SECONDS = 120.0  # of silence, before S3's client sends a part again


@dataclass(frozen=True)
class Remote:
    """A folder in a store, and its local copy."""

    filesystem: Any = field(repr=False)  # one of pyarrow's
    path: str
    address: str  # for people, so without credentials
    local: Path
    for_writing: Any = field(default=None, repr=False)  # a more patient file system, if there is one

    def __truediv__(self, name: str) -> "Remote":
        base, mark, query = self.address.partition("?")
        address = f"{base.rstrip('/')}/{name}{mark}{query}"
        return replace(self, path=f"{self.path}/{name}", address=address, local=self.local / name)

    @contextlib.contextmanager
    def reached(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"Cannot use {self.address}: {without_secrets(str(error))}") from None

    def listing(self, recursive: bool = True) -> dict[str, Any]:
        """pyarrow's FileInfo by relative path: of all files, or else of what is directly inside."""
        from pyarrow import fs

        found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive))
        start = len(self.path.lstrip("/")) + 1
        return {info.path.lstrip("/")[start:]: info for info in found if info.is_file or not recursive}

    def read(self, name: str) -> bytes | None:
        try:
            with self.filesystem.open_input_stream(f"{self.path}/{name}", compression=None) as stream:
                return bytes(stream.read())
        except FileNotFoundError:
            return None

    def writing(self, name: str) -> Any:
        self._make_room_for(name)
        return (self.for_writing or self.filesystem).open_output_stream(f"{self.path}/{name}", compression=None)

    def copy(self, name: str, new_name: str) -> None:
        self._make_room_for(new_name)
        (self.for_writing or self.filesystem).copy_file(f"{self.path}/{name}", f"{self.path}/{new_name}")

    def _make_room_for(self, name: str) -> None:
        if self.filesystem.type_name not in ("s3", "gcs"):  # which have no folders
            self.filesystem.create_dir(f"{self.path}/{name}".rpartition("/")[0])

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_file(f"{self.path}/{name}")

    def download(self, name: str, info: Any) -> None:
        """Unless the copy has its size and time."""
        target, stamp = files.inside(self.local, name), info.mtime_ns
        if target.is_file() and (target.stat().st_size, target.stat().st_mtime_ns) == (info.size, stamp):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with (
            contextlib.suppress(FileNotFoundError),  # a live run has dropped it since
            files.replacement(target) as partial,
            self.filesystem.open_input_stream(info.path, compression=None) as stream,
        ):
            with partial.open("wb") as file:
                shutil.copyfileobj(stream, file, 2**22)
            if stamp:
                os.utime(partial, ns=(stamp, stamp))


_known: dict[Path, Remote] = {}  # by local copy


def is_address(given: Any) -> bool:
    return isinstance(given, str) and bool(re.match(r"(?!file:)[A-Za-z][\w+.-]+://", given))


def connect(address: str, filesystem: Any = None, local: Path | None = None) -> Remote:
    """`address` is a URI, or a path in `filesystem`, which is pyarrow's or fsspec's."""
    shown = without_secrets(address)
    try:
        from pyarrow import fs
    except ImportError:
        raise ConfigError(f"Results in {shown} need pyarrow. Run: pip install 'covey[remote]'") from None
    if filesystem is None:
        try:
            filesystem, path = fs.FileSystem.from_uri(address)
        except (ValueError, OSError, ImportError, NotImplementedError) as error:
            problem = without_secrets(str(error).replace(address, shown))
            raise StorageError(f"Cannot open {shown}: {problem}. For other stores, pass storage_filesystem.") from None
    else:
        path = address.rpartition("://")[2]
        if not isinstance(filesystem, fs.FileSystem):
            if not hasattr(filesystem, "protocol"):
                raise ConfigError(
                    f"storage_filesystem must be pyarrow's or fsspec's; got a {type(filesystem).__name__}."
                )
            filesystem = fs.PyFileSystem(fs.FSSpecHandler(filesystem))
    parts = [files.safe_name(part, 200) for part in (filesystem.type_name, *path.split("/")) if part]
    local = local or default_storage().joinpath("remote", *parts)
    remote = Remote(filesystem, path.rstrip("/"), shown, local, _patient(filesystem))
    _known[remote.local] = remote
    return remote


def _patient(filesystem: Any) -> Any:
    """The same S3 store with a longer timeout, unless the user has set one.

    The default is 3 s. On a slow link, a part takes longer than that to drain from the network's buffers, and would be
    sent again without end.
    """
    if filesystem.type_name != "s3":
        return None
    rebuild, (options,) = filesystem.__reduce__()  # pyarrow has no other way to read its options
    if (options.get("request_timeout") or 0) > 0:
        return None
    return rebuild(options | {"request_timeout": WRITE_SECONDS})


def storage_folder(storage_path: str | os.PathLike[str] | None) -> Path:
    """The local folder that experiments go into. For a remote store's address, that is its copy."""
    if storage_path is None:
        return default_storage()
    if is_address(storage_path):
        return connect(os.fspath(storage_path)).local
    return Path(os.fspath(storage_path).removeprefix("file://")).expanduser().absolute()


def remote_of(folder: Path) -> Remote | None:
    """Where a folder belongs, if this process has been given that place."""
    for parent in (folder, *folder.parents):
        if remote := _known.get(parent):
            return remote if parent == folder else remote / folder.relative_to(parent).as_posix()
    return None


def shown(folder: Path) -> str:
    return remote.address if (remote := remote_of(folder)) else str(folder)


def local_copy(given: Any, filesystem: Any = None, with_checkpoints: bool = True) -> Any:
    """The up-to-date copy of a remote experiment, trial or checkpoint. Anything else is returned as it is."""
    if not (is_address(given) or filesystem):
        return given
    remote = connect(os.fspath(given), filesystem)
    if not fetch(remote, with_checkpoints):
        raise StorageError(f"There is nothing at {remote.address}.")
    return remote.local


def fetch_headers(root: Remote, stem: str) -> None:
    """So that a new experiment takes no name that the store has, and that a resume finds its own."""
    with root.reached():
        for name in root.listing(recursive=False):
            remote = root / name
            if name.startswith(stem) and not remote.local.exists() and (header := remote.read(HEADER)):
                remote.local.mkdir(parents=True)
                note_copy(remote.local, remote.address, "", is_origin=False)
                (remote.local / HEADER).write_bytes(header)


def copy_facts(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / COPY).read_bytes())) if (folder / COPY).is_file() else {}


def note_copy(folder: Path, address: str, driver: str, is_origin: bool) -> None:
    with files.replacing(folder / COPY) as file:
        json.dump({"address": address, "driver": driver, "is_origin": is_origin}, file)


def fetch(remote: Remote, with_checkpoints: bool = True) -> bool:
    """Bring the local copy up to date. Returns whether there is anything."""
    experiment = next((p for p in (remote.local, *remote.local.parents) if (p / HEADER).is_file()), None)
    if experiment and Lock(experiment / LOCK).is_held_elsewhere():
        return remote.local.exists()
    with remote.reached():
        driver, journal = (remote.read(DRIVER) or b"").decode(), remote.read(JOURNAL)
        listing, facts = remote.listing(), copy_facts(remote.local)
        if not listing or (facts.get("is_origin") and facts["driver"] == driver):  # then the copy is the newer
            return remote.local.exists()
        if HEADER in listing:
            _make_way(remote, facts, journal or b"", listing)
            note_copy(remote.local, remote.address, driver, is_origin=False)
        wanted = [name for name in _whole(listing, with_checkpoints) if name not in (DRIVER, JOURNAL)]
        _download(remote, {name: listing[name] for name in wanted})
        if journal is not None:  # as it was before the listing, so it names nothing that came later
            with files.replacement(remote.local / JOURNAL) as partial:
                partial.write_bytes(journal)
    return True


def _download(remote: Remote, wanted: dict[str, Any]) -> None:
    """`wanted` is part of a listing. A segment comes once, however many checkpoints hold it."""
    twins = collections.defaultdict(list)
    for name in sorted(filter(is_segment, wanted)):
        twins[name.rpartition("/")[2]].append(name)

    def download_segment(segment: str) -> None:
        paths = [files.inside(remote.local, name) for name in twins[segment]]
        source = next(filter(is_intact, paths), None)
        for name, path in zip(twins[segment], paths, strict=True):
            if source is None:  # a copy that is damaged in the store must not spread to the other checkpoints
                path.unlink(missing_ok=True)
                remote.download(name, wanted[name])
                if is_intact(path):
                    source = path
        if source:
            for path in paths:
                _share(source, path)

    in_parallel(download_segment, twins)
    in_parallel(lambda name: remote.download(name, wanted[name]), [name for name in wanted if not is_segment(name)])


def _share(source: Path, target: Path) -> None:
    if not (target.exists() and target.samefile(source)):
        target.parent.mkdir(parents=True, exist_ok=True)
        with files.replacement(target) as partial:
            partial.unlink(missing_ok=True)  # a kill may have left one
            link_or_copy(source, partial)


def in_parallel(transfer: Callable[[str], object], names: Iterable[str]) -> None:
    """Raises the first error. Unlike an executor's, the threads are daemons, so a silent store blocks no exit."""
    waiting = collections.deque(names)
    errors: list[Exception] = []

    def work() -> None:
        while not errors:
            try:
                name = waiting.popleft()
            except IndexError:
                return
            try:
                transfer(name)
            except Exception as error:
                errors.append(error)

    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(TRANSFERS, len(waiting)))]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        waiting.clear()  # after Ctrl-C
    if errors:
        raise errors[0]


def _make_way(remote: Remote, facts: dict[str, Any], journal: bytes, listing: dict[str, Any]) -> None:
    folder = remote.local
    own = (folder / JOURNAL).read_bytes() if (folder / JOURNAL).is_file() else b""
    if facts.get("is_origin", True) and not journal.startswith(own):
        files.move(folder, aside := files.unused_folder(folder.parent, f"set_aside_{folder.name}"))
        notify(f"{remote.address} was carried on elsewhere. What this machine had not sent to it is now in {aside}.")
        if (aside / SECRETS).is_file():  # the store never has it
            folder.mkdir()
            (folder / SECRETS).touch(0o600)
            shutil.copyfile(aside / SECRETS, folder / SECRETS)
    folder.mkdir(parents=True, exist_ok=True)
    for manifest in folder.glob(f"*/*/{MANIFEST}"):
        if manifest.relative_to(folder).as_posix() not in listing:
            shutil.rmtree(manifest.parent)


def _whole(listing: Iterable[str], with_checkpoints: bool) -> Iterator[str]:
    """A checkpoint's manifest is sent last, so one without it was cut off."""
    names = set(listing)
    for name in names:
        inside = re.match(r"(.*/)?(checkpoint|inherited)_\d{6,}/", name)
        if not inside or (inside[0] + MANIFEST in names and (with_checkpoints or name == inside[0] + MANIFEST)):
            yield name
