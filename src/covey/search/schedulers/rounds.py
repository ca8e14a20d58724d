"""Trials that all stop together at each interval, so that whoever runs them can say how each goes on."""

from dataclasses import dataclass
from typing import ClassVar

from covey.common.wording import counted
from covey.search.schedulers.base import GO, Action, Judge, TrialScheduler, Verdict


@dataclass(frozen=True)
class Rounds(TrialScheduler):
    """`covey.auto` steers them. Without that, each trial goes on as it is."""

    interval: int = 1

    name: ClassVar[str] = "rounds"
    needs_checkpoints: ClassVar[bool] = True

    def judge(self, horizon: float | None, seed: int) -> Judge:
        return _InRounds(self.interval)

    def explain(self, horizon: float | None) -> str:
        return f"covey auto compares all trials every {counted(self.interval, 'iteration')}"


class _InRounds(Judge):
    def __init__(self, interval: int) -> None:
        self._interval, self._seen_at, self._verdicts = interval, dict[int, float](), dict[int, Verdict]()

    def wants(self, trial: int, time: float) -> bool:
        return time % self._interval == 0 and time > self._seen_at.get(trial, 0)

    def report(self, trial: int, time: float, score: float) -> None:
        self._seen_at[trial], self._verdicts[trial] = time, Verdict(Action.WAIT, "waits for the round's end")

    def idle(self) -> None:
        self._verdicts = dict.fromkeys(self._verdicts, Verdict(Action.EXPLOIT))
        self.decisions += 1

    def exploited(self, trial: int) -> None:
        self._verdicts.pop(trial, None)

    end = exploited

    def verdict(self, trial: int, time: float) -> Verdict:
        return self._verdicts.get(trial, GO) if time >= self._seen_at.get(trial, 0) else GO
