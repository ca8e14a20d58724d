"""Sending a running experiment to its remote store. Training never waits for that."""

import os
import secrets
import shutil
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from covey.common.errors import StorageError
from covey.common.nested import Metrics
from covey.common.notices import notify
from covey.common.secrets import without_secrets
from covey.experiment.events import Subscriber
from covey.experiment.run import ExperimentRun
from covey.store.names import JOURNAL, MANIFEST
from covey.store.records import TrialRecord
from covey.store.remote import DRIVER, TRANSFERS, Remote, note_copy
from covey.store.segments import is_segment, link_or_copy

STAGING = ".uploading"
LEAST_PAUSE_SECONDS, RETRY_SECONDS = 2.0, 1.0
Stamp = tuple[int, int]  # a file's size and time


class _TakenOver(Exception):
    pass


class Uploader(Subscriber):
    """The driver's thread links what has changed into a staging folder, and another thread sends it.

    The journal goes after the files that it names, and deletions go last. So whenever the run is killed, the store
    holds a state that a kill could have left on the local disk.
    """

    def __init__(self, run: ExperimentRun, remote: Remote) -> None:
        self._store, self._remote, self._rules = run.store, remote, run.spec.uploads
        self._staging, self._driver = remote.local / STAGING, secrets.token_hex(8)
        with remote.reached():  # a store that cannot be written is refused before anything runs
            there = remote.listing()
            with remote.writing(DRIVER) as stream:
                stream.write(self._driver.encode())
        note_copy(remote.local, remote.address, self._driver, is_origin=True)
        self._sent: dict[str, dict[str, Stamp]] = {}  # by top-level name, then by path
        for name, info in there.items():
            self._sent.setdefault(name.partition("/")[0], {})[name] = info.size, info.mtime_ns or 0
        self._sent.pop(DRIVER, None)
        self._changed = {path.name for path in remote.local.iterdir()}
        self._thread: threading.Thread | None = None
        self._problem: Exception | None = None
        self._due = self._earliest = self._progress_at = time.monotonic()
        run.store.follow(self._hear)

    def _hear(self, entry: dict[str, Any]) -> None:
        if trial := self._store.trials.get(entry.get("trial", -1)):
            self._changed.add(trial.folder.name)
        if entry["event"] == "checkpoint_saved" and self._rules.on_checkpoint:
            self._due = 0

    def on_result(self, trial: TrialRecord, result: Metrics) -> None:
        self._changed.add(trial.folder.name)

    def on_tick(self) -> None:
        if self._thread and not self._thread.is_alive():
            self._thread = None
            if isinstance(self._problem, _TakenOver):
                raise StorageError(f"Another run has resumed {self._remote.address}, so this one is stopped.")
            if self._problem:
                notify(f"{self._trouble()} Training goes on, and covey keeps trying.", "uploading")
        if not self._thread and time.monotonic() >= max(self._due, self._earliest):
            self._begin(self._changed)

    def _trouble(self) -> str:
        return f"Results are not reaching {self._remote.address}: {without_secrets(str(self._problem)).rstrip('.')}."

    def on_end(self) -> None:
        self._progress_at, is_last = time.monotonic(), False
        while time.monotonic() - self._progress_at < self._rules.patience_seconds:
            if self._thread and self._thread.is_alive():
                self._thread.join(0.1)
            elif isinstance(self._problem, _TakenOver) or (is_last and not self._problem):
                return
            else:
                time.sleep(RETRY_SECONDS if is_last else 0)
                self._begin(path.name for path in self._remote.local.iterdir())
                is_last = True
        self._problem = self._problem or TimeoutError("it does not answer")
        notify(f"{self._trouble()} They are whole in {self._remote.local}. Resume the run here to send them.")

    def _begin(self, tops: Iterable[str]) -> None:
        tops, self._changed, self._due = set(tops), set(), time.monotonic() + self._rules.period_seconds
        shutil.rmtree(self._staging, ignore_errors=True)
        found = {top: dict(self._stage(top)) for top in tops - {JOURNAL} if not top.startswith(".")}
        journal = (self._remote.local / JOURNAL).read_bytes()
        self._thread = threading.Thread(target=self._try_to_send, args=(found, journal), daemon=True)
        self._thread.start()

    def _stage(self, top: str) -> Iterator[tuple[str, Stamp]]:
        """A link outlasts a checkpoint that is dropped while it is on its way."""
        sent = self._sent.get(top, {})
        for path in _files(self._remote.local / top):
            name = path.relative_to(self._remote.local).as_posix()
            try:
                status = path.stat()
                if sent.get(name) != (stamp := (status.st_size, status.st_mtime_ns)):
                    (self._staging / name).parent.mkdir(parents=True, exist_ok=True)
                    link_or_copy(path, self._staging / name)
            except FileNotFoundError:  # a trial's own file
                continue
            yield name, stamp

    def _try_to_send(self, found: dict[str, dict[str, Stamp]], journal: bytes) -> None:
        started = time.monotonic()
        try:
            self._send(found, journal)
            self._problem = None
        except Exception as error:
            self._problem, self._due = error, 0
            self._changed.update(found)
        shutil.rmtree(self._staging, ignore_errors=True)
        self._earliest = time.monotonic() + max(LEAST_PAUSE_SECONDS, min(time.monotonic() - started, 10))

    def _send(self, found: dict[str, dict[str, Stamp]], journal: bytes) -> None:
        remote = self._remote
        if remote.read(DRIVER) not in (None, self._driver.encode()):
            raise _TakenOver
        old = {name: stamp for top in found for name, stamp in self._sent.setdefault(top, {}).items()}
        new = {name: stamp for own in found.values() for name, stamp in own.items()}
        segments = {Path(name).name: name for name in old if _is_segment(name)}

        def send(name: str) -> None:
            if _is_segment(name) and (twin := segments.get(Path(name).name)):
                if twin != name:  # a segment is named after its checksum, and travels once
                    remote.copy(twin, name)
            else:
                with (self._staging / name).open("rb") as file, remote.writing(name) as stream:
                    while block := file.read(2**22):
                        stream.write(block)
                        self._progress_at = time.monotonic()
            self._sent[name.partition("/")[0]][name] = new[name]

        changed = [name for name, stamp in new.items() if old.get(name) != stamp]
        _in_parallel(send, [name for name in changed if not name.endswith(MANIFEST)])
        _in_parallel(send, [name for name in changed if name.endswith(MANIFEST)])
        with remote.writing(JOURNAL) as stream:
            stream.write(journal)
        for name in sorted(old.keys() - new.keys(), key=lambda name: not name.endswith(MANIFEST)):
            del self._sent[name.partition("/")[0]][name]
            remote.delete(name)


def _in_parallel(function: Any, names: Sequence[str]) -> None:
    pool = ThreadPoolExecutor(TRANSFERS)
    try:
        list(pool.map(function, names))
    finally:
        pool.shutdown(cancel_futures=True)


def _is_segment(name: str) -> bool:
    return is_segment("/".join(name.split("/")[-2:]))


def _files(top: Path) -> Iterator[Path]:
    """Hidden ones are covey's half-written checkpoints and locks, unless they are inside a checkpoint."""
    yield from [top] if top.is_file() else []
    for folder, folders, names in os.walk(top):
        if not any(part.startswith(("checkpoint_", "inherited_")) for part in Path(folder).relative_to(top).parts):
            folders[:], names = ([name for name in group if name[0] != "."] for group in (folders, names))
        yield from (Path(folder, name) for name in names)
