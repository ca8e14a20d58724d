"""Callbacks with which a Lightning trainer reports to the run that tunes it.

Projects subclass them, so the members that begin with an underscore have Ray's names too.
"""

import contextlib
import importlib
import importlib.util
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.common.wording import listed, suggestion
from covey.compat.ray.air import session
from covey.compat.ray.air.checkpoint import Checkpoint
from covey.compat.ray.tune.reporting import MetricNames, metric_names

# Lightning comes under two names, and a trainer takes only callbacks of its own.
_PACKAGES = [
    name for name in ("lightning.pytorch", "pytorch_lightning") if importlib.util.find_spec(name.split(".")[0])
]
_IN_USE = [name for name in _PACKAGES if name in sys.modules] or _PACKAGES
_Callback: Any = type("Callback", tuple(importlib.import_module(name).Callback for name in _IN_USE), {})
_HOOKS = [name.removeprefix("on_") for name in dir(_Callback) if name.startswith("on_")]


class TuneCallback(_Callback):  # type: ignore[misc]
    """Calls a subclass's `_handle` at each of Lightning's hooks that `on` names."""

    def __init__(self, on: str | Sequence[str] = "validation_end") -> None:
        self._on = [on] if isinstance(on, str) else list(on)
        for hook in self._on:
            if hook not in _HOOKS:
                raise ConfigError(f"Lightning has no hook on_{hook}.{suggestion(hook, _HOOKS)}")

    def _handle(self, trainer: Any, pl_module: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _handle(self, trainer, pl_module).")


def _method_for(hook: str) -> Callable[..., None]:
    def on_hook(self: TuneCallback, trainer: Any, pl_module: Any = None, *others: Any, **named: Any) -> None:
        if hook in self._on:
            self._handle(trainer, pl_module)

    return on_hook


for _hook in _HOOKS:
    setattr(TuneCallback, f"on_{_hook}", _method_for(_hook))


class TuneReportCallback(TuneCallback):
    """`metrics` are Lightning's names, or a dict from ours to those; by default, all. `on` names one or more hooks."""

    def __init__(self, metrics: MetricNames = None, on: str | Sequence[str] = "validation_end") -> None:
        super().__init__(on)
        self._metrics = metric_names(metrics)

    def _get_report_dict(self, trainer: Any, pl_module: Any) -> dict[str, Any] | None:
        if trainer.sanity_checking:
            return None
        logged = trainer.callback_metrics
        wanted = metric_names(self._metrics) or {name: name for name in logged}
        if lacking := [name for name in wanted.values() if name not in logged]:
            notify(f"Lightning has not logged {listed(lacking)}. It has {listed(logged) or 'nothing'}.")
        return {ours: float(logged[theirs]) for ours, theirs in wanted.items() if theirs in logged}

    def _handle(self, trainer: Any, pl_module: Any) -> None:
        if metrics := self._get_report_dict(trainer, pl_module):
            session.report(metrics)


class _TuneCheckpointCallback(TuneCallback):
    """Saves the checkpoint of the next report."""

    def __init__(self, filename: str = "checkpoint", on: str | Sequence[str] = "validation_end") -> None:
        super().__init__(on)
        self._filename = filename

    def _handle(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            with session.checkpoint_dir() as folder:
                trainer.save_checkpoint(Path(folder, self._filename))


class TuneReportCheckpointCallback(TuneReportCallback):
    """Reports as its base does, with the trainer's checkpoint in the file `filename`."""

    # In Ray 1.x it is made of two callbacks, and a subclass may put its own in their place.
    _checkpoint_callback_cls = _TuneCheckpointCallback
    _report_callbacks_cls = TuneReportCallback

    def __init__(
        self,
        metrics: MetricNames = None,
        filename: str = "checkpoint",
        save_checkpoints: bool = True,
        on: str | Sequence[str] = "validation_end",
    ) -> None:
        if isinstance(save_checkpoints, str | list):  # the third argument of older releases
            save_checkpoints, on = True, save_checkpoints
        super().__init__(metrics, on)
        self._filename, self._save_checkpoints = filename, save_checkpoints
        self._checkpoint = self._checkpoint_callback_cls(filename, on)
        self._report = self._report_callbacks_cls(metrics, on)

    @contextlib.contextmanager
    def _get_checkpoint(self, trainer: Any) -> Iterator[Checkpoint | None]:
        if not self._save_checkpoints:
            yield None
            return
        with tempfile.TemporaryDirectory() as folder:
            trainer.save_checkpoint(Path(folder, self._filename))
            yield Checkpoint.from_directory(folder)

    def _handle(self, trainer: Any, pl_module: Any) -> None:
        if (type(self._checkpoint), type(self._report)) != (_TuneCheckpointCallback, TuneReportCallback):
            if self._save_checkpoints:
                self._checkpoint._handle(trainer, pl_module)
            self._report._handle(trainer, pl_module)
        elif metrics := self._get_report_dict(trainer, pl_module):
            with self._get_checkpoint(trainer) as checkpoint:
                session.report(metrics, checkpoint=checkpoint)
