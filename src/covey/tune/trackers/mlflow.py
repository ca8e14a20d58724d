"""MLflow: one run for each trial, which a resumed trial continues."""

import collections
import os
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from covey.air import session
from covey.air.result import Result
from covey.common.nested import Config, Metrics, flatten
from covey.store.values import plain
from covey.tune.trackers.base import Tracker, decorated, numbers_in, require_library

TRIAL_TAG, ITERATION_TAG = "covey.trial", "covey.iteration"
MOST_METRICS, MOST_PARAMS, LONGEST_PARAM = 900, 100, 500  # in one request, as servers allow
_STATUSES = {Result.TERMINATED: "FINISHED", Result.ERROR: "FAILED", Result.INTERRUPTED: "KILLED"}


def _key(name: str) -> str:
    return re.sub(r"[^\w./ -]|\.\.|^[./]|/$|//", "_", name)[:250]


def _params(config: Config) -> dict[str, str]:
    return {_key(name): str(value)[:LONGEST_PARAM] for name, value in flatten(plain(config)).items()}


def _earlier_run(client: Any, experiment_id: str, key: str) -> Any:
    return next(iter(client.search_runs([experiment_id], f"tags.`{TRIAL_TAG}` = '{key}'")), None)


def _trial_key(experiment: str | None, trial_id: str | None) -> str:
    return re.sub(r"[^\w.-]", "_", f"{experiment}.{trial_id}")


class MLflowLoggerCallback(Tracker):
    """A metric's step is `timesteps_total`, or else the iteration. `save_artifact` uploads the trial's folder."""

    _name = "MLflow"

    def __init__(
        self,
        tracking_uri: str | None = None,
        *,
        registry_uri: str | None = None,
        experiment_name: str | None = None,
        tags: Mapping[str, Any] | None = None,
        tracking_token: str | None = None,
        save_artifact: bool = False,
        log_params_on_trial_end: bool = False,
    ) -> None:
        require_library("mlflow", type(self).__name__)
        super().__init__()
        os.environ.update({"MLFLOW_TRACKING_TOKEN": tracking_token} if tracking_token else {})
        self.tracking_uri, self.registry_uri, self.experiment_name = tracking_uri, registry_uri, experiment_name
        self.tags, self.should_save_artifact, self._params_at_end = (
            dict(tags or {}),
            save_artifact,
            log_params_on_trial_end,
        )
        self._client: Any = None
        self._runs: dict[Result, str] = {}
        self._sent: dict[Result, int] = {}  # the last iteration

    def _experiment_id(self, trial: Result) -> str:
        if not self.experiment_name and "MLFLOW_EXPERIMENT_ID" in os.environ:
            return os.environ["MLFLOW_EXPERIMENT_ID"]
        name = self.experiment_name or os.environ.get("MLFLOW_EXPERIMENT_NAME") or trial.experiment_dir_name
        found = self._client.get_experiment_by_name(name)
        return str(found.experiment_id if found else self._client.create_experiment(name))

    def _begin(self, trial: Result) -> None:
        import mlflow

        self._client = client = self._client or mlflow.MlflowClient(self.tracking_uri, self.registry_uri)
        experiment_id, key = self._experiment_id(trial), _trial_key(trial.experiment_dir_name, trial.trial_id)
        tags = {**self.tags, "trial_name": str(trial), TRIAL_TAG: key}
        run = _earlier_run(client, experiment_id, key) or client.create_run(
            experiment_id, tags=tags, run_name=str(trial)
        )
        client.update_run(run.info.run_id, "RUNNING")
        if not self._params_at_end:
            self._log_params(run.info.run_id, trial)
        self._runs[trial], self._sent[trial] = run.info.run_id, int(run.data.tags.get(ITERATION_TAG, 0))

    def _log_params(self, run_id: str, trial: Result) -> None:
        """MLflow lets none be changed, so under PBT they are the first values."""
        from mlflow.entities import Param

        logged = self._client.get_run(run_id).data.params
        params = [Param(name, value) for name, value in _params(trial.config).items() if name not in logged]
        for start in range(0, len(params), MOST_PARAMS):
            self._client.log_batch(run_id, params=params[start : start + MOST_PARAMS])

    def _send(self, trial: Result, results: collections.deque[Metrics], ending: str | None) -> None:
        from mlflow.entities import Metric, RunTag

        if trial not in self._runs:
            self._begin(trial)
        run_id = self._runs[trial]
        while results:
            batch, metrics, last = [results[at] for at in range(min(len(results), 20))], [], self._sent[trial]
            for result in batch:
                if result["training_iteration"] > last:  # a trial that went back to a checkpoint repeats some
                    last, step = (
                        result["training_iteration"],
                        result.get("timesteps_total") or result["training_iteration"],
                    )
                    stamp = int(1000 * result.get("timestamp", time.time()))
                    metrics += [Metric(_key(key), value, stamp, int(step)) for key, value in numbers_in(result).items()]
            for start in range(0, len(metrics), MOST_METRICS):
                tags = [RunTag(ITERATION_TAG, str(last))] if start + MOST_METRICS >= len(metrics) else []
                self._client.log_batch(run_id, metrics[start : start + MOST_METRICS], tags=tags)
            self._sent[trial], self._progress_at = last, time.monotonic()
            for _ in batch:
                results.popleft()
        if ending:
            self._log_params(run_id, trial)
            if self.should_save_artifact:
                self._client.log_artifacts(run_id, trial.path)
            self._client.set_terminated(run_id, _STATUSES[ending])
            del self._runs[trial]


def setup_mlflow(
    config: Config | None = None,
    tracking_uri: str | None = None,
    registry_uri: str | None = None,
    experiment_id: str | None = None,
    experiment_name: str | None = None,
    tracking_token: str | None = None,
    artifact_location: str | None = None,
    run_name: str | None = None,
    create_experiment_if_not_exists: bool = False,
    tags: Mapping[str, Any] | None = None,
    rank_zero_only: bool = True,
) -> Any:
    """Start this trial's run, or continue it, and return the module `mlflow`. Calls to that are the trial's own."""
    require_library("mlflow", "setup_mlflow")
    import mlflow

    config = dict(config or {})
    if own := config.pop("mlflow", None):  # as Ray 2.3 and earlier take these arguments
        return setup_mlflow(
            config, **{"tracking_token" if key == "token" else key: value for key, value in own.items()}
        )
    os.environ.update({"MLFLOW_TRACKING_TOKEN": tracking_token} if tracking_token else {})
    mlflow.end_run()  # of the trial that had this process before
    if tracking_uri:
        mlflow.set_tracking_uri(tracking_uri)
    if registry_uri:
        mlflow.set_registry_uri(registry_uri)
    name = None if experiment_id else experiment_name or session.get_experiment_name() or "Default"
    if name and artifact_location and not mlflow.get_experiment_by_name(name):
        mlflow.create_experiment(name, artifact_location)
    experiment_id = mlflow.set_experiment(name, experiment_id).experiment_id
    key = _trial_key(session.get_experiment_name(), session.get_trial_id() or os.urandom(8).hex())
    if earlier := _earlier_run(mlflow.MlflowClient(), str(experiment_id), key):
        run = mlflow.start_run(earlier.info.run_id)
    else:
        run = mlflow.start_run(run_name=run_name or session.get_trial_name(), tags={**(tags or {}), TRIAL_TAG: key})
    mlflow.log_params({name: value for name, value in _params(config).items() if name not in run.data.params})
    session.at_trial_end(lambda: mlflow.MlflowClient().set_terminated(run.info.run_id))
    return mlflow


def mlflow_mixin(function: Callable[..., Any]) -> Callable[..., Any]:
    return decorated(function, setup_mlflow)
