"""What trackers share: they are called from a thread of their own, so one that is down holds nothing up."""

import collections
import functools
import importlib.util
import math
import threading
import time
from collections.abc import Callable
from typing import Any

from covey.air.result import Result
from covey.common.errors import ConfigError
from covey.common.nested import Metrics, as_number, flatten
from covey.common.notices import notify
from covey.common.secrets import without_secrets
from covey.tune.logger import LoggerCallback

PATIENCE_SECONDS = 30.0  # at the end of a run, with nothing getting through
LONGEST_PAUSE_SECONDS = 10.0


def require_library(name: str, user: str) -> None:
    if not importlib.util.find_spec(name):
        raise ConfigError(f"{user} needs {name}. Run: pip install 'covey[{name}]'")


def numbers_in(result: Metrics) -> dict[str, float]:
    flat = flatten(result, skip="config")
    return {key: number for key, value in flat.items() if not math.isnan(number := as_number(value))}


class Tracker(LoggerCallback):
    """A subclass's `_send` does all the talking. It is called again after a failure, so it must be able to repeat."""

    _name: str

    def __init__(self) -> None:
        self._due: collections.OrderedDict[Result, None] = collections.OrderedDict()  # the trials with news
        self._results: dict[Result, collections.deque[Metrics]] = collections.defaultdict(collections.deque)
        self._endings: dict[Result, str] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._problem, self._progress_at = "", 0.0

    def _send(self, trial: Result, results: collections.deque[Metrics], ending: str | None) -> None:
        """Take from the left of `results` what has arrived. `ending` is one of a trial's statuses."""
        raise NotImplementedError

    def _note(self, trial: Result) -> None:
        with self._lock:
            self._due[trial] = None
            if not self._thread:
                self._thread = threading.Thread(target=self._work, daemon=True)
                self._thread.start()

    def log_trial_start(self, trial: Result) -> None:
        if trial not in self._results:  # what an earlier run stored may not have got through
            self._results[trial].extend(trial._record.history())
        self._endings.pop(trial, None)
        self._note(trial)

    def log_trial_result(self, iteration: int, trial: Result, result: Metrics) -> None:
        self._results[trial].append({key: value for key, value in result.items() if key != "hist_stats"})
        self._note(trial)

    def log_trial_end(self, trial: Result, failed: bool = False) -> None:
        self._endings[trial] = Result.ERROR if failed else Result.TERMINATED
        self._note(trial)

    def on_step_end(self, iteration: int, trials: list[Result], **info: Any) -> None:
        if self._problem:
            notify(
                f"{self._name} takes no results: {self._problem}. Training goes on, and covey keeps trying.", self._name
            )

    def on_experiment_end(self, trials: list[Result], **info: Any) -> None:
        for trial in self._results.keys() - self._endings.keys():
            self._endings[trial] = Result.INTERRUPTED
            self._note(trial)
        self._progress_at = time.monotonic()
        while (thread := self._thread) and time.monotonic() - self._progress_at < PATIENCE_SECONDS:
            thread.join(0.5)
        if self._thread:
            problem = self._problem or "it does not answer"
            notify(f"{self._name} lacks some results: {problem}. They are all in the experiment's folder.")

    def _work(self) -> None:
        pause = 0.5
        while trial := self._next():
            try:
                self._send(trial, self._results[trial], self._endings.get(trial))
            except Exception as error:
                self._problem = without_secrets(f"{type(error).__name__}: {error}").splitlines()[0][:300].rstrip(".")
                with self._lock:
                    self._due[trial] = None
                time.sleep(pause := min(2 * pause, LONGEST_PAUSE_SECONDS))
            else:
                self._problem, self._progress_at, pause = "", time.monotonic(), 0.5

    def _next(self) -> Result | None:
        with self._lock:
            if not self._due:
                self._thread = None
                return None
            return self._due.popitem(last=False)[0]


def decorated(function: Callable[..., Any], begin: Callable[[Any], Any]) -> Callable[..., Any]:
    """A function trainable that calls `begin(config)` first."""
    if isinstance(function, type):
        raise ConfigError(
            "A tracker's mixin is for functions. In a class, call setup_wandb or setup_mlflow in setup()."
        )

    @functools.wraps(function)
    def with_run(config: Any, *args: Any, **kwargs: Any) -> Any:
        begin(config)
        return function(config, *args, **kwargs)

    return with_run
