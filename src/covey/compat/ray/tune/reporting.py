"""What the callbacks for XGBoost, LightGBM and Keras share."""

import functools
import importlib
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from covey.common.arguments import whole_number
from covey.common.errors import ConfigError
from covey.common.wording import listed
from covey.compat.ray.air import session

MetricNames = str | Sequence[str] | Mapping[str, str] | None
Postprocessing = Callable[[dict[str, Any]], dict[str, Any]] | None


def metric_names(metrics: MetricNames) -> dict[str, str]:
    """The library's name for each metric, by the name to report it under. Empty means all."""
    if isinstance(metrics, Mapping):
        return dict(metrics)
    if isinstance(metrics, str):
        return {metrics: metrics}
    return {name: name for name in metrics or ()}


def chosen_metrics(library: str, logged: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    lacking = [name for name in names.values() if name not in logged]
    if lacking:
        raise ConfigError(
            f"{library} has not logged {listed(lacking)}. It has {listed(logged) or 'nothing'}. Name one of those in "
            "the callback's metrics, or give the training the data and the metric to evaluate."
        )
    if not names:
        return dict(logged)
    return {ours: logged[theirs] for ours, theirs in names.items()}


def report_with_checkpoint(metrics: dict[str, Any], save: Callable[[Path], None]) -> None:
    """`save` writes the model into the folder that it is given."""
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder))
        session.report(metrics, checkpoint=folder)


class LibraryCallback:
    """Its instances are also of the library's own class of callbacks, which is imported only once one is made.

    Keras chooses its back end as it is imported, and a scan must be able to look at these classes without it.
    """

    _library_class: tuple[str, str]  # a module, and a class in it
    _as_written: type | None = None  # in a class that was joined with the library's, the one that it was made from

    def __new__(cls, *arguments: Any, **named: Any) -> Any:
        module, name = cls._library_class
        ours: type = cls
        return object.__new__(_joined(ours, getattr(importlib.import_module(module), name)))

    def __reduce__(self) -> tuple[Any, ...]:
        return LibraryCallback.__new__, (vars(type(self)).get("_as_written", type(self)),), vars(self)


@functools.cache
def _joined(ours: type, theirs: type) -> type:
    if issubclass(ours, theirs):
        return ours
    return type(ours.__name__, (ours, theirs), {"_as_written": ours, "__module__": ours.__module__})


class BoostingReport:
    """Reports each round of boosting, with a checkpoint every `frequency` rounds and at the end."""

    _library = ""
    CHECKPOINT_NAME = ""

    def __init__(
        self,
        metrics: MetricNames = None,
        filename: str | None = None,
        frequency: int = 0,
        checkpoint_at_end: bool | Postprocessing = True,
        results_postprocessing_fn: Postprocessing = None,
    ) -> None:
        if callable(checkpoint_at_end):  # the fourth argument of older releases
            results_postprocessing_fn = checkpoint_at_end
        self._metrics = metric_names(metrics)
        self._filename = filename or self.CHECKPOINT_NAME
        self._frequency = whole_number("frequency", frequency, 0)
        self._checkpoint_at_end = bool(checkpoint_at_end)
        self._results_postprocessing_fn = results_postprocessing_fn

    def _get_report_dict(self, logged: Mapping[str, Any]) -> dict[str, Any]:
        metrics = chosen_metrics(self._library, logged, self._metrics)
        if self._results_postprocessing_fn:
            return self._results_postprocessing_fn(metrics)
        return metrics

    def _is_checkpoint_due(self, rounds: int) -> bool:
        return self._frequency > 0 and rounds % self._frequency == 0

    def _report(self, metrics: dict[str, Any], model: Any, with_checkpoint: bool) -> None:
        def save(folder: Path) -> None:
            model.save_model(str(folder / self._filename))

        if with_checkpoint:
            report_with_checkpoint(metrics, save)
        elif self._checkpoint_at_end:
            session.report_saving_if_last(metrics, save)
        else:
            session.report(metrics)
