"""`tune.run`: the Tuner's options as flat arguments."""

import dataclasses
import datetime
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from covey.common.arguments import without_effect
from covey.common.errors import ConfigError, TuneError
from covey.common.wording import counted
from covey.compat.ray import ray_names
from covey.compat.ray.air.config import CheckpointConfig, FailureConfig, RunConfig, SyncConfig
from covey.compat.ray.air.result import Result
from covey.compat.ray.tune.analysis import ExperimentAnalysis
from covey.compat.ray.tune.callback import Callback
from covey.compat.ray.tune.experiment import Experiment
from covey.compat.ray.tune.fitting import fit
from covey.compat.ray.tune.kinds import with_resources, wrapped
from covey.compat.ray.tune.logger import LegacyLoggerCallback
from covey.compat.ray.tune.progress_reporter import CLIReporter
from covey.compat.ray.tune.resuming import launch_for
from covey.compat.ray.tune.translate import experiment_spec
from covey.compat.ray.tune.tune_config import TuneConfig
from covey.store.records import Status

INERT_ARGUMENTS = {
    "queue_trials": "a trial waits only for what other trials hold",
    "global_checkpoint_period": "the journal is written as things happen",
    "server_port": "there is no server",
    "export_formats": "use covey.load_policy on the checkpoint",
    "_remote": "the driver always runs in this process",
    **dict.fromkeys(("with_server", "ray_auto_init"), "there is no server"),
    **dict.fromkeys(("sync_to_driver", "sync_on_checkpoint"), "a trial's files always reach the driver"),
}


def run(
    run_or_experiment: Any,
    name: str | None = None,
    *,
    config: Any = None,
    metric: str | None = None,
    mode: str | None = None,
    constraints: Sequence[str] | str = (),
    stop: Any = None,
    time_budget_s: float | datetime.timedelta | None = None,
    num_samples: int = 1,
    num_seeds: int = 1,
    resources_per_trial: Any = None,
    max_concurrent_trials: int | None = None,
    storage_path: str | os.PathLike[str] | None = None,
    local_dir: str | os.PathLike[str] | None = None,
    search_alg: Any = None,
    scheduler: Any = None,
    checkpoint_config: CheckpointConfig | None = None,
    checkpoint_freq: int | None = None,
    checkpoint_at_end: bool | None = None,
    keep_checkpoints_num: int | None = None,
    checkpoint_score_attr: str | None = None,
    restore: str | os.PathLike[str] | None = None,
    resume: bool | str = False,
    max_failures: int = 0,
    fail_fast: bool | str = False,
    raise_on_failed_trial: bool = True,
    verbose: int | None = None,
    progress_reporter: CLIReporter | None = None,
    callbacks: Sequence[Callback] | None = None,
    log_to_file: Any = False,
    trial_name_creator: Callable[[Any], str] | None = None,
    trial_dirname_creator: Callable[[Any], str] | None = None,
    reuse_actors: bool | None = None,
    chdir_to_trial_dir: bool | None = None,
    sync_config: Any = None,
    storage_filesystem: Any = None,
    upload_dir: str | None = None,
    loggers: Sequence[Any] | None = None,
    **others: Any,
) -> ExperimentAnalysis:
    """Run every trial of `config`. `stop` applies to each trial on its own, and `time_budget_s` to them all.

    `restore` starts every trial from one checkpoint. `resume` goes on with the experiment that this call stored
    before: True needs there to be one, and "AUTO" starts afresh otherwise. Add "+ERRORED" to retry failed trials.
    """
    if isinstance(run_or_experiment, Experiment | list):
        return _run_experiment(**{key: value for key, value in locals().items() if key != "others"}, **others)
    notices = without_effect("tune.run", others, INERT_ARGUMENTS, run.__kwdefaults__ or ())
    trainable, origin = wrapped(run_or_experiment), "with_resources"
    if resources_per_trial is not None:
        if trainable.resources is not None:
            raise ConfigError("Both with_resources and resources_per_trial say what a trial needs. Use one of them.")
        trainable, origin = with_resources(trainable, resources_per_trial), "resources_per_trial"
    flat_checkpoint_arguments = {
        "checkpoint_frequency": checkpoint_freq,
        "checkpoint_at_end": checkpoint_at_end,
        "num_to_keep": keep_checkpoints_num,
        "checkpoint_score_attribute": checkpoint_score_attr,
    }
    run_config = RunConfig(
        name,
        storage_path=storage_path,
        local_dir=local_dir,
        stop=stop,
        callbacks=[*(callbacks or ()), LegacyLoggerCallback(loggers)] if loggers else callbacks,
        storage_filesystem=storage_filesystem,
        failure_config=FailureConfig(max_failures, fail_fast),
        checkpoint_config=merged_checkpoint_config(checkpoint_config, flat_checkpoint_arguments),
        progress_reporter=progress_reporter,
        verbose=verbose,
        log_to_file=log_to_file,
        sync_config=dataclasses.replace(sync_config or SyncConfig(), upload_dir=upload_dir)
        if upload_dir
        else sync_config,
    )
    tune_config = TuneConfig(
        metric=metric,
        mode=mode,
        constraints=constraints,
        num_samples=num_samples,
        num_seeds=num_seeds,
        max_concurrent_trials=max_concurrent_trials,
        time_budget_s=time_budget_s,
        search_alg=search_alg,
        scheduler=scheduler,
        reuse_actors=reuse_actors,
        trial_name_creator=trial_name_creator,
        trial_dirname_creator=trial_dirname_creator,
        chdir_to_trial_dir=chdir_to_trial_dir,
    )
    spec = experiment_spec(trainable, config, tune_config, run_config, origin, restore or None, tuple(notices))
    finished = fit(launch_for(spec, resume), run_config)
    failed = [trial for trial in finished.store.trials.values() if trial.failure]
    was_interrupted = finished.halt and finished.halt.status is Status.INTERRUPTED and not fail_fast
    if failed and raise_on_failed_trial and not was_interrupted:
        raise TuneError(
            f"{counted(len(failed), 'trial')} failed, and the results are in {finished.store.folder}. "
            f"Pass raise_on_failed_trial=False to get them back instead. {failed[0].name}:\n{failed[0].failure}"
        )
    analysis = ExperimentAnalysis(finished.store)
    analysis._board.spec = finished.spec
    return analysis


def _run_experiment(run_or_experiment: Experiment | list[Experiment], **given: Any) -> ExperimentAnalysis:
    experiments = run_or_experiment if isinstance(run_or_experiment, list) else [run_or_experiment]
    if len(experiments) != 1 or not isinstance(experiments[0], Experiment):
        raise ConfigError("tune.run takes one Experiment. For several, call it for each, or use run_experiments.")
    own, defaults = experiments[0].arguments, {"name": None, **(run.__kwdefaults__ or {})}
    chosen = {key: value for key, value in given.items() if key not in defaults or value is not defaults[key]}
    for key in sorted(chosen.keys() & own.keys()):
        if chosen[key] != own[key]:
            raise ConfigError(f"{key} is given both to the Experiment and beside it. Give it once.")
    return run(experiments[0].run_identifier, **own | chosen)


def run_experiments(
    experiments: Experiment | Sequence[Experiment] | Mapping[str, Mapping[str, Any]],
    scheduler: Any = None,
    *,
    concurrent: bool = True,
    **options: Any,
) -> list[Result]:
    """The trials of each experiment, one experiment after another. `options` are `tune.run`'s, for all of them."""
    if isinstance(experiments, Mapping):
        experiments = [Experiment.from_json(name, spec) for name, spec in experiments.items()]
    each = [experiments] if isinstance(experiments, Experiment) else experiments
    return [trial for experiment in each for trial in run(experiment, scheduler=scheduler, **options).trials]


def merged_checkpoint_config(given: CheckpointConfig | dict[str, Any] | None, flat: dict[str, Any]) -> CheckpointConfig:
    """The older flat arguments and a CheckpointConfig are two spellings of the same options."""
    defaults = vars(CheckpointConfig())
    settings = dict(given if isinstance(given, dict) else vars(given or CheckpointConfig()))
    without_effect("checkpoint_config", dict.fromkeys(settings.keys() - defaults.keys()), {}, defaults)
    for name, value in flat.items():
        if value is not None:
            if settings.get(name, value) not in (value, defaults[name]):
                raise ConfigError(
                    f"{name} is {settings[name]!r} in checkpoint_config, but {value!r} outside it. Give one."
                )
            settings[name] = value
    return CheckpointConfig(**settings)


__getattr__ = ray_names.fallback(__name__)
