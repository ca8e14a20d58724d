"""Ray Tune's arguments, checked and turned into an ExperimentSpec."""

import dataclasses
import datetime
import math
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from covey.common.arguments import positive_number, whole_number
from covey.common.errors import ConfigError
from covey.common.installed_ray import is_redirected
from covey.common.nested import Config, copy_containers
from covey.common.spelled import spellings_of
from covey.common.wording import brief
from covey.compat.ray.air.config import CheckpointConfig, FailureConfig, RunConfig, UnsetOrder
from covey.compat.ray.air.result import Result
from covey.compat.ray.ray_names.placeholder import refuse_placeholders
from covey.compat.ray.tune.kinds import adapted_space, trial_kind, wrapped
from covey.compat.ray.tune.own_scheduler import SchedulerRule, is_users_own
from covey.compat.ray.tune.search_settings import search_settings
from covey.compat.ray.tune.searcher_files import SavedResults
from covey.compat.ray.tune.storage import idle_sync_settings, storage_of, upload_rules
from covey.compat.ray.tune.trackers.wandb import with_key_in_environment
from covey.compat.ray.tune.tune_config import TuneConfig
from covey.experiment.protocol import TrialKind
from covey.experiment.retention import following_goal
from covey.experiment.spec import CheckpointRules, ExperimentSpec, search_seed_for
from covey.search.catalogue import own_goal
from covey.search.constraints import constraints_of
from covey.search.ranking import require_mode
from covey.search.stopping import stop_rules
from covey.store.checkpoints import existing_path, locate_checkpoint
from covey.store.records import TrialRecord


def experiment_spec(
    trainable: Any,
    space: Any,
    tune: TuneConfig,
    run: RunConfig,
    resources_origin: str = "with_resources",
    start_from: str | os.PathLike[str] | None = None,
    notices: tuple[str, ...] = (),
) -> ExperimentSpec:
    refuse_placeholders([trainable, space, tune, run])
    trainable = wrapped(trainable)
    space = adapted_space(trainable, space)
    config = with_key_in_environment(as_space(space))
    kind = trial_kind(trainable, spellings_of(space._as_dict() if hasattr(space, "algo_class") else space))
    kind, config = kind.for_space(kind, config)
    failures = _as(FailureConfig, run.failure_config, "failure_config")
    checkpoints = _as(CheckpointConfig, run.checkpoint_config, "checkpoint_config")
    search = search_settings(tune)
    searcher = search["searcher"]
    tune = _with_goal_of_choosers(tune, searcher, search["scheduler"])
    if isinstance(searcher, SavedResults):
        config = searcher._with_restored_space(config)
    search.setdefault("search_seed", search_seed_for(config.get("seed") if kind.default_metric else None))
    if tune.mode is not None:
        require_mode(tune.mode)
    for name, key in (("metric", tune.metric), ("checkpoint_score_attribute", checkpoints.checkpoint_score_attribute)):
        if not isinstance(key, str | None):
            raise ConfigError(f"{name} must be a result key such as 'episode_reward_mean'; got {brief(key)}.")
    if search["num_seeds"] != tune.num_seeds:
        tune = dataclasses.replace(tune, num_samples=_groups(tune.num_samples, search["num_seeds"]))
        search |= {"repeat_key": None} if kind.default_metric else {}
    stop, storage = stop_rules(run.stop), storage_of(run)
    if is_users_own(tune.scheduler):
        stop = dataclasses.replace(stop, stoppers=(*stop.stoppers, SchedulerRule(tune.scheduler)))
    spec = ExperimentSpec(
        kind=kind,
        space=config,
        storage=storage,
        uploads=upload_rules(run),
        changes_folder=_changes_folder(tune.chdir_to_trial_dir, kind),
        name=None if run.name is None else str(run.name),
        num_samples=-1 if tune.num_samples == -1 else whole_number("num_samples", tune.num_samples, 1),
        metric=tune.metric or ("_metric" if tune.mode and not kind.default_metric else None),
        mode=tune.mode,
        constraints=tuple(map(str, constraints_of(tune.constraints))),
        stop=stop,
        time_budget_seconds=None if tune.time_budget_s is None else as_budget(tune.time_budget_s),
        resources=trainable.resources,
        resources_origin=resources_origin,
        checkpoints=_checkpoint_rules(checkpoints),
        max_failures=whole_number("max_failures", failures.max_failures, -1),
        fail_fast=bool(failures.fail_fast),
        reuse_processes=tune.reuse_actors is not False,
        start_from=None if start_from is None else _start(start_from, kind),
        name_trial=_namer(tune.trial_name_creator),
        name_folder=_namer(tune.trial_dirname_creator),
        notices=(*notices, *_idle_settings(run, checkpoints, kind.saves_on_request), *idle_sync_settings(run, storage)),
        **search,
    )
    if spec.constraints and not spec.ranking:
        raise ConfigError("constraints limit which trial is best, so they need a metric and a mode.")
    if isinstance(searcher, SavedResults) and searcher._earlier:
        searcher._require_restored_metric(spec.goal_of(searcher)[0])
    return dataclasses.replace(spec, checkpoints=following_goal(spec))


def _with_goal_of_choosers(tune: TuneConfig, searcher: Any, scheduler: Any) -> TuneConfig:
    """A metric or a mode that only the searcher or the scheduler was given ranks the trials too."""
    goals = [own_goal(chooser) for chooser in (searcher, scheduler) if chooser]
    if isinstance(searcher, SavedResults):
        goals.append(searcher._restored_goal)
    for metric, mode in goals:
        if not tune.metric:
            tune = dataclasses.replace(tune, metric=metric, mode=tune.mode or mode)
        elif not tune.mode and metric in (None, tune.metric):
            tune = dataclasses.replace(tune, mode=mode)
    return tune


def _start(given: str | os.PathLike[str], kind: TrialKind) -> Path:
    """The checkpoint that `restore` stands for."""
    if kind.default_metric:
        from covey.compat.importing.checkpoints import in_coveys_format
        from covey.trials.folders import checkpoint_to_train_on

        return locate_checkpoint(checkpoint_to_train_on(in_coveys_format(given)))
    if kind.saves_on_request:
        return locate_checkpoint(given)
    return existing_path(given).resolve()


def _groups(num_samples: int, repeats: int) -> int:
    """Under a Repeater, `num_samples` counts the repeats too."""
    return -1 if num_samples == -1 else math.ceil(whole_number("num_samples", num_samples, 1) / repeats)


def _changes_folder(asked: bool | None, kind: TrialKind) -> bool:
    """A function for Ray counts on a folder of its own, and would overwrite the other trials' files without it."""
    as_in_ray = is_redirected() and not kind.default_metric and os.environ.get("RAY_CHDIR_TO_TRIAL_DIR") != "0"
    return as_in_ray if asked is None else bool(asked)


def as_budget(given: float | datetime.timedelta) -> float:
    return positive_number("time_budget_s", given.total_seconds() if isinstance(given, datetime.timedelta) else given)


def as_space(space: Any) -> Config:
    space = space.to_dict() if hasattr(space, "algo_class") else {} if space is None else space
    if not isinstance(space, Mapping):
        raise ConfigError(f"The config must be a dict, or a config object such as PPOConfig; got {brief(space)}.")
    config: Config = copy_containers(dict(space))
    return config


def _as(cls: Any, given: Any, name: str) -> Any:
    if given is None or isinstance(given, cls):
        return given or cls()
    raise ConfigError(f"{name} must be a {cls.__name__}; got {brief(given)}.")


def _checkpoint_rules(given: CheckpointConfig) -> CheckpointRules:
    key, mode = given.checkpoint_score_attribute, given.checkpoint_score_order
    require_mode(mode)
    is_open = isinstance(mode, UnsetOrder)
    if key and key.startswith("min-"):
        if mode == "max" and not is_open:
            raise ConfigError(f"The checkpoint score {key!r} contradicts checkpoint_score_order='max'. Give one order.")
        key, mode, is_open = key.removeprefix("min-"), "min", False
    seconds = given.recovery_interval_s
    return CheckpointRules(
        frequency=whole_number("The checkpoint frequency", given.checkpoint_frequency or 0, 0),
        keep=None
        if given.num_to_keep is None
        else whole_number("The number of checkpoints to keep", given.num_to_keep, 1),
        score_key=key,
        score_mode=str(mode),
        order_is_open=is_open,
        recovery_seconds=seconds and positive_number("recovery_interval_s", seconds),
    )


def _namer(creator: Callable[[Result], str] | None) -> Callable[[TrialRecord], str] | None:
    return creator and (lambda record: creator(Result(record)))


def _idle_settings(run: RunConfig, checkpoints: CheckpointConfig, saves_on_request: bool) -> Iterator[str]:
    if checkpoints.checkpoint_at_end is (not saves_on_request):
        why = "a trial is always saved at its end" if saves_on_request else "this trainable is not saved on request"
        yield f"checkpoint_at_end={checkpoints.checkpoint_at_end} has no effect: {why}."
    if checkpoints.checkpoint_score_order == "min" and not checkpoints.checkpoint_score_attribute:
        yield "checkpoint_score_order has no effect without a checkpoint_score_attribute."
    if run.log_to_file and run.log_to_file is not True:
        yield "The names in log_to_file have no effect: what a trial prints goes to output.log in its folder."
