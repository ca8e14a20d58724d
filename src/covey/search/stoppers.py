"""Stop rules as objects, under Ray's names and arguments."""

import collections
import datetime
import statistics
import time
from collections.abc import Callable

from covey.common.errors import ConfigError
from covey.common.nested import Metrics, as_number, flatten
from covey.search.ranking import require_mode


class Stopper:
    """Override `__call__` to end one trial, and `stop_all` to end the experiment."""

    def __call__(self, trial_id: str, result: Metrics) -> bool:
        return False

    def stop_all(self) -> bool:
        return False

    def __str__(self) -> str:
        return type(self).__name__


class FunctionStopper(Stopper):
    def __init__(self, function: Callable[[str, Metrics], bool]) -> None:
        self._function = function

    def __call__(self, trial_id: str, result: Metrics) -> bool:
        return self._function(trial_id, result)

    def __str__(self) -> str:
        return f"the function {getattr(self._function, '__name__', 'given as stop')}"


class MaximumIterationStopper(Stopper):
    def __init__(self, max_iter: int) -> None:
        self.max_iter = max_iter

    def __call__(self, trial_id: str, result: Metrics) -> bool:
        return bool(result["training_iteration"] >= self.max_iter)

    def __str__(self) -> str:
        return f"MaximumIterationStopper({self.max_iter})"


class TimeoutStopper(Stopper):
    """Ends the whole experiment, `timeout` seconds after it began."""

    def __init__(self, timeout: float | datetime.timedelta) -> None:
        self._seconds = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else timeout
        if not as_number(self._seconds) > 0:
            raise ConfigError(f"A time limit must be a number of seconds above 0, or a timedelta; got {timeout!r}.")
        self._started: float | None = None

    def stop_all(self) -> bool:
        self._started = self._started or time.monotonic()
        return time.monotonic() - self._started >= self._seconds

    def __str__(self) -> str:
        return f"the time limit of {self._seconds:g} s for the whole experiment"


class CombinedStopper(Stopper):
    def __init__(self, *stoppers: Stopper) -> None:
        self.stoppers = stoppers

    def __call__(self, trial_id: str, result: Metrics) -> bool:
        verdicts = [stopper(trial_id, result) for stopper in self.stoppers]  # each sees every result
        return any(verdicts)

    def stop_all(self) -> bool:
        return any(stopper.stop_all() for stopper in self.stoppers)


class TrialPlateauStopper(Stopper):
    """Ends a trial once its last `num_results` values of `metric` have a standard deviation below `std`."""

    def __init__(
        self,
        metric: str,
        std: float = 0.01,
        num_results: int = 4,
        grace_period: int = 4,
        metric_threshold: float | None = None,
        mode: str | None = None,
    ) -> None:
        self.metric, self._std, self._grace_period, self._threshold = metric, std, grace_period, metric_threshold
        self._sign = 0 if metric_threshold is None else require_mode(mode)
        self._seen: collections.Counter[str] = collections.Counter()
        self._recent: dict[str, collections.deque[float]] = {}
        self._num_results = num_results

    def __call__(self, trial_id: str, result: Metrics) -> bool:
        value = as_number(flatten(result).get(self.metric))
        if value - value != 0:  # missing, NaN or infinite
            return False
        recent = self._recent.setdefault(trial_id, collections.deque(maxlen=self._num_results))
        recent.append(value)
        self._seen[trial_id] += 1
        if self._seen[trial_id] < max(self._grace_period, self._num_results):
            return False
        is_good_enough = self._threshold is None or self._sign * value >= self._sign * self._threshold
        return is_good_enough and statistics.pstdev(recent) < self._std


class ExperimentPlateauStopper(Stopper):
    """Ends the experiment once the `top` best values seen have a standard deviation of `std` at most."""

    def __init__(self, metric: str, std: float = 0.001, top: int = 10, mode: str = "min", patience: int = 0) -> None:
        if top < 2 or patience < 0:
            raise ConfigError(f"ExperimentPlateauStopper needs top >= 2 and patience >= 0; got {top} and {patience}.")
        self.metric, self._std, self._top, self._sign, self._patience = metric, std, top, require_mode(mode), patience
        self._best: list[float] = []
        self._flat_results = 0

    def __call__(self, trial_id: str, result: Metrics) -> bool:
        value = self._sign * as_number(flatten(result).get(self.metric))
        if value - value == 0:
            self._best = sorted([*self._best, value])[-self._top :]
            is_flat = len(self._best) == self._top and statistics.pstdev(self._best) <= self._std
            self._flat_results = self._flat_results + 1 if is_flat else 0
        return self.stop_all()

    def stop_all(self) -> bool:
        return self._flat_results >= max(1, self._patience)
