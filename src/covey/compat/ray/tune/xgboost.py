"""Callbacks with which XGBoost reports to the run that tunes it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from covey.common.notices import notify
from covey.compat.ray.air import session
from covey.compat.ray.tune.reporting import BoostingReport, LibraryCallback, MetricNames, Postprocessing


class TuneCallback(LibraryCallback):
    _library_class = "xgboost.callback", "TrainingCallback"


class TuneReportCheckpointCallback(BoostingReport, TuneCallback):
    """XGBoost's metrics have names such as "eval-logloss": that of the data in `evals`, and that of the metric."""

    _library = "XGBoost"
    CHECKPOINT_NAME = "model.ubj"
    _unsaved: dict[str, Any] | None = None  # the metrics of the last round, if it has no checkpoint

    @classmethod
    def get_model(cls, checkpoint: os.PathLike[str], filename: str = CHECKPOINT_NAME) -> Any:
        import xgboost

        return xgboost.Booster(model_file=str(Path(checkpoint, filename)))

    def after_iteration(self, model: Any, epoch: int, evals_log: Mapping[str, Mapping[str, list[Any]]]) -> bool:
        logged = {f"{data}-{name}": values[-1] for data, own in evals_log.items() for name, values in own.items()}
        if hasattr(model, "cvfolds"):
            self._report_folds(logged)
            return False
        metrics, is_due = self._get_report_dict(logged), self._is_checkpoint_due(epoch + 1)
        self._unsaved = None if is_due else metrics
        self._report(metrics, model, is_due)
        return False

    def _report_folds(self, logged: dict[str, tuple[float, float]]) -> None:
        """Under `xgboost.cv`, each metric is a mean and a standard deviation."""
        if self._frequency:
            notify("xgboost.cv has no single model, so the callback saves no checkpoint.")
        if self._results_postprocessing_fn:
            session.report(self._get_report_dict(logged))
            return
        means = {name: mean for name, (mean, _) in logged.items()}
        deviations = {f"{name}-std": deviation for name, (_, deviation) in logged.items()}
        session.report(self._get_report_dict(means | deviations))

    def after_training(self, model: Any) -> Any:
        """Only now is the last round known to be the last, so its metrics are reported again with the model."""
        metrics, self._unsaved = self._unsaved, None
        if self._checkpoint_at_end and metrics is not None:
            self._report(metrics, model, with_checkpoint=True)
        return model


class TuneReportCallback(TuneReportCheckpointCallback):
    def __init__(self, metrics: MetricNames = None, results_postprocessing_fn: Postprocessing = None) -> None:
        super().__init__(metrics, checkpoint_at_end=False, results_postprocessing_fn=results_postprocessing_fn)
