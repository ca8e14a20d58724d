"""What `tune.run` returns."""

import os
from typing import TYPE_CHECKING, Any

from covey.common.errors import ConfigError, TuneError
from covey.common.nested import Config, Metrics, as_number, flatten
from covey.common.notices import notify
from covey.compat.ray import ray_names
from covey.compat.ray.air.checkpoint import Checkpoint
from covey.compat.ray.air.result import Result
from covey.compat.ray.tune.leaderboard import Leaderboard
from covey.compat.ray.tune.storage import experiment_at
from covey.report.confirmation import Confirmation
from covey.store.experiment import StoredExperiment
from covey.store.remote import local_copy

if TYPE_CHECKING:
    import pandas


class ExperimentAnalysis:
    """Give it an experiment's folder to read a stored one. `scope` is as in `ResultGrid.get_best_result`.

    Where there is no best trial, the `get_*` methods say why and return None, and the properties raise.
    """

    def __init__(
        self,
        experiment_checkpoint_path: str | os.PathLike[str] | StoredExperiment,
        default_metric: str | None = None,
        default_mode: str | None = None,
        *,
        storage_filesystem: Any = None,
    ) -> None:
        given = experiment_at(local_copy(experiment_checkpoint_path, storage_filesystem))
        self._board = Leaderboard(given if isinstance(given, StoredExperiment) else StoredExperiment(given))
        self._board.metric, self._board.mode = default_metric or self._board.metric, default_mode or self._board.mode
        self.trials, self.experiment_path = self._board.results, str(self._board.folder)

    @property
    def default_metric(self) -> str | None:
        return self._board.metric  # type: ignore[no-any-return]

    @property
    def default_mode(self) -> str | None:
        return self._board.mode  # type: ignore[no-any-return]

    def get_best_trial(
        self, metric: str | None = None, mode: str | None = None, scope: str = "last", filter_nan_and_inf: bool = True
    ) -> Result | None:
        try:
            return self._board.best(metric, mode, scope, filter_nan_and_inf)
        except TuneError as error:
            notify(str(error))
            return None

    def get_best_config(self, metric: str | None = None, mode: str | None = None, scope: str = "last") -> Config | None:
        return trial.config if (trial := self.get_best_trial(metric, mode, scope)) else None

    def get_best_logdir(self, metric: str | None = None, mode: str | None = None, scope: str = "last") -> str | None:
        return trial.path if (trial := self.get_best_trial(metric, mode, scope)) else None

    def _trial(self, trial: Result | str | os.PathLike[str] | None) -> Result:
        if trial is None:
            return self.trials[0] if len(self.trials) == 1 else self.best_trial
        for candidate in self.trials:
            if candidate == trial or str(trial) in (candidate.path, candidate.trial_id, str(candidate)):
                return candidate
        raise ConfigError(f"{trial} is not one of this experiment's trials.")

    def get_best_checkpoint(
        self,
        trial: Result | str | None = None,
        metric: str | None = None,
        mode: str | None = None,
        return_path: bool = False,
    ) -> Checkpoint | str | None:
        """Of `trial`, or else of the best trial."""
        if not (chosen := self._trial(trial) if trial else self.get_best_trial(metric, mode)):
            return None
        checkpoint = chosen.get_best_checkpoint(*self._board.ranking(metric, mode))
        return checkpoint.path if checkpoint and return_path else checkpoint

    def get_last_checkpoint(self, trial: Result | str | None = None) -> Checkpoint | None:
        return self._trial(trial).checkpoint

    def get_trial_checkpoints_paths(self, trial: Result | str, metric: str | None = None) -> list[tuple[str, float]]:
        key = metric or self.default_metric or "training_iteration"
        return [
            (saved.path, as_number(flatten(result).get(key))) for saved, result in self._trial(trial).best_checkpoints
        ]

    def get_all_configs(self) -> dict[str, Config]:
        return {trial.path: trial.config for trial in self.trials}

    def confirm(
        self,
        top: int = 3,
        num_seeds: int = 5,
        *,
        metric: str | None = None,
        mode: str | None = None,
        stop: Any = None,
        verbose: int | None = None,
        baseline: Any = None,
    ) -> Confirmation:
        """As `ResultGrid.confirm`."""
        return self._board.confirm(top, num_seeds, metric, mode, stop, verbose, baseline)

    @property
    def best_trial(self) -> Result:
        return self._board.best(None, None, "last", finite_only=True)

    @property
    def best_config(self) -> Config:
        return self.best_trial.config

    @property
    def best_logdir(self) -> str:
        return self.best_trial.path

    best_path = best_logdir

    @property
    def best_result(self) -> Metrics:
        return self.best_trial.metrics

    @property
    def best_checkpoint(self) -> Checkpoint | None:
        """The one that `covey.evaluate` and `covey.load_policy` take for the experiment's folder."""
        return self._board.best_checkpoint()

    @property
    def best_dataframe(self) -> "pandas.DataFrame":
        return self.best_trial.metrics_dataframe

    @property
    def best_result_df(self) -> "pandas.DataFrame":
        return self.results_df.loc[[self.best_trial.trial_id]]

    @property
    def results(self) -> dict[str, Metrics]:
        return {trial.trial_id: trial.metrics for trial in self.trials}

    @property
    def results_df(self) -> "pandas.DataFrame":
        frame = self.dataframe()
        return frame.set_index("trial_id") if len(frame) else frame

    @property
    def trial_dataframes(self) -> dict[str, "pandas.DataFrame"]:
        """By the trial's folder."""
        return {trial.path: trial.metrics_dataframe for trial in self.trials}

    def fetch_trial_dataframes(self) -> dict[str, "pandas.DataFrame"]:
        return self.trial_dataframes

    def dataframe(self, metric: str | None = None, mode: str | None = None) -> "pandas.DataFrame":
        """A row per trial: its last values, or those of its best iteration by `metric`."""
        return self._board.dataframe(metric, mode)


__getattr__ = ray_names.fallback(__name__)
