"""Callbacks with which a Lightning trainer reports to the run that tunes it."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from typing import Any

from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.common.wording import listed, suggestion
from covey.compat.ray.air import session
from covey.compat.ray.tune.reporting import MetricNames, metric_names, report_with_checkpoint

# Lightning comes under two names, and a trainer takes only callbacks of its own.
_PACKAGES = [
    name for name in ("lightning.pytorch", "pytorch_lightning") if importlib.util.find_spec(name.split(".")[0])
]
_IN_USE = [name for name in _PACKAGES if name in sys.modules] or _PACKAGES
_Callback: Any = type("Callback", tuple(importlib.import_module(name).Callback for name in _IN_USE), {})


class TuneReportCheckpointCallback(_Callback):  # type: ignore[misc]
    """`metrics` are Lightning's names, or a dict from ours to those; by default, all. `on` names one or more hooks."""

    def __init__(
        self,
        metrics: MetricNames = None,
        filename: str = "checkpoint",
        save_checkpoints: bool = True,
        on: str | Sequence[str] = "validation_end",
    ) -> None:
        self._metrics = metric_names(metrics)
        self._filename, self._save_checkpoints = filename, save_checkpoints
        hooks = [name.removeprefix("on_") for name in dir(_Callback) if name.startswith("on_")]
        for hook in [on] if isinstance(on, str) else on:
            if hook not in hooks:
                raise ConfigError(f"Lightning has no hook on_{hook}.{suggestion(hook, hooks)}")
            setattr(self, f"on_{hook}", self._report)

    def _report(self, trainer: Any, *others: Any, **named: Any) -> None:
        if trainer.sanity_checking:
            return
        logged = trainer.callback_metrics
        wanted = self._metrics or {name: name for name in logged}
        if lacking := [name for name in wanted.values() if name not in logged]:
            notify(f"Lightning has not logged {listed(lacking)}. It has {listed(logged) or 'nothing'}.")
        metrics = {ours: float(logged[theirs]) for ours, theirs in wanted.items() if theirs in logged}
        if not metrics:
            return
        if not self._save_checkpoints:
            session.report(metrics)
            return
        report_with_checkpoint(metrics, lambda folder: trainer.save_checkpoint(folder / self._filename))


class TuneReportCallback(TuneReportCheckpointCallback):
    def __init__(self, metrics: MetricNames = None, on: str | Sequence[str] = "validation_end") -> None:
        super().__init__(metrics, save_checkpoints=False, on=on)
