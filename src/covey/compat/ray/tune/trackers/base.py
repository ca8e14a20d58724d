"""What trackers share: they are called from a thread of their own, so one that is down holds nothing up."""

import collections
import contextlib
import functools
import importlib.util
import math
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from covey.common.errors import ConfigError, StorageError
from covey.common.nested import Metrics, as_number, flatten
from covey.common.notices import notify
from covey.common.patience import Patience
from covey.common.secrets import without_secrets
from covey.compat.ray.air.result import Result
from covey.compat.ray.tune.logger import LoggerCallback

PATIENCE_SECONDS = 30.0  # at the end of a run, with no answer from the tracker
LONGEST_PAUSE_SECONDS = 10.0
CALL_BYTES = 2**20  # what a round of calls is taken to carry, besides its files
UNSENT = ".unsent-"  # and the tracker's name: a file in a trial's folder, until the tracker has the trial's end
# Classes of the standard library, requests, urllib3, botocore and SQLAlchemy. None of those need be installed.
_OF_THE_NETWORK = frozenset(
    {"ConnectionError", "TimeoutError", "gaierror", "Timeout", "RetryError", "ChunkedEncodingError", "ProtocolError"}
    | {"HTTPClientError", "OperationalError"}
)


def require_library(name: str, user: str) -> None:
    if not importlib.util.find_spec(name):
        raise ConfigError(f"{user} needs {name}. Run: pip install 'covey[{name}]'")


def numbers_in(result: Metrics) -> dict[str, float]:
    numbers = {key: as_number(value) for key, value in flatten(result, skip="config").items()}
    return {key: number for key, number in numbers.items() if not math.isnan(number)}


def causes_of(error: BaseException) -> Iterator[BaseException]:
    """The error, and those that led to it."""
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in seen:
        yield link
        seen.append(link)
        link = link.__cause__ or link.__context__


def is_network_failure(error: BaseException) -> bool:
    """Whether a server could not be reached. A certificate that fails its check is no passing trouble."""
    classes = {cls.__name__ for cause in causes_of(error) for cls in type(cause).__mro__}
    return bool(classes & _OF_THE_NETWORK) and "CERTIFICATE_VERIFY_FAILED" not in str(error)


def reason_of(error: BaseException) -> str:
    return without_secrets(" ".join(f"{type(error).__name__}: {error}".split()))[:700].rstrip(".")


class Tracker(LoggerCallback):
    """A subclass's `_send` does all the talking. It is called again after a failure, so it must be able to repeat.

    An outage is waited out. Any other error is a refusal, which stops the run if nothing has got through yet, and
    otherwise raises at its end.
    """

    _name: str
    _most_seconds_at_end: float | None = None  # if set, it takes the place of the usual patience

    def __init__(self) -> None:
        self._due: collections.OrderedDict[Result, None] = collections.OrderedDict()  # the trials with news
        self._results: dict[Result, collections.deque[Metrics]] = collections.defaultdict(collections.deque)
        self._endings: dict[Result, str] = {}
        self._refusals: dict[Result, str] = {}
        self._outage = ""
        self._has_delivered = self._is_checked = False
        self._patience = Patience(PATIENCE_SECONDS, self._probe)
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def _check_usable(self) -> None:
        """Raise a ConfigError for whatever shows, before a run starts, that no result could get through."""

    def _send(self, trial: Result, results: collections.deque[Metrics], ending: str | None) -> bool:
        """Take from the left of `results` what has arrived. `ending` is one of a trial's statuses.

        Returns whether there is more to send, once the other trials have had a turn.
        """
        raise NotImplementedError

    def _probe(self) -> None:
        """Make a small request, and raise if it gets no answer."""
        raise NotImplementedError

    def _is_outage(self, error: Exception) -> bool:
        return is_network_failure(error)

    def setup(self, *args: Any, **info: Any) -> None:
        if not self._is_checked:
            self._check_usable()
            self._is_checked = True

    def _note(self, trial: Result) -> None:
        with self._lock:
            self._due[trial] = None
            if not self._thread:
                self._thread = threading.Thread(target=self._work, daemon=True)
                self._thread.start()

    @classmethod
    def marker_in(cls, folder: str) -> Path:
        """The file is in a trial's folder from before the trial starts until the tracker has its end."""
        return Path(folder, f"{UNSENT}{cls._name}")

    def _marker(self, trial: Result) -> Path:
        return self.marker_in(trial.path)

    def _take_up(self, trial: Result) -> None:
        if trial not in self._results:  # what an earlier run stored may not have got through
            self._results[trial].extend(map(_without_lists, trial._record.history()))
        with contextlib.suppress(OSError):
            self._marker(trial).touch()

    def on_step_begin(self, iteration: int, trials: list[Result], **info: Any) -> None:
        if iteration == 0:
            self._refusals.clear()
            for trial in trials:
                if trial.is_finished() and self._marker(trial).exists():
                    self.log_trial_end(trial, trial.status == Result.ERROR)

    def log_trial_start(self, trial: Result) -> None:
        self._endings.pop(trial, None)
        self._take_up(trial)
        self._note(trial)

    def log_trial_result(self, iteration: int, trial: Result, result: Metrics) -> None:
        self._results[trial].append(_without_lists(result))
        if trial not in self._refusals:  # then it gets one more try, at its end
            self._note(trial)

    def log_trial_end(self, trial: Result, failed: bool = False) -> None:
        self._take_up(trial)
        self._endings[trial] = Result.ERROR if failed else Result.TERMINATED
        self._note(trial)

    def on_step_end(self, iteration: int, trials: list[Result], **info: Any) -> None:
        self._raise_if_all_is_refused()
        if refusal := self._first_refusal():
            notify(f"{refusal} Training goes on.", f"{self._name} refuses")
        elif self._outage:
            text = f"{self._name} takes no results: {self._outage}. Training goes on, and covey keeps trying."
            notify(text, self._name)

    def _first_refusal(self) -> str:
        with self._lock:
            return next(iter(self._refusals.values()), "")

    def _raise_if_all_is_refused(self) -> None:
        refusal = self._first_refusal()
        if refusal and not self._has_delivered:
            raise ConfigError(f"{refusal} Mend that, and resume the run: its results so far are then sent too.")

    def on_experiment_end(self, trials: list[Result], **info: Any) -> None:
        self._is_checked = False
        for trial in self._results.keys() - self._endings.keys():
            self._endings[trial] = Result.INTERRUPTED
            self._note(trial)
        has_all = self._wait()
        self._raise_if_all_is_refused()
        advice = "They are all in the experiment's folder, and a resume with this callback sends the rest."
        if refusal := self._first_refusal():
            raise StorageError(f"{refusal} So it lacks some results. {advice}")
        if not has_all:
            notify(f"{self._name} lacks some results: {self._outage or self._why_given_up()}. {advice}")

    def _wait(self) -> bool:
        """Returns whether nothing is left to send."""
        started = time.monotonic()
        self._patience.note_progress()
        while thread := self._thread:
            if self._most_seconds_at_end is None:
                may_wait = self._patience.lasts()
            else:
                may_wait = time.monotonic() - started < self._most_seconds_at_end
            if not may_wait:
                return False
            thread.join(0.1)
        return True

    def _why_given_up(self) -> str:
        if self._most_seconds_at_end is None:
            return "it does not answer"
        return f"the upload_timeout of {self._most_seconds_at_end:g} s has run out"

    def _work(self) -> None:
        pause = 0.5
        while trial := self._next():
            ending = self._endings.get(trial)
            try:
                with self._patience.transfer(CALL_BYTES):
                    has_more = self._send(trial, self._results[trial], ending)
            except Exception as error:
                if self._is_outage(error):
                    self._outage, pause = reason_of(error), min(2 * pause, LONGEST_PAUSE_SECONDS)
                    self._note(trial)
                    time.sleep(pause)
                else:
                    with self._lock:
                        self._refusals[trial] = f"{self._name} refuses {trial}: {reason_of(error)}."
                        if trial not in self._endings:
                            self._due.pop(trial, None)
                continue
            self._outage, self._has_delivered, pause = "", True, 0.5
            self._patience.note_progress()
            with self._lock:
                self._refusals.pop(trial, None)
            if has_more:
                self._note(trial)
            elif ending and trial in self._endings:
                with contextlib.suppress(OSError):
                    self._marker(trial).unlink()

    def _next(self) -> Result | None:
        with self._lock:
            if not self._due:
                self._thread = None
                return None
            return self._due.popitem(last=False)[0]


def _without_lists(result: Metrics) -> Metrics:
    return {key: value for key, value in result.items() if key != "hist_stats"}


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
