"""Callbacks with which a Keras model reports to the run that tunes it. Any of Keras's back ends will do."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from covey.common.arguments import whole_number
from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.common.wording import suggestion
from covey.compat.ray.air import session
from covey.compat.ray.tune.reporting import (
    LibraryCallback,
    MetricNames,
    chosen_metrics,
    metric_names,
    report_with_checkpoint,
)

Hooks = str | Sequence[str]
_STAGES = "epoch", "batch", "train", "train_batch", "test", "test_batch", "predict", "predict_batch"
HOOKS = [f"{stage}_{moment}" for stage in _STAGES for moment in ("begin", "end")]
MODEL_FILE = "model.keras"


def _as_list(hooks: Hooks) -> list[str]:
    return [hooks] if isinstance(hooks, str) else list(hooks)


def _are_hooks(given: MetricNames) -> bool:
    return isinstance(given, str | list | tuple) and bool(given) and all(name in HOOKS for name in _as_list(given))


class TuneCallback(LibraryCallback):
    """Calls `_handle` at each of Keras's hooks that `on` names, as in "epoch_end"."""

    _library_class = "keras.callbacks", "Callback"
    model: Any

    def __init__(self, on: Hooks = "epoch_end") -> None:
        super().__init__()
        for hook in _as_list(on):
            if hook not in HOOKS:
                raise ConfigError(f"Keras has no hook on_{hook}.{suggestion(hook, HOOKS)}")
            setattr(self, f"on_{hook}", functools.partial(self._at_hook, hook))
            if "batch" in hook:  # tf.keras skips the hooks for batches unless it sees them overridden
                stage = hook.partition("batch")[0] or "train_"
                setattr(self, f"_implements_{stage}batch_hooks", lambda: True)

    def _at_hook(self, hook: str, *arguments: Any, logs: Mapping[str, Any] | None = None) -> None:
        if arguments and isinstance(arguments[-1], Mapping):
            logs = arguments[-1]
        self._handle(dict(logs or {}), hook)

    def _handle(self, logs: dict[str, Any], when: str) -> None:
        raise NotImplementedError


class _Report(TuneCallback):
    """`frequencies` says for each hook at every how many of its calls the model is saved. 0 is never."""

    def __init__(self, metrics: MetricNames, frequencies: Mapping[str, int], filename: str = MODEL_FILE) -> None:
        import keras

        super().__init__(list(frequencies))
        if not filename.endswith((".keras", ".h5")) and not keras.__version__.startswith("2."):
            notify(f"Keras needs a suffix to save a model, so the checkpoints hold {filename}.keras.")
            filename += ".keras"
        self._metrics, self._frequencies, self._filename = metric_names(metrics), frequencies, filename
        self._calls = Counter[str]()

    def _handle(self, logs: dict[str, Any], when: str) -> None:
        self._calls[when] += 1
        metrics, frequency = chosen_metrics("Keras", logs, self._metrics), self._frequencies[when]
        if frequency and self._calls[when] % frequency == 0:
            report_with_checkpoint(metrics, self._save)
        else:
            session.report(metrics)

    def _save(self, folder: Path) -> None:
        self.model.save(str(folder / self._filename))


def _by_hook(on: Hooks, frequency: int | Sequence[int]) -> dict[str, int]:
    hooks = _as_list(on)
    frequencies = frequency if isinstance(frequency, Sequence) else [frequency] * len(hooks)
    if len(frequencies) != len(hooks):
        raise ConfigError(f"frequency needs one number for each of the hooks {hooks}; got {frequency}.")
    return {hook: whole_number("frequency", one, 0) for hook, one in zip(hooks, frequencies, strict=True)}


class TuneReportCallback(_Report):
    def __init__(self, metrics: MetricNames = None, on: Hooks = "epoch_end") -> None:
        super().__init__(metrics, _by_hook(on, 0))


class Callback(_Report):
    def __init__(self, metrics: MetricNames = None, on: Hooks = "epoch_end", frequency: int | Sequence[int] = 1):
        super().__init__(metrics, _by_hook(on, frequency))


class ReportCheckpointCallback(_Report):
    def __init__(
        self, checkpoint_on: Hooks = "epoch_end", report_metrics_on: Hooks = "epoch_end", metrics: MetricNames = None
    ) -> None:
        super().__init__(metrics, _by_hook(report_metrics_on, 0) | _by_hook(checkpoint_on, 1))


class TuneReportCheckpointCallback(_Report):
    """Ray has had two signatures under this name: one with `on`, and that of `ReportCheckpointCallback`."""

    def __init__(
        self,
        metrics: MetricNames = None,
        filename: str = MODEL_FILE,
        frequency: int | Sequence[int] = 1,
        on: Hooks = "epoch_end",
        *,
        checkpoint_on: Hooks | None = None,
        report_metrics_on: Hooks = (),
    ) -> None:
        if _are_hooks(metrics) or _are_hooks(filename):
            raise ConfigError("Give the hooks by keyword: checkpoint_on= and report_metrics_on=.")
        saving = _by_hook(on if checkpoint_on is None else checkpoint_on, frequency)
        super().__init__(metrics, _by_hook(report_metrics_on or on, 0) | saving, filename)


class TuneReporterCallback(TuneCallback):
    """The earliest of them. It reports the logs under "keras_info", and the accuracy as "mean_accuracy"."""

    def __init__(self, reporter: Callable[..., None] | None = None, freq: str = "batch") -> None:
        super().__init__(f"{freq}_end")
        self.reporter = reporter or session.report

    def _handle(self, logs: dict[str, Any], when: str) -> None:
        negated = {f"neg_{name}": -value for name, value in logs.items() if "loss" in name and "neg_" not in name}
        self.reporter(keras_info=logs | negated, mean_accuracy=logs.get("acc", logs.get("accuracy")))
