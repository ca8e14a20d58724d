"""What every scheduler offers."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from covey.common.errors import ConfigError
from covey.common.wording import brief, figure, listed
from covey.search.ranking import require_mode


class Action(enum.Enum):
    GO = enum.auto()
    WAIT = enum.auto()  # pause until the verdict changes
    YIELD = enum.auto()  # pause if another trial waits for a turn
    STOP = enum.auto()
    EXPLOIT = enum.auto()  # take on the donor's state and a mutation of its config; without a donor, `changes`


@dataclass(frozen=True)
class Verdict:
    action: Action = Action.GO
    reason: str = ""
    donor: int | None = None
    changes: dict[str, object] | None = None  # with a donor, they take the place of the mutation
    donor_iteration: int | None = None  # of its checkpoint, if that is not the newest


GO = Verdict()


class Judge:
    """Pure: the same events in the same order give the same verdicts, so a journal of events rebuilds it.

    Trials are numbers. `time` is the trial's own `time_attr`. A higher `score` is better, and NaN is the worst.
    This one lets every trial run.
    """

    decisions = 0  # it rises whenever the verdict of a trial that waits may have changed

    def add(self, trial: int) -> None:
        """The trial starts, or is reopened after its end."""

    def wants(self, trial: int, time: float) -> bool:
        """Whether a result at `time` should be reported. Never true again for a time that it has seen."""
        return False

    def report(self, trial: int, time: float, score: float) -> None:
        pass

    def exploited(self, trial: int) -> None:
        """An EXPLOIT verdict was carried out, or could not be."""

    def end(self, trial: int) -> None:
        pass

    def idle(self) -> None:
        """Every live trial waits, and no other can start. At least one verdict must change."""

    def verdict(self, trial: int, time: float) -> Verdict:
        """Changes nothing. A trial that fell back to an older checkpoint goes on up to where it was judged."""
        return GO


@dataclass(frozen=True)
class TrialScheduler:
    """`metric` and `mode` default to the experiment's.

    For one of your own, override `on_trial_result`, and return CONTINUE or STOP.
    """

    time_attr: str = "training_iteration"
    metric: str | None = None
    mode: str | None = None

    name: ClassVar[str]
    default_max_t: ClassVar[float | None] = None
    needs_checkpoints: ClassVar[bool] = False  # each report it wants must come with a checkpoint

    CONTINUE: ClassVar[str] = "CONTINUE"
    PAUSE: ClassVar[str] = "PAUSE"
    STOP: ClassVar[str] = "STOP"
    NOOP: ClassVar[str] = "NOOP"

    def __init_subclass__(cls) -> None:
        if "on_trial_result" in vars(cls):  # a user's class keeps state of its own
            cls.__setattr__ = object.__setattr__  # type: ignore[method-assign]

    def set_search_properties(self, metric: str | None, mode: str | None, **spec: Any) -> bool:
        return True

    def on_trial_result(self, tune_controller: Any, trial: Any, result: Any) -> str:
        return self.CONTINUE

    def on_trial_add(self, tune_controller: Any, trial: Any, *result: Any) -> None:
        pass

    on_trial_complete = on_trial_error = on_trial_remove = on_trial_add

    def __post_init__(self) -> None:
        if not isinstance(self.time_attr, str):
            raise ConfigError(f"time_attr must be a result key such as 'timesteps_total'; got {brief(self.time_attr)}.")
        if self.mode is not None:
            require_mode(self.mode)

    def judge(self, horizon: float | None, seed: int) -> Judge:
        """`horizon` is `max_t`, or else the `time_attr` at which the stop rule ends a trial."""
        raise NotImplementedError

    def explain(self, horizon: float | None) -> str:
        """For the plan."""
        raise NotImplementedError

    def _at(self, times: Iterable[float]) -> str:
        return f"{self.time_attr} {listed(map(figure, times), most=6)}"


@dataclass(frozen=True)
class FIFOScheduler(TrialScheduler):
    """Every trial runs until its stop rule, which is what happens without a scheduler."""

    name: ClassVar[str] = "fifo"
