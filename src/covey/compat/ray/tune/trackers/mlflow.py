"""MLflow: one run for each trial, which a resumed trial continues."""

import collections
import concurrent.futures
import math
import os
import re
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Config, Metrics, as_number, flatten
from covey.common.secrets import masked
from covey.compat.ray.air import session
from covey.compat.ray.air.result import Result
from covey.compat.ray.tune.trackers.base import (
    UNSENT,
    Tracker,
    causes_of,
    decorated,
    is_network_failure,
    numbers_in,
    reason_of,
    require_library,
)
from covey.store.trial_logs import PARAMS
from covey.store.values import plain

TRIAL_TAG, ITERATION_TAG = "covey.trial", "covey.iteration"
MOST_METRICS, MOST_PARAMS, LONGEST_PARAM, LONGEST_KEY = 900, 100, 500, 250  # in one request, as servers allow
CHECK_SECONDS = 5.0  # for a server to answer before the run; after that it counts as down
_STATUSES = {Result.TERMINATED: "FINISHED", Result.ERROR: "FAILED", Result.INTERRUPTED: "KILLED"}


def _allowed(name: str) -> str:
    """MLflow takes a name only if it is a tidy relative path of a few kinds of character."""
    key = re.sub(r"[^\w./ -]|\.\.|^[./]|/$|//", "_", name)[:LONGEST_KEY]
    return "/".join("_" if part in ("", ".") else part for part in key.split("/"))


class _Keys:
    """Gives each name a key that MLflow allows, and never two names the same one."""

    def __init__(self) -> None:
        self._by_name: dict[str, str] = {}
        self._taken: set[str] = set()

    def of(self, names: Iterable[str]) -> dict[str, str]:
        new = [name for name in names if name not in self._by_name]
        for name in sorted(new, key=lambda name: (_allowed(name) != name, name)):
            key = _allowed(name)
            if key in self._taken:
                key = f"{key[: LONGEST_KEY - 9]}_{zlib.crc32(ascii(name).encode()):08x}"
            self._by_name[name] = key
            self._taken.add(key)
        return self._by_name


def _params(config: Config) -> dict[str, str]:
    flat = flatten(plain(config))
    keys = _Keys().of(flat)
    return {keys[name]: str(value)[:LONGEST_PARAM] for name, value in flat.items()}


def _tags(given: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in plain(given).items()}


def _step(result: Metrics) -> int:
    steps = as_number(result.get("timesteps_total"))
    if steps and math.isfinite(steps):
        return int(steps)
    return int(result["training_iteration"])


@dataclass
class _Run:
    id: str
    iteration: int  # the last that MLflow has
    files: list[Path] | None = None  # those still to upload, once the trial has ended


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
        self.tags, self.should_save_artifact = dict(tags or {}), save_artifact
        self._params_at_end = log_params_on_trial_end
        self._made_client: Any = None
        self._client_lock = threading.Lock()
        self._runs: dict[Result, _Run] = {}
        self._keys = _Keys()
        self._uploading_to: str | None = None  # a run's id
        self._has_tried_artifacts = False

    @property
    def _client(self) -> Any:
        import mlflow

        with self._client_lock:
            if self._made_client is None:
                uri = self.tracking_uri and os.fspath(self.tracking_uri)
                if uri and ":" not in uri and not uri.startswith("databricks"):  # a trial may change the folder
                    uri = Path(uri).expanduser().absolute().as_uri()
                self._made_client = mlflow.MlflowClient(uri, self.registry_uri)
        return self._made_client

    def _check_usable(self) -> None:
        import mlflow

        outcome: concurrent.futures.Future[object] = concurrent.futures.Future()

        def look() -> None:
            try:
                outcome.set_result(self._find_experiment("Default", may_create=False))
            except Exception as error:
                outcome.set_exception(error)

        uri = os.fspath(self.tracking_uri or mlflow.get_tracking_uri())
        is_local = not re.match(r"databricks|(?!file:|sqlite:)[\w+.-]{2,}:", uri)
        threading.Thread(target=look, daemon=True).start()
        if not concurrent.futures.wait([outcome], None if is_local else CHECK_SECONDS).done:
            self._outage = "it does not answer"
        elif isinstance(error := outcome.exception(), Exception) and (is_local or not self._is_outage(error)):
            raise ConfigError(f"MLflow cannot be used with this tracking_uri: {reason_of(error)}.") from None

    def _is_outage(self, error: Exception) -> bool:
        from mlflow.exceptions import RestException

        for cause in causes_of(error):
            status = None
            if isinstance(cause, RestException):
                status = cause.get_http_status_code()
            elif isinstance(response := getattr(cause, "response", None), dict):  # boto3's
                status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            elif response is not None:
                status = getattr(response, "status_code", None)
            elif stated := re.search(r"failed with error code (\d+)", str(cause)):  # from a proxy
                status = int(stated[1])
            if status:
                return bool(status >= 500 or status in (408, 429))
        return is_network_failure(error)

    def _probe(self) -> None:
        if run_id := self._uploading_to:
            self._client.list_artifacts(run_id, PARAMS)
        else:
            self._client.get_experiment_by_name(self.experiment_name or "Default")

    def _find_experiment(self, default_name: str, may_create: bool) -> Any:
        client = self._client
        name = self.experiment_name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not self.experiment_name and "MLFLOW_EXPERIMENT_ID" in os.environ:
            found = client.get_experiment(os.environ["MLFLOW_EXPERIMENT_ID"])
        else:
            found = client.get_experiment_by_name(name or default_name)
            if not (name or may_create):  # the run's own name is not known yet
                return None
        if found is None and may_create:
            return client.get_experiment(client.create_experiment(name or default_name))
        if found and found.lifecycle_stage == "deleted":
            raise ConfigError(f"The experiment {found.name!r} was deleted. Restore it, or give another experiment_name")
        return found

    def _begin(self, trial: Result) -> _Run:
        client, key = self._client, _trial_key(trial.experiment_dir_name, trial.trial_id)
        try:
            experiment = self._find_experiment(trial.experiment_dir_name, may_create=True)
        except Exception as error:
            if getattr(error, "error_code", None) != "RESOURCE_ALREADY_EXISTS":  # else another job was quicker
                raise
            experiment = self._find_experiment(trial.experiment_dir_name, may_create=True)
        run = _earlier_run(client, experiment.experiment_id, key)
        if run is None:
            tags = _tags(self.tags) | {"trial_name": masked(str(trial)), TRIAL_TAG: key}
            run = client.create_run(
                experiment.experiment_id, tags=tags, run_name=tags.get("mlflow.runName", tags["trial_name"])
            )
        client.update_run(run.info.run_id, "RUNNING")
        if not self._params_at_end:
            self._log_params(run.info.run_id, trial)
        if self.should_save_artifact and not self._has_tried_artifacts:
            self._try_artifacts(run.info.run_id, trial)
        return _Run(run.info.run_id, int(run.data.tags.get(ITERATION_TAG, 0)))

    def _try_artifacts(self, run_id: str, trial: Result) -> None:
        """So that a store that refuses them is found at the start, and not at the first trial's end."""
        try:
            self._upload(run_id, Path(trial.path), Path(trial.path, PARAMS))
        except Exception as error:
            if not self._is_outage(error):
                raise
        self._has_tried_artifacts = True

    def _log_params(self, run_id: str, trial: Result) -> None:
        """MLflow lets none be changed, so under PBT they are the first values."""
        from mlflow.entities import Param

        logged = self._client.get_run(run_id).data.params
        params = [Param(name, value) for name, value in _params(trial.config).items() if name not in logged]
        for start in range(0, len(params), MOST_PARAMS):
            self._client.log_batch(run_id, params=params[start : start + MOST_PARAMS])

    def _log_results(self, run: _Run, results: list[Metrics]) -> None:
        from mlflow.entities import Metric, RunTag

        metrics, last = [], run.iteration
        for result in results:
            if result["training_iteration"] > last:  # a trial that went back to a checkpoint repeats some
                last, numbers = result["training_iteration"], numbers_in(result)
                keys, stamp = self._keys.of(numbers), int(1000 * result.get("timestamp", time.time()))
                metrics += [Metric(keys[name], value, stamp, _step(result)) for name, value in numbers.items()]
        for start in range(0, len(metrics), MOST_METRICS):
            is_last = start + MOST_METRICS >= len(metrics)
            tags = [RunTag(ITERATION_TAG, str(last))] if is_last else []
            self._client.log_batch(run.id, metrics[start : start + MOST_METRICS], tags=tags)
        run.iteration = last

    def _upload(self, run_id: str, folder: Path, file: Path) -> None:
        self._uploading_to = run_id
        try:
            with self._patience.transfer(file.stat().st_size):
                self._client.log_artifact(run_id, str(file), "/".join(file.relative_to(folder).parts[:-1]) or None)
        except OSError:
            if file.exists():  # else the trial has gone on since, and has dropped it
                raise
        finally:
            self._uploading_to = None

    def _send(self, trial: Result, results: collections.deque[Metrics], ending: str | None) -> bool:
        if trial not in self._runs:
            self._runs[trial] = self._begin(trial)
        run, folder = self._runs[trial], Path(trial.path)
        if results or not ending:
            batch = [results[at] for at in range(min(len(results), 20))]
            self._log_results(run, batch)
            for _ in batch:
                results.popleft()
            run.files = None
            return bool(results or ending)
        if run.files is None:
            self._log_params(run.id, trial)
            run.files = self._artifacts(folder)
        if run.files:  # one at a time, so that running trials do not wait for them all
            self._upload(run.id, folder, run.files[-1])
            run.files.pop()
            return True
        self._client.set_terminated(run.id, _STATUSES[ending])
        del self._runs[trial]
        return False

    def _artifacts(self, folder: Path) -> list[Path]:
        if not self.should_save_artifact:
            return []
        return [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(UNSENT)]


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
    if "MLFLOW_EXPERIMENT_ID" not in os.environ:  # MLflow sets it, and in local mode later runs would go there
        session.at_trial_end(_forget_experiment)
    experiment_id = mlflow.set_experiment(name, experiment_id).experiment_id
    key = _trial_key(session.get_experiment_name(), session.get_trial_id() or os.urandom(8).hex())
    if earlier := _earlier_run(mlflow.MlflowClient(), str(experiment_id), key):
        run = mlflow.start_run(earlier.info.run_id)
    else:
        run_name = run_name or session.get_trial_name()
        run = mlflow.start_run(run_name=run_name and masked(run_name), tags=_tags(tags or {}) | {TRIAL_TAG: key})
    mlflow.log_params({name: value for name, value in _params(config).items() if name not in run.data.params})
    session.at_trial_end(lambda: mlflow.MlflowClient().set_terminated(run.info.run_id))
    return mlflow


def _forget_experiment() -> None:
    os.environ.pop("MLFLOW_EXPERIMENT_ID", None)


def mlflow_mixin(function: Callable[..., Any]) -> Callable[..., Any]:
    return decorated(function, setup_mlflow)
