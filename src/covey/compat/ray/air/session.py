"""How a function talks to the run that tunes it."""

import contextlib
import os
import queue
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from covey.common import threads
from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.common.wording import brief
from covey.compat.ray import ray_names
from covey.compat.ray.air.checkpoint import Checkpoint
from covey.experiment.runner import closers, current_trial

__all__ = [
    "checkpoint_dir",
    "get_checkpoint",
    "get_context",
    "get_experiment_name",
    "get_trial_dir",
    "get_trial_id",
    "get_trial_name",
    "get_trial_resources",
    "report",
]

MOST_REFUSALS = 100
_refusals = threading.local()


class TrialEnded(BaseException):
    """Raised by `report` in a function whose trial is over, so that its `finally` blocks run."""


@dataclass(frozen=True)
class Report:
    metrics: dict[str, Any]
    checkpoint: Checkpoint | None
    save_if_last: Callable[[Path], None] | None = None  # fills a checkpoint's folder, if the trial is stopped here


class Session:
    """The meeting point of a function's thread and the thread that serves its trial."""

    def __init__(self) -> None:
        self.reports: queue.SimpleQueue[Report | BaseException | None] = queue.SimpleQueue()
        self.verdicts: queue.SimpleQueue[bool] = queue.SimpleQueue()  # whether to go on
        self.unreported_folder: str | None = None
        self.is_over = False
        self.pid, self._one_at_a_time = os.getpid(), threading.Lock()

    def report(
        self, metrics: dict[str, Any], checkpoint: Checkpoint | None, save_if_last: Callable[[Path], None] | None = None
    ) -> None:
        """Blocks until the result is stored, so the checkpoint's folder may be a temporary one."""
        with self._one_at_a_time:
            folder, self.unreported_folder = self.unreported_folder, None
            if not self.is_over:
                self.reports.put(Report(metrics, checkpoint or (Checkpoint(folder) if folder else None), save_if_last))
                self.is_over = not self.verdicts.get()
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        if self.is_over:
            _end_thread()


def _end_thread() -> NoReturn:
    _refusals.count = getattr(_refusals, "count", 0) + 1
    if _refusals.count > MOST_REFUSALS and threading.current_thread().daemon:
        threading.Event().wait()  # it catches everything, and would spin for ever
    raise TrialEnded


active: list[Session] = []


def report(metrics: Any = None, *, checkpoint: Checkpoint | str | os.PathLike[str] | None = None, **more: Any) -> None:
    """End an iteration: `report({"loss": 0.5})` or `report(loss=0.5)`. Returns only if the trial is to go on."""
    if metrics is not None and not isinstance(metrics, Mapping):
        metrics = {"_metric": metrics}
    if checkpoint is not None and not isinstance(checkpoint, str | os.PathLike):
        raise ConfigError(f"checkpoint must be a Checkpoint or a folder; got {brief(checkpoint)}.")
    if threads.is_left_behind():
        _end_thread()
    if active and active[-1].pid != os.getpid():
        raise ConfigError(
            "report() was called in a process that the trial started, where no run hears it. Send the metrics back, "
            "through a queue or a return value, and report them from the trial's own function."
        )
    if active:
        folder = None if checkpoint is None else Checkpoint.from_directory(checkpoint)
        active[-1].report({**(metrics or {}), **more}, folder)
    else:
        notify("report() was called outside a function that covey is tuning, so nothing was recorded.")


def report_saving_if_last(metrics: dict[str, Any], save: Callable[[Path], None]) -> None:
    """As `report`. If a stop rule or the scheduler ends the trial at this result, `save` fills its checkpoint."""
    if active and active[-1].pid == os.getpid() and not threads.is_left_behind():
        active[-1].report(metrics, None, save)
    else:
        report(metrics)


@contextlib.contextmanager
def checkpoint_dir(step: int | str | None = None) -> Iterator[str]:
    """A folder whose content becomes the checkpoint of the next report. That report's number names it, not `step`."""
    folder = tempfile.mkdtemp(prefix="covey-checkpoint-")
    yield folder
    if active and not threads.is_left_behind():
        folder, active[-1].unreported_folder = active[-1].unreported_folder or "", folder
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


def get_checkpoint() -> Checkpoint | None:
    """The checkpoint to go on from, when the trial is being resumed or retried."""
    trial = current_trial()
    return Checkpoint(trial.restore_from) if trial and trial.restore_from else None


def get_trial_id() -> str | None:
    return trial.trial_id if (trial := current_trial()) else None


def get_trial_name() -> str | None:
    return trial.name if (trial := current_trial()) else None


def get_trial_dir() -> str | None:
    return str(trial.folder) if (trial := current_trial()) else None


def get_experiment_name() -> str | None:
    return trial.folder.parent.name if (trial := current_trial()) else None


def get_trial_resources() -> Any:
    from covey.compat.ray.tune.resources import PlacementGroupFactory

    if trial := current_trial():
        return PlacementGroupFactory([{"CPU": trial.grant.cpus, "GPU": trial.grant.gpus, **trial.grant.custom}])
    return None


def at_trial_end(function: Callable[[], object]) -> None:
    """A process outlasts its trial, so what `atexit` would close in Ray is closed by this."""
    if current_trial():
        closers.append(function)


def is_session_enabled() -> bool:
    return bool(active)


def get_session() -> Session | None:
    """Libraries call this to learn whether they run in a trial."""
    return active[-1] if active else None


class Reporter:
    """The second argument of a function for Ray 0.x. Call it as `report`."""

    __call__ = staticmethod(report)
    logdir = property(lambda self: get_trial_dir())
    trial_id = property(lambda self: get_trial_id())
    trial_name = property(lambda self: get_trial_name())


class _Context:
    get_trial_id = staticmethod(get_trial_id)
    get_trial_name = staticmethod(get_trial_name)
    get_trial_dir = staticmethod(get_trial_dir)
    get_experiment_name = staticmethod(get_experiment_name)
    get_trial_resources = staticmethod(get_trial_resources)
    get_world_rank = get_local_rank = get_node_rank = staticmethod(lambda: 0)  # a trial is one process
    get_world_size = get_local_world_size = staticmethod(lambda: 1)


def get_context() -> _Context:
    """An object with this module's `get_trial_*` and `get_experiment_name` as methods."""
    return _Context()


__getattr__ = ray_names.fallback(__name__)
