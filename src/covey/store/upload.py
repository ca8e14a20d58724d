"""Bringing a remote store up to date with its local copy."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from covey.common.errors import StorageError
from covey.common.patience import Patience
from covey.store.names import HEADER, JOURNAL, MANIFEST, is_drivers, is_secrets_file
from covey.store.remote import DRIVER, Remote, in_parallel, note_copy
from covey.store.segments import is_segment, link_or_copy

STAGING = ".uploading"
BLOCK_BYTES = 2**20
Stamp = tuple[int, int]  # a file's size and time
Stamps = dict[str, dict[str, Stamp]]  # by top-level name, then by path


class TakenOverError(StorageError):
    """Another run writes to the store now."""


@dataclass(frozen=True)
class Batch:
    """Some top-level files and folders as they were at one moment, with the journal of that moment."""

    found: Stamps
    journal: bytes


class Upload:
    """`stage` links what has changed into a hidden folder, and `send` may then take its time, in another thread.

    The journal goes after the files that it names, and deletions go last. So whenever the run is killed, the store
    holds a state that a kill could have left on the local disk.
    """

    def __init__(self, remote: Remote, patience_seconds: float, with_artifacts: bool) -> None:
        self._remote, self._with_artifacts = remote, with_artifacts
        self._staging, self._driver = remote.local / STAGING, secrets.token_hex(8)
        self.patience = Patience(patience_seconds, lambda: remote.read(DRIVER))
        self.is_abandoned = False  # then no further file is sent, since the next run may have the folder
        self.deletion_error: OSError | None = None
        self._sent: Stamps = {}
        self._sent_journal = b""
        with remote.reached():  # a store that cannot be written is refused before anything runs
            there = remote.listing()
            with remote.writing(DRIVER) as stream:
                stream.write(self._driver.encode())
            note_copy(remote.local, remote.address, self._driver, is_origin=True)
            for name, info in there.items():
                self._note_sent(name, (info.size, info.mtime_ns or 0))
            in_parallel(self._recognise, [name for name in there if name.endswith(f"/{MANIFEST}")])

    def _note_sent(self, name: str, stamp: Stamp) -> None:
        self._sent.setdefault(_top(name), {})[name] = stamp

    def _recognise(self, manifest: str) -> None:
        """Take note of a checkpoint that an earlier run has sent. Its times differ there, but its checksums do not."""
        local, sent = self._remote.local / manifest, self._sent[_top(manifest)]
        if not local.is_file():
            return
        if sent[manifest] == _stamp(local) or self._remote.read(manifest) == local.read_bytes():
            for path in local.parent.rglob("*"):
                name = path.relative_to(self._remote.local).as_posix()
                if name in sent and sent[name][0] == path.stat().st_size:
                    sent[name] = _stamp(path)

    def stage(self, tops: Iterable[str]) -> Batch:
        """`tops` are names directly inside the experiment's folder."""
        shutil.rmtree(self._staging, ignore_errors=True)
        found = {top: dict(self._stage(top)) for top in tops if top != JOURNAL and not top.startswith(".")}
        return Batch(found, (self._remote.local / JOURNAL).read_bytes())

    def _stage(self, top: str) -> Iterator[tuple[str, Stamp]]:
        """A link outlasts a checkpoint that is dropped while it is on its way."""
        sent = self._sent.get(top, {})
        for path in _files(self._remote.local / top, self._with_artifacts):
            name = path.relative_to(self._remote.local).as_posix()
            try:
                stamp = _stamp(path)
                if sent.get(name) != stamp:
                    (self._staging / name).parent.mkdir(parents=True, exist_ok=True)
                    link_or_copy(path, self._staging / name)
            except FileNotFoundError:  # a trial's own file
                continue
            yield name, stamp

    def send(self, batch: Batch) -> None:
        try:
            self._send(batch)
        finally:
            if not self.is_abandoned:
                shutil.rmtree(self._staging, ignore_errors=True)

    def _send(self, batch: Batch) -> None:
        self._require_store()
        old = {name: stamp for top in batch.found for name, stamp in self._sent.setdefault(top, {}).items()}
        new = {name: stamp for stamps in batch.found.values() for name, stamp in stamps.items()}
        changed = [name for name, stamp in new.items() if old.get(name) != stamp]
        segments = [name for name in changed if is_segment(name)]
        manifests = [name for name in changed if name.endswith(MANIFEST)]
        others = [name for name in changed if not (is_segment(name) or name.endswith(MANIFEST))]
        in_parallel(lambda name: self._send_file(name, new[name]), others)
        self._send_segments({name: new[name] for name in segments})
        in_parallel(lambda name: self._send_file(name, new[name]), manifests)
        if batch.journal != self._sent_journal:
            self._require_store()  # again, since the files may have taken long
            with self.patience.transfer(len(batch.journal)), self._remote.writing(JOURNAL) as stream:
                stream.write(batch.journal)
            self._sent_journal = batch.journal
        self.patience.note_progress()
        self._delete(old.keys() - new.keys())

    def _require_store(self) -> None:
        if self.is_abandoned or self._remote.read(DRIVER) not in (None, self._driver.encode()):
            raise TakenOverError(f"Another run has resumed {self._remote.address}, so this one is stopped.")

    def _send_file(self, name: str, stamp: Stamp) -> None:
        if self.is_abandoned:
            return
        # pyarrow may hold the blocks back until the stream is closed, so only that counts as progress.
        with (
            self.patience.transfer(stamp[0]),
            (self._staging / name).open("rb") as file,
            self._remote.writing(name) as stream,
        ):
            while block := file.read(BLOCK_BYTES):
                stream.write(block)
                self.patience.note_answer()
        self._note_sent(name, stamp)
        self.patience.note_progress()

    def _send_segments(self, segments: dict[str, Stamp]) -> None:
        """Each travels once, whichever checkpoints and trials hold it. The store makes the further copies itself."""
        if not segments:
            return
        held = {
            _identity(name, stamp): name
            for stamps in self._sent.values()
            for name, stamp in stamps.items()
            if is_segment(name)
        }
        travelling = set()
        for name, stamp in segments.items():
            if _identity(name, stamp) not in held:
                held[_identity(name, stamp)] = name
                travelling.add(name)

        def copy(name: str) -> None:
            stamp = segments[name]
            twin = held[_identity(name, stamp)]
            try:
                if twin != name and not self.is_abandoned:
                    with self.patience.transfer(stamp[0]):
                        self._remote.copy(twin, name)
            except (OSError, NotImplementedError):  # the store cannot copy, or has lost the twin
                self._send_file(name, stamp)
            self._note_sent(name, stamp)
            self.patience.note_progress()

        in_parallel(lambda name: self._send_file(name, segments[name]), travelling)
        in_parallel(copy, segments.keys() - travelling)

    def _delete(self, names: Iterable[str]) -> None:
        """A store that allows no deletion still has every result, so that does not fail the upload."""
        try:
            for name in sorted(names, key=lambda name: not name.endswith(MANIFEST)):
                if not self.is_abandoned:
                    self._remote.delete(name)
                    del self._sent[_top(name)][name]
                    self.patience.note_progress()
        except OSError as error:
            self.deletion_error = error
        else:
            self.deletion_error = None


def _top(name: str) -> str:
    return name.partition("/")[0]


def _stamp(path: Path) -> Stamp:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _identity(name: str, stamp: Stamp) -> tuple[str, int]:
    """A segment is named after its checksum. The size tells it from one whose upload was cut off."""
    return name.rpartition("/")[2], stamp[0]


def _files(top: Path, with_artifacts: bool) -> Iterator[Path]:
    """Hidden ones are covey's half-written checkpoints and locks, unless they are inside a checkpoint."""
    if top.is_file() and not is_secrets_file(top):
        yield top
    for folder, folders, names in os.walk(top):
        here = Path(folder)
        is_in_checkpoint = any(part.startswith(("checkpoint_", "inherited_")) for part in here.relative_to(top).parts)
        is_trial = "params.json" in names and (here.parent / HEADER).exists()
        for entries in (folders, names):
            if not is_in_checkpoint:
                entries[:] = [name for name in entries if not name.startswith(".")]
            if is_trial and not with_artifacts:
                entries[:] = filter(is_drivers, entries)
        yield from (here / name for name in names if not is_secrets_file(here / name))
