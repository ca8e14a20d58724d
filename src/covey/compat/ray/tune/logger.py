"""Printing a result, and callbacks and loggers that write logs of their own."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from covey.common.nested import Config, Metrics, flatten
from covey.compat.ray import ray_names
from covey.compat.ray.air.result import Result
from covey.compat.ray.tune.callback import Callback
from covey.store.trial_logs import TrialLogs
from covey.store.values import plain, plain_metrics

__all__ = [
    "CSVLoggerCallback",
    "JsonLoggerCallback",
    "LegacyLoggerCallback",
    "Logger",
    "LoggerCallback",
    "TBXLoggerCallback",
    "UnifiedLogger",
    "pretty_print",
]


def pretty_print(result: Metrics) -> str:
    """The result as YAML, without its config, its lists of episodes, and values that are None."""
    from ruamel.yaml import YAML

    yaml, text = YAML(typ="safe"), io.StringIO()
    yaml.default_flow_style = False
    yaml.dump(plain({k: v for k, v in result.items() if k not in ("config", "hist_stats") and v is not None}), text)
    return text.getvalue()


class LoggerCallback(Callback):
    """A Callback with the simpler hooks that a logger needs."""

    def log_trial_start(self, trial: Result) -> None:
        pass

    def log_trial_restore(self, trial: Result) -> None:
        pass

    def log_trial_save(self, trial: Result) -> None:
        pass

    def log_trial_result(self, iteration: int, trial: Result, result: Metrics) -> None:
        pass

    def log_trial_end(self, trial: Result, failed: bool = False) -> None:
        pass

    def on_trial_start(self, iteration: int, trials: list[Result], trial: Result, **info: Any) -> None:
        self.log_trial_start(trial)

    def on_trial_restore(self, iteration: int, trials: list[Result], trial: Result, **info: Any) -> None:
        self.log_trial_restore(trial)

    def on_trial_save(self, iteration: int, trials: list[Result], trial: Result, **info: Any) -> None:
        self.log_trial_save(trial)

    def on_trial_result(
        self, iteration: int, trials: list[Result], trial: Result, result: Metrics, **info: Any
    ) -> None:
        self.log_trial_result(iteration, trial, result)

    def on_trial_complete(self, iteration: int, trials: list[Result], trial: Result, **info: Any) -> None:
        self.log_trial_end(trial, failed=False)

    def on_trial_error(self, iteration: int, trials: list[Result], trial: Result, **info: Any) -> None:
        self.log_trial_end(trial, failed=True)


class _AlwaysOn(LoggerCallback):
    """Asks for a file that every trial gets anyway."""


CSVLoggerCallback = JsonLoggerCallback = TBXLoggerCallback = _AlwaysOn


class Logger:
    """For `tune.run(loggers=[...])` and `logger_creator`. Override `_init`, `on_result`, `flush` and `close`."""

    def __init__(self, config: Config, logdir: str | os.PathLike[str], trial: Result | None = None) -> None:
        self.config, self.logdir, self.trial = config, os.fspath(logdir), trial
        self._init()

    def _init(self) -> None:
        pass

    def on_result(self, result: Metrics) -> None:
        pass

    def update_config(self, config: Config) -> None:
        self.config = config

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass


class _FileLogger(Logger):
    """Writes result.json, progress.csv and the event file together. A trial has those already."""

    _logs: TrialLogs | None = None

    def on_result(self, result: Metrics) -> None:
        if self.trial is None:
            metrics = plain_metrics(result)
            done = metrics.setdefault("training_iteration", 1) - 1
            self._logs = self._logs or TrialLogs(Path(self.logdir), result.get("config", self.config), {}, done)
            self._logs.add_result(metrics, flatten(metrics))

    def close(self) -> None:
        if self._logs:
            self._logs.close()
            self._logs = None


CSVLogger = JsonLogger = TBXLogger = _FileLogger
DEFAULT_LOGGERS = (_FileLogger,)


class UnifiedLogger(Logger):
    """Several loggers as one."""

    def __init__(
        self,
        config: Config,
        logdir: str | os.PathLike[str],
        trial: Result | None = None,
        loggers: Sequence[type[Logger]] | None = None,
    ) -> None:
        Path(logdir).mkdir(parents=True, exist_ok=True)
        classes = dict.fromkeys(DEFAULT_LOGGERS if loggers is None else loggers)
        self._loggers = [cls(config, os.fspath(logdir), trial) for cls in classes]
        super().__init__(config, logdir, trial)

    def on_result(self, result: Metrics) -> None:
        for logger in self._loggers:
            logger.on_result(result)

    def flush(self) -> None:
        for logger in self._loggers:
            logger.flush()

    def close(self) -> None:
        for logger in self._loggers:
            logger.close()


class LegacyLoggerCallback(LoggerCallback):
    """Gives each trial an instance of each class."""

    def __init__(self, logger_classes: Sequence[type[Logger]]) -> None:
        self.logger_classes, self._open = list(logger_classes), dict[Result, Logger]()

    def log_trial_start(self, trial: Result) -> None:
        if trial not in self._open:
            self._open[trial] = UnifiedLogger(trial.config, trial.path, trial, self.logger_classes)

    def log_trial_save(self, trial: Result) -> None:
        self._open[trial].flush()

    def log_trial_result(self, iteration: int, trial: Result, result: Metrics) -> None:
        self._open[trial].on_result(result)

    def log_trial_end(self, trial: Result, failed: bool = False) -> None:
        if logger := self._open.pop(trial, None):
            logger.close()

    def on_experiment_end(self, trials: list[Result], **info: Any) -> None:
        for trial in list(self._open):
            self.log_trial_end(trial)


__getattr__ = ray_names.fallback(__name__)
