"""Callbacks with which LightGBM reports to the run that tunes it."""

import os
from pathlib import Path
from typing import Any

from covey.compat.ray.tune.reporting import BoostingReport, MetricNames, Postprocessing


class TuneCallback:
    """LightGBM takes any callable as a callback."""


class TuneReportCheckpointCallback(BoostingReport, TuneCallback):
    """LightGBM's metrics have names such as "eval-l2": that of the data in `valid_names`, and that of the metric."""

    _library = "LightGBM"
    CHECKPOINT_NAME = "model.txt"
    order = 20  # before early stopping, which would keep the last round from being reported

    @classmethod
    def get_model(cls, checkpoint: os.PathLike[str], filename: str = CHECKPOINT_NAME) -> Any:
        import lightgbm

        return lightgbm.Booster(model_file=str(Path(checkpoint, filename)))

    def __call__(self, env: Any) -> None:
        logged = {}
        for data, name, value, _, *deviation in env.evaluation_result_list:
            if deviation:  # under `lightgbm.cv`
                logged[f"{data}-{name}-mean"], logged[f"{data}-{name}-stdv"] = value, deviation[0]
            else:
                logged[f"{data}-{name}"] = value
        rounds = env.iteration + 1
        is_due = self._is_checkpoint_due(rounds) or bool(self._checkpoint_at_end and rounds == env.end_iteration)
        self._report(self._get_report_dict(logged), env.model, is_due)


class TuneReportCallback(TuneReportCheckpointCallback):
    def __init__(self, metrics: MetricNames = None, results_postprocessing_fn: Postprocessing = None) -> None:
        super().__init__(metrics, checkpoint_at_end=False, results_postprocessing_fn=results_postprocessing_fn)
