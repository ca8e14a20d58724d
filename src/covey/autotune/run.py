"""`auto`, top to bottom: open a run or a stored one, train in rounds, judge the best checkpoint, and say so."""

import dataclasses
import datetime
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from covey import nn
from covey.algorithms import Algorithm
from covey.autotune import aiming, step_budget
from covey.autotune.course import Course
from covey.autotune.fixed import fixed_from
from covey.autotune.from_log import LogResult, auto_from_log
from covey.autotune.judging import judge
from covey.autotune.opening import Asked, open_run
from covey.autotune.pacing import Pacing
from covey.autotune.steering import Steering, in_the_running
from covey.autotune.watching import Watcher
from covey.autotune.winner import AutoResult
from covey.common import secrets, user_modules
from covey.common.arguments import whole_number
from covey.common.durations import as_seconds
from covey.common.errors import ConfigError, StorageError
from covey.common.nested import Config
from covey.common.notices import notify
from covey.common.wording import duration, listed
from covey.envs.source import env_name
from covey.evaluation.goal import Goal, checked_reductions
from covey.experiment.launch import Launch, run_experiments
from covey.experiment.reopening import Resumption
from covey.experiment.signals import leave_for
from covey.experiment.uploading import upload_additions
from covey.report.evaluation import RETURN, label_of
from covey.report.screen import open_screen
from covey.report.summary import import_flags, quoted
from covey.report.text import value_text
from covey.store import remote, values
from covey.store.experiment import StoredExperiment, dated, earlier_runs
from covey.store.files import safe_name
from covey.trials import stored_code
from covey.trials.catalogue import spec_named
from covey.trials.dialect import Dialect
from covey.trials.kind import algorithm_kind
from covey.trials.stored_specs import Supplied, stored_launch

USUAL_SECONDS = 600.0
Budget = str | float | datetime.timedelta


@overload
def auto(
    env: None = None, budget: Budget | None = None, *, data: str | os.PathLike[str], **options: Any
) -> LogResult: ...


@overload
def auto(env: Any, budget: Budget | None = None, *, data: None = None, **options: Any) -> AutoResult: ...


def auto(  # type: ignore[misc]  # the overloads only tell the two results apart
    env: Any = None,
    budget: Budget | None = None,
    *,
    data: str | os.PathLike[str] | None = None,
    columns: Mapping[str, str | list[str] | None] | None = None,
    steps: int | None = None,
    seed: int | None = None,
    algorithm: Algorithm | type[Algorithm] | str | None = None,
    network: nn.Network | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    env_config: Mapping[str, Any] | None = None,
    horizon: int | None = None,
    name: str | None = None,
    storage_path: str | os.PathLike[str] | None = None,
    verbose: int = 2,
    baseline: Any = None,
    warm_start: bool = True,
    correct: bool = True,
    metric: str = RETURN,
    mode: str = "max",
    constraints: Sequence[str] | str = (),
    eval_env_config: Mapping[str, Any] | None = None,
    resume: bool = False,
    info_metrics: Mapping[str, str] | None = None,
) -> AutoResult | LogResult:
    """Train the best policy for `env` that the budget allows, and judge it on episodes that played no part in that.

    With `data` in the place of `env`, it learns from a log, and the verdict is an estimate. The result is then a
    `LogResult`.

    Args:
        env: A Gymnasium id, an env's class, a function that makes one, or "module:name".
        budget: The time for everything, in seconds, as a timedelta, or as text such as "10m". Without it and
            without `steps`, it is 10 minutes.
        data: A log of decisions with their rewards: a file or a folder.
        columns: That log's headings by their roles, as in {"reward": "profit"}, where they are not the usual ones.
        steps: The env steps for everything but the verdict, where a simulator is costly to run.
        seed: With `steps` and no `budget`, the same seed gives the same policy every time.
        algorithm: One of `covey.algorithms`, or its name. The settings that it was given are fixed too.
        network: The network to train, as an algorithm's setting of that name takes it.
        settings: Settings of the algorithm to fix, as in {"gamma": 0.9}. All others are chosen.
        workers: How many groups the envs of one trial are divided into.
        env_config: The arguments that the env is made with.
        horizon: Episodes are cut after this many steps.
        name: Of the run's folder.
        storage_path: The folder, or a remote store's address, that the run's folder goes into.
        verbose: 0 prints only problems, 1 also the plan and the verdict, and 2 also the progress.
        baseline: A function, "module:function", a checkpoint or "random". It is the mark to beat.
        warm_start: Whether training starts from a copy of the baseline.
        correct: Whether a learned correction to the baseline races that copy. Such a policy calls the baseline.
        metric: What is to be best: "return", "length", or a measure of the env's info, such as "sum(cost)".
        mode: "max" or "min".
        constraints: What the policy must meet, such as "sum(cost) <= 10". They steer training too.
        eval_env_config: Changes to `env_config` for the verdict alone, such as held-out data.
        resume: Whether the run of this name or env goes on, for so much more `budget` or `steps`.
        info_metrics: What a bare name from the env's info stands for, as in {"cost": "sum"}.
    """
    user_modules.stop_if_imported()
    began, seconds = time.monotonic(), None if budget is None else as_seconds(budget)
    steps = None if steps is None else whole_number("steps", steps, 1)
    seed = None if seed is None else whole_number("seed", seed, 0)
    if data is not None:
        _require_unused(
            env=env is not None,
            workers=workers is not None,
            env_config=env_config,
            horizon=horizon,
            baseline=baseline is not None,
            warm_start=not warm_start,
            correct=not correct,
            metric=metric != RETURN,
            mode=mode != "max",
            constraints=constraints,
            eval_env_config=eval_env_config,
            resume=resume,
            info_metrics=info_metrics,
        )
        return auto_from_log(
            data,
            columns,
            algorithm,
            network,
            settings,
            seconds=seconds,
            steps=steps,
            seed=seed,
            name=name,
            storage_path=storage_path,
            verbose=verbose,
        )
    if env is None:
        raise ConfigError("covey auto needs an env to train in, or a log to learn from (data=, or --data LOG).")
    if columns:
        raise ConfigError("columns describe a log. Give one with data=, or --data LOG.")
    secrets.note([env_config, eval_env_config])
    goal, reductions = Goal.of(metric, mode, constraints), checked_reductions(info_metrics)
    fixed, env_options = fixed_from(algorithm, network, settings, workers), _env_options(env, env_config, horizon)
    stem = f"auto_{safe_name(env_name(env))}"
    storage = remote.storage_folder(storage_path)
    if resume:
        stored = _newest_run(storage, safe_name(name, 100) if name else stem, is_dated=not name)
        course = Course.stored(stored.folder)
        aiming.require_same(goal, reductions, course)
        if course:
            course.require_same(fixed.as_data() | {"seed": seed})
        if seconds is None and steps is None and not (course and course.steps):
            seconds = USUAL_SECONDS
        return go_on(stored, seconds, steps, env_options, baseline, verbose, eval_env_config)

    if steps is not None:
        step_budget.require_enough(steps)
    elif seconds is None:
        seconds = USUAL_SECONDS
    asked = Asked(
        env_options=env_options,
        seconds=seconds,
        steps=steps,
        seed=seed,
        fixed=fixed,
        baseline=baseline,
        warm_start=warm_start,
        correct=correct,
        goal=goal,
        reductions=reductions,
        eval_env_config=eval_env_config,
        storage=storage,
        folder_name=str(name or dated(stem)),
        began=began,
    )
    opening = open_run(asked)
    if verbose:
        open_screen().block(
            f"Auto-tuning on {env_name(env)} for {_budget_text(opening.course.budget, steps)}", opening.lines
        )
    return _train_and_judge(opening.launch, opening.course, opening.baseline, eval_env_config, verbose, opening.mark)


def _require_unused(**is_given: object) -> None:
    if names := [name for name, given in is_given.items() if given]:
        raise ConfigError(
            f"From a log, covey auto plays no env and judges by the return, so leave out {listed(names)}. To train on "
            "a log and evaluate in an env, use covey.fit."
        )


def _budget_text(seconds: float | None, steps: int | None) -> str:
    parts = [] if seconds is None else [duration(seconds)]
    if steps is not None:
        parts.append(f"{steps:,} steps")
    return listed(parts, "or")


def _env_options(env: Any, env_config: Mapping[str, Any] | None, horizon: int | None) -> Config:
    options = {"env": env}
    if env_config:
        options["env_config"] = dict(env_config)
    if horizon:
        options["horizon"] = horizon
    return options


def _newest_run(storage: Path, stem: str, is_dated: bool) -> StoredExperiment:
    root = remote.remote_of(storage)
    if root:
        remote.fetch_headers(root, stem)
    earlier = earlier_runs(storage, stem, is_dated=is_dated)
    if not earlier:
        raise StorageError(f"{remote.shown(storage)} holds no run of covey auto to go on with. Leave resume out.")
    if root:
        remote.fetch(root / earlier[0].name)
    return StoredExperiment(earlier[0])


def _extend(course: Course, seconds: float | None, steps: int | None) -> None:
    """A run that is given more of one budget is no longer bound by the time that it once had."""
    if steps is not None:
        if course.steps is None:
            raise ConfigError("This run has counted no steps, and can go on only for a time. Give a budget instead.")
        course.steps.total += steps
    if seconds is not None:
        course.budget = course.spent + seconds
    elif steps is not None:
        course.budget = None
    elif course.budget is not None:
        course.budget = max(course.budget, course.spent)


def go_on(
    stored: StoredExperiment,
    seconds: float | None,
    steps: int | None,
    given: Config,
    baseline: Any,
    verbose: int,
    eval_env_config: Mapping[str, Any] | None = None,
) -> AutoResult:
    """For so many more `seconds` or `steps`, or else for what is left. The caller brings the code in `given`."""
    if not (course := Course.stored(stored.folder)):
        raise StorageError(f"{stored.folder} was not made by this covey auto. Use covey resume or Tuner.restore.")
    if baseline is None and course.baseline:
        known = stored_code.restored_config({"warm_start": course.baseline}, {})
        stored_code.require_loaded(known, {})
        baseline = known["warm_start"]
    space = stored.settings["space"]
    if "warm_start" in space and "correct" not in space:  # a rule that is corrected is found by its name
        given = given | {"warm_start": baseline}
    _extend(course, seconds, steps)
    kind = algorithm_kind(Dialect(spec_named(stored.settings["trainable"])))
    launch = stored_launch(stored, Supplied(kind), Resumption(config_changes=given))
    if verbose:
        left = None if course.budget is None else course.budget - course.spent
        text = _budget_text(left, Pacing(course, stored.trials.values()).steps_left)
        open_screen().block(f"Going on with {stored.folder.name} for {text}", [])
    if eval_env_config is None:
        eval_env_config = stored_code.restored_config(course.eval_env_config, {})
    else:
        course.eval_env_config = values.encode(dict(eval_env_config))
    return _train_and_judge(launch, course, baseline, eval_env_config, verbose, None)


def _train_and_judge(
    launch: Launch, course: Course, baseline: Any, held_out: Any, verbose: int, mark: float | None
) -> AutoResult:
    assert launch.spec.ranking
    spec, screen, folder, received = launch.spec, open_screen(), launch.folder, None
    if baseline is not None:
        course.baseline_seconds = course.baseline_seconds or course.episode_seconds
    stored = StoredExperiment(folder) if folder else None
    pacing = Pacing(course, stored.trials.values() if stored else ())
    steering = Steering(course, launch.spec.ranking, spec.points, pacing)
    if not (stored and pacing.is_used_up(max(1, len(in_the_running(stored))))):
        beside = "" if mark is None else f"; the baseline has about {value_text(mark)}"
        watcher = Watcher(steering, screen, verbose, label_of(launch.spec.ranking[0]), beside)
        steered = dataclasses.replace(launch, spec=dataclasses.replace(spec, steer=steering))
        (run,), received = run_experiments([steered], [watcher])
        folder = run.store.folder
    assert folder
    steering.note_time(folder)
    limit = pacing.verdict_limit(is_hurried=bool(received))
    result, lines = judge(spec, StoredExperiment(folder), course, baseline, held_out, limit)
    upload_additions(folder, spec.uploads)
    if verbose:
        after = ", once the rule is imported" if result.config.get("correct") else ""
        lines += [
            ("Load", f"covey.load_policy({str(result.checkpoint)!r}).act(observation){after}"),
            ("Report", str(result.report)),
            ("Resume", _how_to_resume(launch, folder, course, baseline, was_stopped=bool(received))),
        ]
        screen.block(f"{'Stopped after' if received else 'Done in'} {duration(pacing.spent)}", lines)
    elif result.evaluation.has_bad_news:
        notify(result.evaluation.verdict)
    if received:
        leave_for(received)
    return result


def _how_to_resume(launch: Launch, folder: Path, course: Course, baseline: Any, was_stopped: bool) -> str:
    flags = import_flags(stored_code.needed_imports(launch.spec.space | {"warm_start": baseline}))
    if flags is None:
        return "call covey.auto again with resume=True"
    more = ""
    if course.steps and not was_stopped:
        more += f" --stop steps={2 * course.steps.total}"
    if course.budget and not was_stopped:
        more += f" --time-budget-s {course.budget:.0f}"
    return f"covey resume {quoted(folder)}{more}{flags}"
