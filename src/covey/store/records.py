"""What is known about a trial. The journal's entries are the only way that it changes."""

import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from covey.common.nested import Config, Metrics, as_number, flatten
from covey.common.tracebacks import Failure
from covey.store import values
from covey.store.files import inside, json_lines

RESULTS = "result.json"


class Status(enum.StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    TERMINATED = "TERMINATED"
    ERROR = "ERROR"
    INTERRUPTED = "INTERRUPTED"
    PAUSED = "PAUSED"


@dataclass(frozen=True)
class SavedCheckpoint:
    path: Path
    iteration: int
    score: float = math.nan  # by the attribute that decides which checkpoints are kept
    is_recovery: bool = False  # taken only to bound what a kill costs, and dropped once newer ones exist
    is_complete: bool = False  # its result said "done"


@dataclass(frozen=True)
class Inheritance:
    """After `iteration`, the trial went on with new parameters, and with a donor's state if it names one."""

    iteration: int
    at: float  # the scheduler's time
    donor: int | None
    donor_iteration: int
    before: dict[str, Any]
    after: dict[str, Any]
    path: Path | None  # the state to go on from, until the trial has a newer checkpoint


@dataclass(eq=False)
class TrialRecord:
    number: int
    trial_id: str
    name: str
    folder: Path
    config: Config
    parameters: dict[str, Any]
    group: int  # shared by trials that differ only in their seed
    origin: int  # the trial whose first config this one's descends from
    status: Status = Status.PENDING
    stop_reason: str = ""
    is_complete: bool = False  # it ended by its own word, so no new stop rule can extend it
    was_stopped_by_scheduler: bool = False
    failure: Failure | None = None
    failures: int = 0
    is_guarded: bool = False  # it once took its process down, and now runs in its safer way
    checkpoints: list[SavedCheckpoint] = field(default_factory=list)
    lineage: list[Inheritance] = field(default_factory=list)
    _last_result: Metrics | None = None
    _latest: Metrics = field(default_factory=dict)

    def apply(self, entry: dict[str, Any]) -> None:
        match entry["event"]:
            case "trial_started":
                self.status, self.stop_reason, self.failure, self.is_complete = Status.RUNNING, "", None, False
            case "trial_failed":
                self.status = Status.PENDING
                self.failures += entry["counts"]
                self.is_guarded |= entry["guard"]
            case "trial_paused":
                self.status = Status.PAUSED
            case "trial_exploited":
                before, after = self.parameters, values.decode(entry["parameters"])
                self.config, self.parameters, self.origin = values.decode(entry["config"]), after, entry["origin"]
                donor = entry.get("donor"), entry.get("donor_iteration", 0)
                state = inside(self.folder, entry["folder"]) if "folder" in entry else None
                self.lineage.append(Inheritance(entry["iteration"], entry["at"], *donor, before, after, state))
            case "trial_reopened":
                self.status, self.stop_reason, self.failure, self.failures = Status.PENDING, "", None, 0
            case "trial_ended":
                self.status, self.stop_reason = Status(entry["status"]), entry["reason"]
                self.was_stopped_by_scheduler = entry.get("by_scheduler", False)
                self.is_complete = entry["is_complete"] or self.was_stopped_by_scheduler
                self.failure = entry["failure"] and Failure(**entry["failure"])
            case "checkpoint_saved":
                path = inside(self.folder, entry["folder"])
                score = as_number(entry["score"])
                saved = SavedCheckpoint(path, entry["iteration"], score, entry["is_recovery"], entry["is_complete"])
                self.checkpoints = [*(other for other in self.checkpoints if other.path != path), saved]
            case "checkpoint_dropped":
                self.checkpoints = [saved for saved in self.checkpoints if saved.path.name != entry["folder"]]

    def restore_point(self) -> Path | None:
        """The newest checkpoint, or what it inherited there."""
        if not self.checkpoints:
            return None
        newest = self.checkpoints[-1]
        inherited = [step.path for step in self.lineage if step.iteration == newest.iteration]
        return next((path for path in reversed(inherited) if path and path.exists()), newest.path)

    def history(self) -> Iterator[Metrics]:
        return (result for result, _ in json_lines(self.folder / RESULTS))

    def values(self, metric: str) -> dict[int, float]:
        """By iteration, from those that reported `metric`."""
        rows = map(flatten, self.history())
        return {row["training_iteration"]: as_number(row[metric]) for row in rows if metric in row}

    def note(self, result: Metrics, flat: Metrics) -> None:
        self._last_result = result
        self._latest.update(flat)

    def forget_results(self, has_none: bool = False) -> None:
        """They are read from disk again when next asked for."""
        self._last_result, self._latest = {} if has_none else None, {}

    @property
    def last_result(self) -> Metrics:
        if self._last_result is None:
            self._last_result = {}
            for result in self.history():
                self.note(result, flatten(result, skip="config"))
        return self._last_result

    @property
    def latest(self) -> Metrics:
        """By slash path, the last value of every metric, also of those that the last result lacks."""
        return self._latest if self.last_result else {}

    @property
    def iteration(self) -> int:
        return int(self.last_result.get("training_iteration", 0))
