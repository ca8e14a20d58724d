"""What is known about a trial. The journal's entries are the only way that it changes."""

import bisect
import contextlib
import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from covey.common.nested import Config, Metrics, as_number, flatten, unflatten
from covey.common.notices import notify
from covey.common.spelled import Spellings
from covey.common.tracebacks import Failure
from covey.store import values
from covey.store.checkpoints import read_facts
from covey.store.files import DamagedError, inside, json_lines

RESULTS = "result.json"


class Status(enum.StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    TERMINATED = "TERMINATED"
    ERROR = "ERROR"
    INTERRUPTED = "INTERRUPTED"
    PAUSED = "PAUSED"


@dataclass(frozen=True, order=True)
class SavedCheckpoint:
    path: Path
    iteration: int
    score: float = math.nan  # by the attribute that decides which checkpoints are kept
    is_recovery: bool = False  # taken only to bound what a kill costs, and dropped once newer ones exist
    is_complete: bool = False  # its result said "done"
    merit: tuple[float, ...] = ()  # if its own weights were evaluated: higher is better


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
    trainable: str = ""  # its name
    status: Status = Status.PENDING
    stop_reason: str = ""
    is_complete: bool = False  # it ended by its own word, so no new stop rule can extend it
    was_stopped_by_scheduler: bool = False
    failure: Failure | None = None
    failures: int = 0
    is_guarded: bool = False  # it once took its process down, and now runs in its safer way
    shows_newest: bool = False  # its newest checkpoint stands for it, unless they were evaluated
    stands_by_best: bool = False  # it is judged by the result of its best evaluated checkpoint, and not by its last
    checkpoints: list[SavedCheckpoint] = field(default_factory=list)
    lineage: list[Inheritance] = field(default_factory=list)
    spellings: Spellings = field(default_factory=Spellings)
    _last_result: Metrics | None = None
    _latest: Metrics = field(default_factory=dict)
    _judged: tuple[SavedCheckpoint, Metrics] | None = None
    ended_at: int = 0  # the iteration, by the journal
    _checkpoints_by_name: dict[str, SavedCheckpoint] = field(default_factory=dict)

    def set_config(self, config: Config, parameters: Config) -> None:
        self.config, self.parameters = self.spellings.applied_to(config), self.spellings.applied_to(parameters)

    def use_spellings(self, spellings: Spellings) -> None:
        self.spellings = spellings
        self.set_config(self.config, self.parameters)

    @property
    def written_parameters(self) -> dict[str, Any]:
        """Under the user's own names, for showing."""
        return {self.spellings.as_written(name): value for name, value in self.parameters.items()}

    def apply(self, entry: dict[str, Any]) -> None:
        match entry["event"]:
            case "trial_started":
                self.status, self.stop_reason, self.failure, self.is_complete = Status.RUNNING, "", None, False
                self.ended_at = 0
            case "trial_failed":
                self.status = Status.PENDING
                self.failures += entry["counts"]
                self.is_guarded |= entry["guard"]
            case "trial_paused":
                self.status = Status.PAUSED
            case "trial_exploited":
                before, self.origin = self.parameters, entry["origin"]
                self.set_config(values.decode(entry["config"]), values.decode(entry["parameters"]))
                after = self.parameters
                donor = entry.get("donor"), entry.get("donor_iteration", 0)
                state = inside(self.folder, entry["folder"]) if "folder" in entry else None
                self.lineage.append(Inheritance(entry["iteration"], entry["at"], *donor, before, after, state))
            case "trial_reopened":
                self.status, self.stop_reason, self.failure = Status.PENDING, "", None
                self.failures = entry.get("failures", 0)
            case "trial_ended":
                self.status, self.stop_reason = Status(entry["status"]), entry["reason"]
                self.was_stopped_by_scheduler = entry.get("by_scheduler", False)
                self.is_complete = entry["is_complete"] or self.was_stopped_by_scheduler
                self.failure = entry["failure"] and Failure(**entry["failure"])
                self.ended_at = entry.get("iteration", 0) if self.status is Status.TERMINATED else 0
            case "checkpoint_saved":
                path = inside(self.folder, entry["folder"])
                score = as_number(entry["score"])
                saved = SavedCheckpoint(
                    path,
                    entry["iteration"],
                    score,
                    entry["is_recovery"],
                    entry["is_complete"],
                    tuple(entry.get("merit", ())),
                )
                self._forget_checkpoint(entry["folder"])
                self._checkpoints_by_name[entry["folder"]] = saved
                bisect.insort(self.checkpoints, saved, key=_iteration)
            case "checkpoint_dropped":
                self._forget_checkpoint(entry["folder"])

    def _forget_checkpoint(self, name: str) -> None:
        if saved := self._checkpoints_by_name.pop(name, None):
            start = bisect.bisect_left(self.checkpoints, saved.iteration, key=_iteration)
            del self.checkpoints[self.checkpoints.index(saved, start)]

    @property
    def saved_iteration(self) -> int:
        """That of the newest checkpoint, or 0."""
        return self.checkpoints[-1].iteration if self.checkpoints else 0

    @property
    def best_evaluated(self) -> SavedCheckpoint | None:
        """Among equals, the newest."""
        return max(
            (one for one in self.checkpoints if one.merit), key=lambda one: (one.merit, one.iteration), default=None
        )

    def inherited_state(self) -> Path | None:
        """The donor's state, if the trial is to go on from that in the place of its newest checkpoint."""
        steps = (step for step in reversed(self.lineage) if step.iteration == self.saved_iteration)
        return next((step.path for step in steps if step.path), None) if self.checkpoints else None

    def history(self) -> Iterator[Metrics]:
        """Where result.json has lost its end, that is said, and the checkpoints give the results that they hold."""
        last = 0
        for result, _ in read_results(self.folder):
            last = result["training_iteration"]
            yield result
        if last < max(self.ended_at, self.saved_iteration):
            notify(self.loss_of_results(last), topic=f"results of {self.folder}")
            yield from self.results_in_checkpoints(after=last)

    def loss_of_results(self, last: int) -> str:
        rest = "Only its checkpoints' scores stand for the rest" if self.saved_iteration > last else "The rest is gone"
        return (
            f"{self.folder / RESULTS} is cut short or missing: it has the results up to iteration {last} of "
            f"{max(self.ended_at, self.saved_iteration)}. {rest}, unless progress.csv has them."
        )

    def results_in_checkpoints(self, after: int) -> Iterator[Metrics]:
        for saved in self.checkpoints:
            if saved.iteration > after:
                with contextlib.suppress(DamagedError):
                    scores = unflatten(read_facts(saved.path).get("metrics", {}))
                    yield scores | {"training_iteration": saved.iteration, "recovered_from_checkpoint": True}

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
    def judged(self) -> Metrics:
        """The result that it is ranked and held to constraints by, in the form of `latest`."""
        best = self.best_evaluated if self.stands_by_best else None
        if best is None or best.iteration == self.iteration:
            return self.latest
        if self._judged is None or self._judged[0] is not best:
            results = (result for result in self.history() if result["training_iteration"] == best.iteration)
            self._judged = best, flatten(next(results, {}), skip="config")
        return self._judged[1]

    @property
    def iteration(self) -> int:
        return int(self.last_result.get("training_iteration", 0))


def _iteration(saved: SavedCheckpoint) -> int:
    return saved.iteration


def read_results(folder: Path) -> Iterator[tuple[Metrics, int]]:
    """Each result with the offset of its end."""
    for line, (result, end) in enumerate(json_lines(folder / RESULTS), 1):
        clocks = [result.get(key, 0) for key in ("timestamp", "time_total_s", "time_this_iter_s")]
        if type(result.get("training_iteration")) is not int or not all(type(c) in (int, float) for c in clocks):
            raise DamagedError(f"{folder / RESULTS}, line {line}, is no result. Restore it, or delete that line.")
        yield result, end
