"""An experiment's folder: its header, its append-only journal, and the lock that admits one driver."""

import contextlib
import itertools
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from covey.common.errors import StorageError
from covey.store import files, values
from covey.store.records import SavedCheckpoint, Status, TrialRecord

HEADER, JOURNAL, LOCK = "experiment.json", "journal.jsonl", ".lock"
_TIME_SUFFIX = r"_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d"


def default_storage() -> Path:
    return Path(os.environ.get("COVEY_STORAGE_PATH") or "~/covey_results").expanduser().absolute()


def dated(stem: str) -> str:
    return f"{stem}_{time.strftime('%Y-%m-%d_%H-%M-%S')}"


def is_experiment(folder: Path) -> bool:
    return (folder / HEADER).is_file()


def unused_folder(root: Path, name: str) -> Path:
    """A new run never goes into a folder that holds anything."""
    candidates = (root / (name if number == 1 else f"{name}_{number}") for number in itertools.count(1))
    return next(path for path in candidates if not path.exists() or (path.is_dir() and not any(path.iterdir())))


def earlier_runs(root: Path, stem: str, is_dated: bool) -> list[Path]:
    """The experiments that were stored under this name, newest first."""
    pattern = re.compile(re.escape(stem) + (_TIME_SUFFIX if is_dated else "") + r"(_\d+)?")
    found = [path for path in root.glob("*") if pattern.fullmatch(path.name) and is_experiment(path)]
    headers = {path: files.read_versioned(path / HEADER) for path in found}
    # "sweep_2" is a second run of "sweep" only if it was started under that name.
    found = [path for path in found if is_dated or path.name == stem or headers[path].get("name") == stem]
    return sorted(found, key=lambda path: headers[path]["created"], reverse=True)


class StoredExperiment:
    """A folder as it was when read. Opening one runs no code and writes nothing."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().absolute()
        if not is_experiment(self.folder):
            inner = max(self.folder.glob(f"*/{HEADER}"), key=lambda path: path.stat().st_mtime, default=None)
            hint = f" The newest one inside it is {inner.parent}." if inner else ""
            raise StorageError(f"{self.folder} is not an experiment's folder: it has no {HEADER}.{hint}")
        self.header = files.read_versioned(self.folder / HEADER)
        self.settings: dict[str, Any] = self.header["settings"]  # as the latest run had them
        self.trials: dict[int, TrialRecord] = {}  # by number, those that have started
        self.holds_code: set[int] = set()  # the trials whose config does
        self.journal_bytes = 0
        self.was_ended_by_rule = False  # by a time budget or a Stopper, before all of its trials had run
        self.halt_reasons: set[str] = set()  # a trial that ended for one of these was cut short
        self.is_live = self._is_locked()
        for entry, self.journal_bytes in files.json_lines(self.folder / JOURNAL):  # noqa: B020
            try:
                self._apply(entry)
            except (KeyError, IndexError, TypeError, ValueError):
                raise files.DamagedError(
                    f"{self.folder / JOURNAL} is damaged near byte {self.journal_bytes}."
                ) from None
        for trial in self.trials.values():
            if trial.status is Status.RUNNING and not self.is_live:
                trial.status, trial.stop_reason = Status.INTERRUPTED, "its driver was killed"

    def _is_locked(self) -> bool:
        from filelock import FileLock, Timeout

        try:
            if (self.folder / LOCK).exists():
                with FileLock(self.folder / LOCK, timeout=0):
                    pass
        except Timeout:
            return True
        except OSError:
            pass  # a folder that cannot be written has no driver
        return False

    def _apply(self, entry: dict[str, Any]) -> None:
        if entry["event"] == "run_started":
            self.settings, self.was_ended_by_rule = entry["settings"], False
        elif entry["event"] == "run_ended_by_rule":
            self.was_ended_by_rule = True
            self.halt_reasons.add(entry["reason"])
        elif entry["event"] == "trial_created":
            number, folder = entry["trial"], files.inside(self.folder, entry["folder"])
            config, parameters = values.decode(entry["config"]), values.decode(entry["parameters"])
            group = entry.get("group", number)
            self.trials[number] = TrialRecord(
                number, entry["id"], entry["name"], folder, config, parameters, group, number
            )
        elif "trial" in entry:
            self.trials[entry["trial"]].apply(entry)
        if values.code_in(entry.get("config")):
            self.holds_code.add(entry["trial"])

    def entries(self) -> Iterator[dict[str, Any]]:
        """The journal, read again."""
        return (entry for entry, _ in files.json_lines(self.folder / JOURNAL))

    def trial_id(self, number: int) -> str:
        return f"{self.header['id']}_{number:05d}"

    @property
    def is_finished(self) -> bool:
        ended = sum(trial.status in (Status.TERMINATED, Status.ERROR) for trial in self.trials.values())
        return ended == len(self.trials) and (ended == self.settings["total"] or self.was_ended_by_rule)


class ExperimentWriter(StoredExperiment):
    """The one driver's hold on a folder. Close it to let the next one in."""

    def __init__(self, folder: Path, new_header: dict[str, Any] | None = None) -> None:
        from filelock import FileLock, Timeout

        self._journal: IO[bytes] | None = None
        self._followers: list[Callable[[dict[str, Any]], None]] = []
        self._lock = FileLock(folder / LOCK, timeout=0 if new_header else 1, thread_local=False)
        try:
            self._lock.acquire()  # it waits a moment, since a reader takes the lock to see whether it is free
        except Timeout:
            raise BusyError(
                f"Another process is running the experiment in {folder}. Wait for it, or stop it."
            ) from None
        try:
            if new_header:
                if is_experiment(folder):
                    raise BusyError(f"{folder} was just taken by another run.")
                with files.replacing(folder / HEADER) as file:
                    header = {"format_version": files.FORMAT_VERSION, "created": time.time(), **new_header}
                    json.dump(header, file, indent=1)
            super().__init__(folder)
            self._journal = files.open_to_append(folder / JOURNAL, self.journal_bytes)
        except BaseException:
            self.close()
            raise

    @classmethod
    def create(cls, root: Path, name: str, header: dict[str, Any]) -> "ExperimentWriter":
        while True:
            folder = unused_folder(root, name)
            try:
                folder.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(BusyError):
                    return cls(folder, header)
            except OSError as error:
                raise StorageError(
                    f"Cannot store results in {root}: {error.strerror}. Choose another storage path."
                ) from None

    def _is_locked(self) -> bool:
        return False  # by anyone else

    def follow(self, follower: Callable[[dict[str, Any]], None]) -> None:
        """Call it with every entry so far, and with each one from now on."""
        for entry in self.entries():
            follower(entry)
        self._followers.append(follower)

    def write(self, event: str, trial: TrialRecord | None = None, **facts: Any) -> None:
        self._apply(self._append(event, trial, facts))

    def add_trial(self, trial: TrialRecord) -> None:
        names = {"id": trial.trial_id, "name": trial.name, "folder": trial.folder.name, "group": trial.group}
        stored = {"config": values.encode(trial.config), "parameters": values.encode(trial.parameters)}
        self._append("trial_created", trial, names | stored)
        self.trials[trial.number] = trial

    def _append(self, event: str, trial: TrialRecord | None, facts: dict[str, Any]) -> dict[str, Any]:
        assert self._journal is not None
        entry = {"event": event, "time": round(time.time(), 3), **({"trial": trial.number} if trial else {}), **facts}
        files.append(self._journal, json.dumps(entry).encode() + b"\n")
        for follower in self._followers:
            follower(entry)
        return entry

    def drop_checkpoints(self, trial: TrialRecord, dropped: list[SavedCheckpoint]) -> None:
        """The journal reaches the disk first, so that it never names a checkpoint that is gone."""
        for saved in dropped:
            self.write("checkpoint_dropped", trial, folder=saved.path.name)
        files.sync(self.folder / JOURNAL)
        for saved in dropped:
            shutil.rmtree(saved.path, ignore_errors=True)

    def close(self) -> None:
        if self._journal:
            self._journal.close()
        self._lock.release()


class BusyError(StorageError):
    """Another driver has the folder."""
