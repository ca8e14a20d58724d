"""Changing configs on a fixed timetable, so that what PBT found can be trained again on other seeds."""

from dataclasses import dataclass
from typing import Any, ClassVar

from covey.search.schedulers.base import GO, Action, Judge, TrialScheduler, Verdict

Timetable = list[tuple[float, dict[str, Any]]]  # from this time on, these values hold


@dataclass(frozen=True)
class Replay(TrialScheduler):
    """Trial `n` follows timetable `n` modulo their number."""

    timetables: tuple[Timetable, ...] = ()

    name: ClassVar[str] = "replay"
    needs_checkpoints: ClassVar[bool] = True

    def judge(self, horizon: float | None, seed: int) -> Judge:
        return _Follower(self.timetables)

    def explain(self, horizon: float | None) -> str:
        return "each trial's values change when they did along its leader's PBT lineage"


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
