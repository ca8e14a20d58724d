"""The Tuner."""

import datetime
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from covey.common.errors import ConfigError, TuneError
from covey.common.wording import brief
from covey.compat.ray import ray_names
from covey.compat.ray.air.config import RunConfig
from covey.compat.ray.ray_names.placeholder import refuse_placeholders
from covey.compat.ray.tune.callback import Callback
from covey.compat.ray.tune.fitting import fit
from covey.compat.ray.tune.progress_reporter import CLIReporter
from covey.compat.ray.tune.result_grid import ResultGrid
from covey.compat.ray.tune.resuming import Brought, launch_for
from covey.compat.ray.tune.storage import experiment_at
from covey.compat.ray.tune.translate import experiment_spec
from covey.compat.ray.tune.tune_config import TuneConfig
from covey.experiment.launch import Launch
from covey.experiment.plan import Plan
from covey.experiment.reopening import Resumption
from covey.experiment.spec import ExperimentSpec
from covey.store import pickles, remote
from covey.store.experiment import StoredExperiment, is_experiment
from covey.store.names import HEADER


class Tuner:
    """`trainable` is an algorithm's name or `config.algo_class`, a function of the config, or a Trainable class."""

    def __init__(
        self,
        trainable: Any,
        *,
        param_space: Any = None,
        tune_config: TuneConfig | None = None,
        run_config: RunConfig | None = None,
    ) -> None:
        refuse_placeholders(trainable)
        for name, given, cls in (("tune_config", tune_config, TuneConfig), ("run_config", run_config, RunConfig)):
            if given is not None and not isinstance(given, cls):
                raise ConfigError(f"{name} must be a {cls.__name__}; got {brief(given)}.")
        self._run_config = run_config or RunConfig()
        spec = experiment_spec(trainable, param_space, tune_config or TuneConfig(), self._run_config)
        self._launch: Callable[[], Launch] = lambda: launch_for(spec, self._run_config.resume)
        self._store: StoredExperiment | None = None
        self._brought = Brought()
        self._spec: ExperimentSpec | None = None  # of the last run

    @classmethod
    def restore(
        cls,
        path: str | os.PathLike[str],
        trainable: Any = None,
        resume_unfinished: bool = True,
        resume_errored: bool = False,
        restart_errored: bool = False,
        param_space: Any = None,
        *,
        stop: Any = None,
        time_budget_s: float | datetime.timedelta | None = None,
        scheduler: Any = None,
        search_alg: Any = None,
        callbacks: Sequence[Callback] | None = None,
        progress_reporter: CLIReporter | None = None,
        verbose: int | None = None,
        storage_filesystem: Any = None,
        trusted: bool = False,
    ) -> "Tuner":
        """Open a stored experiment: `get_results` reads it, and `fit` goes on with it.

        Code is never stored. `fit` needs a `trainable` of your own, and `param_space` if that holds objects.
        The same goes for a `scheduler` or `search_alg` that holds a function or an object of yours.
        A new `stop` or `time_budget_s` replaces the old one, and trials that it lets go further do so.
        With `trusted`, pickled checkpoints that somebody else wrote may run code when they are loaded.
        """
        tuner, resumption = cls.__new__(cls), Resumption(resume_unfinished, resume_errored, restart_errored)
        tuner._store = StoredExperiment(experiment_at(remote.local_copy(path, storage_filesystem)))
        tuner._run_config = RunConfig(callbacks=callbacks, progress_reporter=progress_reporter, verbose=verbose)
        folder = tuner._store.folder
        if trusted:
            pickles.trusted_folders.add(folder)
        tuner._brought, tuner._spec = Brought(trainable, param_space, stop, scheduler, search_alg, time_budget_s), None
        tuner._launch = lambda: tuner._brought.launch(StoredExperiment(folder), resumption)
        return tuner

    @classmethod
    def can_restore(cls, path: str | os.PathLike[str], storage_filesystem: Any = None) -> bool:
        if remote.is_address(path) or storage_filesystem:
            with (there := remote.connect(os.fspath(path), storage_filesystem)).reached():
                return there.read(HEADER) is not None
        return is_experiment(Path(experiment_at(path)).expanduser())

    def plan(self) -> Plan:
        """What `fit` would do, with the same checks. Nothing is started or written. Print it to read it."""
        return self._launch().plan

    def fit(self) -> ResultGrid:
        """Run the trials. Failed ones are in the results and do not raise; Ctrl-C returns the results so far."""
        finished = fit(self._launch(), self._run_config)
        self._store, self._spec = finished.store, finished.spec
        return self.get_results()

    def get_results(self) -> ResultGrid:
        if self._store is None:
            raise TuneError("There are no results yet. Call fit(), or open a stored run with Tuner.restore(path).")
        results = ResultGrid(self._store)
        results._board.spec, results._board.brought = self._spec, self._brought
        return results


__getattr__ = ray_names.fallback(__name__)
