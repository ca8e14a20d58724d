"""One trial's outcome."""

import math
import os
import statistics
from pathlib import Path
from typing import TYPE_CHECKING, Any

from covey.common import secrets
from covey.common.errors import StorageError, TuneError
from covey.common.nested import Config, Metrics, as_number, flatten
from covey.common.notices import notify
from covey.compat.ray import ray_names
from covey.compat.ray.air.checkpoint import Checkpoint
from covey.compat.ray.result_dict import as_result_dict
from covey.experiment.result_keys import not_reported
from covey.search.ranking import ranked
from covey.store.experiment import StoredExperiment
from covey.store.records import Status, TrialRecord
from covey.store.remote import is_address, local_copy

if TYPE_CHECKING:
    import pandas


class Result:
    """Also what callbacks get as `trial`, and what `ExperimentAnalysis.trials` holds, so it has both sets of names."""

    PENDING, RUNNING, TERMINATED, ERROR, INTERRUPTED, PAUSED = (status.value for status in Status)

    def __init__(self, record: TrialRecord) -> None:
        self._record = record

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> "Result":
        if is_address(path):
            base, mark, query = str(path).partition("?")
            experiment, _, name = base.rstrip("/").rpartition("/")
            path = local_copy(experiment + mark + query) / name
        folder = Path(path).expanduser().absolute()
        for record in StoredExperiment(folder.parent).trials.values():
            if record.folder == folder:
                return cls(record)
        raise StorageError(f"{folder} is not the folder of one of its experiment's trials.")

    @property
    def trial_id(self) -> str:
        return self._record.trial_id

    @property
    def status(self) -> str:
        return self._record.status.value

    def is_finished(self) -> bool:
        return self._record.status in (Status.TERMINATED, Status.ERROR)

    @property
    def trainable_name(self) -> str:
        return self._record.trainable

    @property
    def num_failures(self) -> int:
        return self._record.failures + bool(self._record.failure)

    @property
    def stop_reason(self) -> str:
        """The rule that ended it, such as "timesteps_total >= 10,000"."""
        return self._record.stop_reason

    @property
    def config(self) -> Config:
        return self._record.config

    @property
    def evaluated_params(self) -> Config:
        """The values that were searched, by slash path."""
        return self._record.parameters

    @property
    def lineage(self) -> list[dict[str, Any]]:
        """Each time that PBT replaced its state: after which iteration, whose it took, and the values from then on."""
        run_id = self.trial_id.partition("_")[0]
        return [
            {
                "iteration": step.iteration,
                "donor": None if step.donor is None else f"{run_id}_{step.donor:05d}",
                "donor_iteration": step.donor_iteration,
                "before": step.before,
                "after": step.after,
            }
            for step in self._record.lineage
        ]

    @property
    def experiment_tag(self) -> str:
        values = (f"{key}={secrets.masked(str(value))}" for key, value in self._record.written_parameters.items())
        return f"{self._record.number}_{','.join(values)}"

    @property
    def metrics(self) -> Metrics:
        """The last result. Where that has no evaluation, the last evaluation is added to it."""
        record = self._record
        if not record.last_result:
            return {}
        metrics = record.last_result | {"config": record.config, "done": record.status is Status.TERMINATED}
        for key, value in record.latest.items():
            *parents, leaf = key.split("/")
            if parents[:1] == ["evaluation"] and "evaluation" not in record.last_result:
                branch: Any = metrics
                for parent in parents:
                    branch = branch.setdefault(parent, {})
                branch[leaf] = value
        return as_result_dict(metrics)

    last_result = metrics

    @property
    def path(self) -> str:
        return str(self._record.folder)

    logdir = local_path = path

    @property
    def log_dir(self) -> Path:
        return self._record.folder

    @property
    def local_experiment_path(self) -> str:
        return str(self._record.folder.parent)

    local_dir = local_experiment_path

    @property
    def experiment_dir_name(self) -> str:
        return self._record.folder.parent.name

    @property
    def relative_logdir(self) -> str:
        return self._record.folder.name

    @property
    def last_update_time(self) -> float:
        return as_number(self._record.latest.get("timestamp", -math.inf))

    @property
    def error_file(self) -> str | None:
        return str(self._record.folder / "error.txt") if self._record.failure else None

    @property
    def metric_analysis(self) -> dict[str, dict[str, float]]:
        """Each number's extremes and means so far, by slash path."""
        series: dict[str, list[float]] = {}
        for result in self._record.history():
            for key, value in flatten(result, skip="config").items():
                if not math.isnan(number := as_number(value)):
                    series.setdefault(key, []).append(number)
        return {
            key: {"max": max(own), "min": min(own), "avg": statistics.fmean(own), "last": own[-1]}
            | {f"last-{count}-avg": statistics.fmean(own[-count:]) for count in (5, 10)}
            for key, own in series.items()
        }

    @property
    def error(self) -> TuneError | None:
        """Holds the text of the trial's error and its traceback."""
        return TuneError(str(self._record.failure)) if self._record.failure else None

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The newest."""
        return Checkpoint(self._record.checkpoints[-1].path) if self._record.checkpoints else None

    @property
    def best_checkpoints(self) -> list[tuple[Checkpoint, Metrics]]:
        """Every checkpoint that was kept, oldest first, with the result at which it was taken."""
        paths = {saved.iteration: saved.path for saved in self._record.checkpoints}
        results = (result for result in self._record.history() if result["training_iteration"] in paths)
        return [(Checkpoint(paths[result["training_iteration"]]), result) for result in results]

    def get_best_checkpoint(self, metric: str, mode: str) -> Checkpoint | None:
        """By the value of `metric` in the iteration at which each was taken. Among equals, the newest."""
        newest_first, scores = self._record.checkpoints[::-1], self._record.values(metric)
        if best := ranked(newest_first, lambda saved: scores.get(saved.iteration, float("nan")), mode):
            return Checkpoint(best[0].path)
        if not newest_first:
            notify(f"{self} has no checkpoint.")
        elif not scores:
            raise TuneError(f"The metric {not_reported(metric, self._record.latest)}")
        elif any(saved.iteration in scores for saved in newest_first):
            notify(f"{metric} is NaN at every checkpoint of {self}, so none is the best.")
        else:
            notify(f"No checkpoint of {self} was taken in an iteration that reported {metric}. Using the newest.")
            return self.checkpoint
        return None

    @property
    def metrics_dataframe(self) -> "pandas.DataFrame":
        """A row for each iteration, and a column for each slash path."""
        import pandas

        return pandas.DataFrame([flatten(result, skip="config") for result in self._record.history()])

    def __str__(self) -> str:
        return self._record.name

    def __repr__(self) -> str:
        return secrets.masked(
            f"Result({self._record.name}, {self.status}, {self.evaluated_params}, path={self.path!r})"
        )

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Result) and self.path == other.path

    def __hash__(self) -> int:
        return hash(self.trial_id)


__getattr__ = ray_names.fallback(__name__)
