"""An experiment's folder: its header, its append-only journal, and the lock that admits one driver."""

import contextlib
import json
import math
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from covey.common import secrets
from covey.common.errors import StorageError
from covey.common.notices import notify
from covey.common.spelled import Spellings
from covey.common.wording import listed
from covey.store import files, values
from covey.store.lock import Lock
from covey.store.names import HEADER, JOURNAL, LOCK
from covey.store.records import RESULTS, SavedCheckpoint, Status, TrialRecord
from covey.store.remote import local_copy
from covey.store.secrets_file import keep_secrets, load_secrets

_TIME_SUFFIX = r"_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d"


def dated(stem: str) -> str:
    return f"{stem}_{time.strftime('%Y-%m-%d_%H-%M-%S')}"


def is_experiment(folder: Path) -> bool:
    return (folder / HEADER).is_file()


def read_header(folder: Path) -> dict[str, Any]:
    from covey.store.shapes import require_shape

    header = files.read_versioned(folder / HEADER)
    require_shape("header", header, folder / HEADER)
    return header


def earlier_runs(root: Path, stem: str, is_dated: bool) -> list[Path]:
    """The experiments that were stored under this name, newest first."""
    pattern = re.compile(re.escape(stem) + (_TIME_SUFFIX if is_dated else "") + r"(_\d+)?")
    named = [path for path in root.glob("*") if pattern.fullmatch(path.name)]
    for path in named:
        if (path / JOURNAL).exists() and not is_experiment(path):
            notify(f"{path} has lost its {HEADER}, so it cannot be opened or resumed. Its checkpoints can be loaded.")
    headers = {path: read_header(path) for path in named if is_experiment(path)}
    # "sweep_2" is a second run of "sweep" only if it was started under that name.
    found = [path for path in headers if is_dated or path.name == stem or headers[path]["name"] == stem]
    return sorted(found, key=lambda path: headers[path]["created"], reverse=True)


class StoredExperiment:
    """A folder as it was when read. Opening one runs no code and writes nothing."""

    def __init__(self, folder: str | os.PathLike[str], new_header: dict[str, Any] | None = None) -> None:
        self.folder = Path(files.on_disk(os.fspath(local_copy(folder)))).expanduser().absolute()
        if not is_experiment(self.folder):
            inner = max(self.folder.glob(f"*/{HEADER}"), key=lambda path: path.stat().st_mtime, default=None)
            hint = f" The newest one inside it is {inner.parent}." if inner else ""
            raise StorageError(f"{self.folder} is not an experiment's folder: it has no {HEADER}.{hint}")
        self.header = new_header or read_header(self.folder)
        load_secrets(self.folder)
        secrets.note(values.decode(self.header["settings"]["space"]))  # earlier versions stored them as they were
        self.settings: dict[str, Any] = self.header["settings"]  # as the latest run had them
        self.trials: dict[int, TrialRecord] = {}  # by number, those that have started
        self.holds_code: set[int] = set()  # the trials whose config holds code or a secret
        self.journal_bytes, self.trained_at = 0, 0.0  # the time when a checkpoint was last saved
        self.last_heard = math.inf  # the time of the journal's last entry
        self.was_ended_by_rule = False  # by a time budget or a Stopper, before all of its trials had run
        self.halt_reasons: set[str] = set()  # a trial that ended for one of these was cut short
        self.is_live = self._is_locked()
        on_disk = {path.parent for path in self.folder.glob(f"*/{RESULTS}")}  # first, since a driver may add more
        if not new_header:
            self._read_journal()
        if unlisted := sorted(on_disk - {trial.folder for trial in self.trials.values()}):
            names = listed((path.name for path in unlisted), most=3)
            notify(
                f"{self.folder / JOURNAL} is cut short or missing: it lacks {names}. "
                "A resume takes up what it can of their work, and deletes none."
            )

    def _read_journal(self) -> None:
        from covey.store.shapes import require_entry

        journal = self.folder / JOURNAL
        for line, (entry, self.journal_bytes) in enumerate(files.json_lines(journal), 1):
            require_entry(entry, f"{journal}, line {line},")
            try:
                self._apply(entry)
            except (LookupError, TypeError):
                raise files.DamagedError(f"{journal}, line {line}, is damaged, or a line before it is gone.") from None
        for trial in self.trials.values():
            if trial.status is Status.RUNNING and not self.is_live:
                trial.status, trial.stop_reason = Status.INTERRUPTED, "its driver was killed"
                self.last_heard = math.inf  # it may have run on for any time

    def _is_locked(self) -> bool:
        return Lock(self.folder / LOCK).is_held_elsewhere()

    @property
    def algorithm(self) -> str | None:
        """The name of its trainable, if that is one of covey's own. Format version 1 had only PPO."""
        name: str = self.settings["trainable"]
        return name if self.settings.get("is_built_in", name == "PPO") else None

    @property
    def spellings(self) -> Spellings:
        stored = self.settings.get("spellings")
        return Spellings(stored["keys"], stored["written"]) if stored else Spellings()

    def _apply(self, entry: dict[str, Any]) -> None:
        self.last_heard = entry["time"]
        if entry["event"] == "checkpoint_saved":
            self.trained_at = entry["time"]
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
                number,
                entry["id"],
                entry["name"],
                folder,
                config,
                parameters,
                group,
                number,
                self.settings["trainable"],
                shows_newest=bool(self.settings.get("algorithm_class")),
                stands_by_best=bool(self.settings.get("judges_checkpoints")),
            )
            self.trials[number].use_spellings(self.spellings)
        elif "trial" in entry:
            self.trials[entry["trial"]].apply(entry)
        if entry["event"] in ("trial_created", "trial_exploited"):
            config = entry["config"]
            if values.code_in(config) or (secrets.are_noted() and values.with_secrets_masked(config) != config):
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
        self._journal: IO[bytes] | None = None
        self._followers: list[Callable[[dict[str, Any]], None]] = []
        self._lock = Lock(folder / LOCK)
        if not self._lock.acquire(1):  # it waits a moment, since a reader takes the lock to see whether it is free
            raise BusyError(f"Another process is running the experiment in {folder}. Wait for it, or stop it.")
        try:
            if new_header:
                if is_experiment(folder):
                    raise BusyError(f"{folder} was just taken by another run.")
                header = {"format_version": files.FORMAT_VERSION, "created": time.time(), **new_header}
                with files.replacing(folder / HEADER) as file:
                    json.dump(header, file, indent=1)
                keep_secrets(folder, json.dumps(header))
            super().__init__(folder, new_header and header)
            self._journal = files.open_to_append(folder / JOURNAL, self.journal_bytes)
        except BaseException:
            self.close()
            raise

    @classmethod
    def create(cls, root: Path, name: str, header: dict[str, Any]) -> "ExperimentWriter":
        while True:
            folder = files.unused_folder(root, name)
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
        secrets.note(trial.config)  # a searcher or sample_from may have made a new one
        names = {"id": trial.trial_id, "name": trial.name, "folder": trial.folder.name, "group": trial.group}
        stored = {"config": values.encode(trial.config), "parameters": values.encode(trial.parameters)}
        self._append("trial_created", trial, names | stored)
        self.trials[trial.number] = trial

    def _append(self, event: str, trial: TrialRecord | None, facts: dict[str, Any]) -> dict[str, Any]:
        assert self._journal is not None
        entry = {"event": event, "time": round(time.time(), 3), **({"trial": trial.number} if trial else {}), **facts}
        line = json.dumps(entry)
        keep_secrets(self.folder, line)
        files.append(self._journal, line.encode() + b"\n")
        for follower in self._followers:
            follower(entry)
        return entry

    def add_checkpoint(
        self,
        trial: TrialRecord,
        folder: Path,
        iteration: int,
        score: float,
        is_recovery: bool,
        is_complete: bool,
        merit: tuple[float, ...] = (),
    ) -> None:
        facts: dict[str, Any] = {"merit": list(merit)} if merit else {}
        facts |= {"score": None if math.isnan(score) else score, "is_recovery": is_recovery, "is_complete": is_complete}
        self.write("checkpoint_saved", trial, folder=folder.name, iteration=iteration, **facts)

    def drop_checkpoints(self, trial: TrialRecord, dropped: list[SavedCheckpoint]) -> None:
        """The journal reaches the disk first, so that it never names a checkpoint that is gone."""
        dropped = list(dropped)  # it may be the trial's own list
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
