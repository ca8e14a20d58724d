"""A user's class or function as a trial, in the process that runs it."""

import inspect
import shutil
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from covey.common import threads
from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.compat.ray.air import session
from covey.compat.ray.tune.trainable import Trainable
from covey.experiment.progress import ADDED_KEYS, Progress
from covey.experiment.protocol import Step, TrialContext
from covey.store import files
from covey.store.checkpoints import read_manifest, write_checkpoint
from covey.store.names import MANIFEST

UNWIND_SECONDS = 5.0  # for a stopped function's `finally` blocks


class ClassTrainee:
    def __init__(
        self, cls: type[Trainable], parameters: Mapping[str, Any], config: Config, context: TrialContext
    ) -> None:
        self._trainable = cls.__new__(cls)
        self._trainable._setup_parameters = parameters
        cls.__init__(self._trainable, config)
        try:
            if context.restore_from:
                self._trainable.restore(context.restore_from)
        except BaseException:
            self.close()
            raise

    def step(self) -> Step:
        result = self._trainable.train()
        if not (isinstance(result, dict) and result.keys() >= ADDED_KEYS):
            raise ConfigError("train() must return what Trainable.train() gave it. Put an iteration's work in step().")
        return Step(result)

    def save(self, folder: Path) -> None:
        self._trainable.save_to_path(folder)

    def close(self) -> None:
        self._trainable.stop()


class FunctionTrainee:
    """The function runs in a thread of its own, and pauses in each `report` until the next step is asked for."""

    def __init__(
        self, function: Callable[..., Any], parameters: Mapping[str, Any], config: Config, context: TrialContext
    ) -> None:
        self._progress, self._session = Progress(context.trial_id), session.Session()
        self._report = session.Report({}, None)
        self._is_paused = self._has_returned = False
        start = context.restore_from
        if start and (start / MANIFEST).exists():
            self._progress.restore(read_manifest(start))
        if "checkpoint_dir" in inspect.signature(function).parameters:
            parameters = {"checkpoint_dir": start and str(start), **parameters}
        self._thread = threading.Thread(target=self._run, args=(function, config, parameters), daemon=True)
        self._earlier_threads = set(threading.enumerate())
        session.active.append(self._session)

    def _run(self, function: Callable[..., Any], config: Config, parameters: Mapping[str, Any]) -> None:
        try:
            returned = function(config, **parameters)
            for metrics in returned if inspect.isgenerator(returned) else ():
                session.report(metrics)
            if isinstance(returned, Mapping | int | float) or hasattr(returned, "__float__"):
                session.report(returned)
            elif self._session.unreported_folder:
                session.report(self._progress.last_result)  # a checkpoint needs a result to belong to
            self._session.reports.put(None)
        except session.TrialEnded:
            pass
        except BaseException as error:
            self._session.reports.put(None if isinstance(error, SystemExit) and not error.code else error)

    def step(self) -> Step:
        started = time.perf_counter()
        if self._is_paused:
            self._is_paused = False
            self._session.verdicts.put(True)
        else:
            self._thread.start()
        report = self._session.reports.get()
        self._has_returned = not isinstance(report, session.Report)
        if isinstance(report, BaseException):
            raise report
        if report is None:
            return Step(None)
        self._is_paused, self._report = True, report
        result = self._progress.stamp(report.metrics, time.perf_counter() - started)
        return Step(result, bool(report.checkpoint), saves_if_last=bool(report.save_if_last))

    def save(self, folder: Path) -> None:
        if self._report.checkpoint is None:
            assert self._report.save_if_last
            write_checkpoint(folder, self._report.save_if_last, self._progress.facts())
            return
        source = Path(self._report.checkpoint)
        if folder != source and folder.is_relative_to(source):
            raise ConfigError(f"The checkpoint {source} holds the trial's own folder. Report a folder of its own.")

        def fill(partial: Path) -> None:
            shutil.copytree(source, partial, dirs_exist_ok=True)
            if source == folder:  # the function wrote just where its checkpoint belongs
                files.move(source, source.with_name(f".{source.name}.replaced"))

        write_checkpoint(folder, fill, self._progress.facts())

    def close(self) -> None:
        self._session.verdicts.put(False)
        if self._is_paused or self._has_returned:
            self._thread.join(UNWIND_SECONDS)
        threads.leave_behind(self._thread, set(threading.enumerate()) - self._earlier_threads)
        session.active.remove(self._session)
