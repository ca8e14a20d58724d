"""Changing configs on a fixed timetable, so that what PBT found can be trained again on other seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from covey.common.arguments import positive_number
from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.search.schedulers.base import GO, Action, Judge, TrialScheduler, Verdict

Timetable = list[tuple[float, dict[str, Any]]]  # from this time on, these values hold


@dataclass(frozen=True)
class Replay(TrialScheduler):
    """Every trial makes the `changes`, each a dict of new values with their time under "at".

    In a confirmation, trial `n` instead follows timetable `n` modulo their number.
    """

    metric: str | None = "training_iteration"  # it compares nothing, but hears only of results that have its metric
    mode: str | None = "max"
    timetables: tuple[Timetable, ...] = ()
    changes: Sequence[Mapping[str, Any]] = ()

    name: ClassVar[str] = "replay"
    needs_checkpoints: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        is_listed = isinstance(self.changes, list | tuple) and all(isinstance(one, Mapping) for one in self.changes)
        if not (is_listed and (self.changes or self.timetables)):
            raise ConfigError(f"replay needs changes such as [{{at: 4, lr: 0.001}}]; got {brief(self.changes)}.")
        times = [positive_number("Each change's `at`", change.get("at")) for change in self.changes]
        if times != sorted(set(times)):
            raise ConfigError(f"The times of replay's changes must rise; got {times}.")

    def judge(self, horizon: float | None, seed: int) -> Judge:
        values: dict[str, Any] = {}
        own = [
            (change["at"], values := values | {k: v for k, v in change.items() if k != "at"}) for change in self.changes
        ]
        return _Follower(self.timetables or (own,))

    def explain(self, horizon: float | None) -> str:
        if self.timetables:
            return "each trial's values change when they did along its leader's PBT lineage"
        return f"values change after {self._at(change['at'] for change in self.changes)}"


class _Follower(Judge):
    def __init__(self, timetables: tuple[Timetable, ...]) -> None:
        self._timetables = timetables
        self._seen_at: dict[int, float] = {}
        self._due: dict[int, Verdict] = {}

    def _changes(self, trial: int, time: float) -> list[dict[str, Any]]:
        timetable = self._timetables[trial % len(self._timetables)]
        return [values for start, values in timetable if self._seen_at.get(trial, 0) < start <= time]

    def wants(self, trial: int, time: float) -> bool:
        return bool(self._changes(trial, time))

    def report(self, trial: int, time: float, score: float) -> None:
        self._due[trial] = Verdict(Action.EXPLOIT, changes=self._changes(trial, time)[-1])
        self._seen_at[trial] = time

    def exploited(self, trial: int) -> None:
        del self._due[trial]

    def verdict(self, trial: int, time: float) -> Verdict:
        return self._due.get(trial, GO) if time >= self._seen_at.get(trial, 0) else GO
