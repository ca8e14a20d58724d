"""Printing a result, and callbacks that write logs of their own."""

import io
from typing import Any

from covey.air.result import Result
from covey.common.nested import Metrics
from covey.store.values import plain
from covey.tune.callback import Callback

__all__ = ["CSVLoggerCallback", "JsonLoggerCallback", "LoggerCallback", "TBXLoggerCallback", "pretty_print"]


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
