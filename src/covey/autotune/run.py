"""`auto`, top to bottom: look at the env, train in rounds, judge the best checkpoint, and leave the results."""

import dataclasses
import datetime
import os
import signal
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from covey.array.cpu.kernel_cache import ensure_compiled
from covey.autotune import aiming, configuring, replay, space, winner
from covey.autotune import budget as budgeting
from covey.autotune.steering import Candidate, Course, Steering, winner_of
from covey.autotune.survey import survey
from covey.autotune.watching import Watcher
from covey.autotune.winner import AutoResult
from covey.common import secrets, user_modules
from covey.common.durations import as_seconds
from covey.common.errors import StorageError, TuneError
from covey.common.nested import Config, merged
from covey.common.wording import counted, duration
from covey.envs.probe import Findings
from covey.envs.scripted import Script
from covey.envs.source import env_name, find_env
from covey.evaluation.evaluate import VERDICT_SEED, Conditions, evaluated
from covey.evaluation.goal import Goal, checked_reductions
from covey.evaluation.players import find_player, name_of
from covey.evaluation.playing import TimeLimit
from covey.experiment.launch import Launch, run_experiments
from covey.experiment.reopening import Resumption
from covey.experiment.signals import leave_for
from covey.experiment.uploading import upload_additions
from covey.placement.machine import is_local_mode
from covey.report.confirmation import FOLDER, CheckpointConfirmation
from covey.report.evaluation import RETURN, label_of, save_evaluation
from covey.report.html.page import write_report
from covey.report.screen import open_screen
from covey.report.summary import import_flags, quoted
from covey.report.text import value_text
from covey.rl.checkpoint import Stored
from covey.rl.kernels import ACTING
from covey.runtime import available_resources
from covey.search.ranking import require_mode
from covey.store import remote, values
from covey.store.experiment import StoredExperiment, dated, earlier_runs
from covey.store.files import safe_name
from covey.trials import stored_code
from covey.trials.catalogue import spec_named
from covey.trials.dialect import Dialect
from covey.trials.kind import algorithm_kind
from covey.trials.stored_specs import Supplied, stored_launch


def auto(
    env: Any,
    budget: str | float | datetime.timedelta = "10m",
    *,
    env_config: Mapping[str, Any] | None = None,
    horizon: int | None = None,
    name: str | None = None,
    storage_path: str | os.PathLike[str] | None = None,
    verbose: int = 2,
    baseline: Any = None,
    warm_start: bool = True,
    metric: str = RETURN,
    mode: str = "max",
    constraints: Sequence[str] | str = (),
    eval_env_config: Mapping[str, Any] | None = None,
    resume: bool = False,
    info_metrics: Mapping[str, str] | None = None,
) -> AutoResult:
    """Train the best policy for `env` that `budget` allows, and judge it on episodes that played no part in that.

    Args:
        env: A Gymnasium id, an env's class, a function that makes one, or "module:name".
        budget: The time for everything, in seconds, as a timedelta, or as text such as "10m".
        env_config: The arguments that the env is made with.
        horizon: Episodes are cut after this many steps.
        name: Of the run's folder.
        storage_path: The folder, or a remote store's address, that the run's folder goes into.
        verbose: 0 prints only problems, 1 also the plan and the verdict, and 2 also the progress.
        baseline: A function, "module:function", a checkpoint or "random". It is the mark to beat.
        warm_start: Whether training starts from a copy of the baseline.
        metric: What is to be best: "return", "length", or a measure of the env's info, such as "sum(cost)".
        mode: "max" or "min".
        constraints: What the policy must meet, such as "sum(cost) <= 10".
        eval_env_config: Changes to `env_config` for the verdict alone, such as held-out data.
        resume: Whether the run of this name or env goes on for `budget` more.
        info_metrics: What a bare name from the env's info stands for, as in {"cost": "sum"}.
    """
    user_modules.stop_if_imported()
    seconds, began = as_seconds(budget), time.monotonic()
    secrets.note([env_config, eval_env_config])
    goal, reductions = Goal.of(metric, mode, constraints), checked_reductions(info_metrics)
    stem = f"auto_{safe_name(env_name(env))}"
    storage, folder_name = remote.storage_folder(storage_path), str(name or dated(stem))
    if resume:
        stored = _newest_run(storage, safe_name(name, 100) if name else stem, is_dated=not name)
        aiming.require_same(goal, reductions, Course.stored(stored.folder))
        given = _env_options(env, env_config, horizon)
        return go_on(stored, seconds, given, baseline, verbose, eval_env_config)

    player = None if baseline is None else find_player(baseline, "baseline")
    source = find_env(env, env_config, horizon)
    seen = survey(source, player, *budgeting.survey_seconds(seconds))
    if eval_env_config:  # a slip in it must not wait for the end
        held_out_env = find_env(env, merged(dict(env_config or {}), dict(eval_env_config)), horizon)
        survey(held_out_env, player, 0)
    is_warm = bool(warm_start and player and not (isinstance(player, Script) and player.is_random))
    cpus = 1 if is_local_mode() else max(1, int(available_resources().get("CPU", 1)))
    draft = space.start_for(seen, seconds, cpus, is_warm)
    is_game = "self_play" in draft.config
    aim = aiming.aim_at(goal, reductions, seen, is_game)
    before_compiling = time.monotonic() - began
    ensure_compiled(ACTING, *spec_named(draft.algorithm).kernels)
    compiling = time.monotonic() - began - before_compiling
    if draft.algorithm != "PPO":
        seen = replay.with_timed_update(seen)
    costs = seen.costs(bool(player), is_game and isinstance(player, Script))
    spent, asked_seconds = time.monotonic() - began, seconds
    seconds = budgeting.with_time_to_compile(seconds, spent, compiling, costs)
    division = budgeting.divide(seconds, spent, costs)
    is_too_slow = is_warm and division.teacher_steps < budgeting.FEWEST_TEACHER_STEPS
    is_warm = is_warm and not is_too_slow
    start = space.start_for(seen, division.training_seconds, cpus, is_warm)

    stated = str(player.folder) if isinstance(player, Stored) else baseline
    config = _env_options(env, env_config, horizon)
    config |= start.config | configuring.selection_options(costs, start, division, stated, aim.info_metrics)
    if is_warm:
        config |= configuring.warm_start_options(stated, start, division)
    launch = Launch(configuring.population(config, start, division, aim, storage, folder_name))
    launch.plan  # noqa: B018 (whatever is wrong is said before anything else)
    course = configuring.first_course(seconds, costs, division, start)
    course.baseline, course.eval_env_config = values.encode(stated), values.encode(dict(eval_env_config or {}))
    course.goal, course.spent = aim.stored, time.monotonic() - began
    if verbose:
        rivals = f", beside {counted(start.trials - 1, 'rival')} with other settings" if start.trials > 1 else ""
        copied = f", from a copy of {name_of(player)}" if player and is_warm else ""
        if player and is_too_slow:
            copied = f", from nothing, since {name_of(player)} is too slow to copy in this budget"
        against = f", beside {name_of(player)}" if player else ""
        under = " under eval_env_config" if eval_env_config else ""
        alike = f"on the same {division.selecting:,} episodes in each round, or fewer if they lengthen"
        lines = [
            ("Trains", f"{start.algorithm}{copied}{rivals}: {start.reason}"),
            ("Keeps", f"the best checkpoint by {label_of(aim.metric)}, {alike}"),
            ("Judges", f"it on up to {course.episodes:,} other episodes{under}{against}"),
        ]
        lines += _about_copies(seen.findings, start.config["num_workers"] * start.config["num_envs_per_worker"])
        if seconds > asked_seconds:
            lines.append(
                ("Note", f"The budget is {duration(seconds - asked_seconds)} longer, to make up for compiling.")
            )
        open_screen().block(f"Auto-tuning on {env_name(env)} for {duration(seconds)}", lines)
    mark = aim.first_score if player and not is_game else None
    return _train_and_judge(launch, course, stated, eval_env_config, verbose, mark)


def _about_copies(findings: Findings, copies: int) -> list[tuple[str, str]]:
    lines = []
    if findings.only_one:
        lines.append(("Copies", f"one, since {findings.only_one}. Training and evaluation take turns"))
    if findings.waits:
        lines.append(("Waits", f"a step {findings.pace}" + f", so {copies} copies wait side by side" * (copies > 1)))
    return lines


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


def go_on(
    stored: StoredExperiment,
    seconds: float | None,
    given: Config,
    baseline: Any,
    verbose: int,
    eval_env_config: Mapping[str, Any] | None = None,
) -> AutoResult:
    """For `seconds` more, or for what is left of its budget. `given` holds options whose code the caller brings."""
    if not (course := Course.stored(stored.folder)):
        raise StorageError(f"{stored.folder} was not made by this covey auto. Use covey resume or Tuner.restore.")
    if baseline is None and course.baseline:
        known = stored_code.restored_config({"warm_start": course.baseline}, {})
        stored_code.require_loaded(known, {})
        baseline = known["warm_start"]
    given = given | ({"warm_start": baseline} if "warm_start" in stored.settings["space"] else {})
    course.budget = max(course.budget, course.spent) if seconds is None else course.spent + seconds
    kind = algorithm_kind(Dialect(spec_named(stored.settings["trainable"])))
    launch = stored_launch(stored, Supplied(kind), Resumption(config_changes=given))
    if verbose:
        open_screen().block(f"Going on with {stored.folder.name} for {duration(course.budget - course.spent)}", [])
    if eval_env_config is None:
        eval_env_config = stored_code.restored_config(course.eval_env_config, {})
    else:
        course.eval_env_config = values.encode(dict(eval_env_config))
    return _train_and_judge(launch, course, baseline, eval_env_config, verbose, None)


def _train_and_judge(
    launch: Launch, course: Course, baseline: Any, held_out: Any, verbose: int, mark: float | None
) -> AutoResult:
    assert launch.spec.ranking
    screen, metric = open_screen(), launch.spec.ranking[0]
    if baseline is not None:
        course.baseline_seconds = course.baseline_seconds or course.episode_seconds
    steering = Steering(course, launch.spec.ranking)
    folder, received = launch.folder, None
    if not (folder and steering.is_used_up):
        watcher = Watcher(
            steering,
            screen,
            verbose,
            label_of(metric),
            "" if mark is None else f"; the baseline has about {value_text(mark)}",
        )
        steered = dataclasses.replace(launch, spec=dataclasses.replace(launch.spec, steer=steering))
        (run,), received = run_experiments([steered], [watcher])
        folder = run.store.folder
    assert folder
    steering.note_time(folder)
    limit = _verdict_limit(steering, is_hurried=bool(received))
    result, lines = _judge(launch, StoredExperiment(folder), course, baseline, held_out, limit, received)
    upload_additions(folder, launch.spec.uploads)
    if verbose:
        screen.block(f"{'Stopped after' if received else 'Done in'} {duration(steering.spent)}", lines)
    if received:
        leave_for(received)
    return result


def _verdict_limit(steering: Steering, is_hurried: bool) -> TimeLimit:
    """The rest of the budget, but never so little that there is no verdict."""
    course = steering.course
    seconds = max(course.budget - steering.spent - budgeting.CLOSING_SECONDS, steering.verdict_seconds / 2)
    if is_hurried:
        seconds = min(seconds, budgeting.HURRIED_SECONDS)
    one_more = 1.5 * max(course.episode_seconds, course.baseline_seconds)
    return TimeLimit(seconds, seconds + max(one_more, budgeting.CLOSING_SECONDS))


def _winner(stored: StoredExperiment, ranking: tuple[str, str]) -> Candidate:
    trials = list(stored.trials.values())
    newest = (Candidate(trial, trial.checkpoints[-1]) for trial in trials if trial.checkpoints and not trial.failure)
    if found := winner_of(trials, ranking) or next(newest, None):
        return found
    failure = next((trial.failure for trial in trials if trial.failure), None)
    raise TuneError(
        f"No trial got to a checkpoint. {f'The first that failed:{os.linesep}{failure}' if failure else ''}".strip()
    )


def _judge(
    launch: Launch,
    stored: StoredExperiment,
    course: Course,
    baseline: Any,
    held_out: Any,
    limit: TimeLimit,
    received: signal.Signals | None,
) -> tuple[AutoResult, list[tuple[str, str]]]:
    spec, folder = launch.spec, stored.folder
    assert spec.ranking
    metric, mode = spec.ranking
    results = winner.descent(stored, best := _winner(stored, spec.ranking))
    config, changes = winner.timetable(results, spec.variant(0).config)
    policy, settings = (
        winner.keep_policy(best.saved.path, folder),
        winner.write_settings(spec.kind.name, config, changes, folder),
    )
    how = Conditions(
        env_config=held_out,
        episodes=course.episodes,
        seed=VERDICT_SEED,
        max_steps=course.longest_episode,
        time_limit=limit,
        policy_share=course.episode_seconds / (course.episode_seconds + course.baseline_seconds),
        known=config,
    )
    evaluation = evaluated(policy, baseline, aiming.judged_by(how, course))
    if not course.goal:
        evaluation.judge_by(spec.ranking, spec.constraints)
    about = {
        "trial_id": best.trial.trial_id,
        "score": require_mode(mode) * best.saved.merit[1] if best.saved.merit else None,
        "metric": metric,
        "config": values.encode(config),
        "outlook": winner.outlook(results, metric, require_mode(mode), label_of(metric)),
    }
    save_evaluation(evaluation, folder / FOLDER, winner=about)
    confirmation = CheckpointConfirmation(folder / FOLDER)
    result = AutoResult(
        folder, confirmation, config, changes, policy, settings, write_report(stored), spec.kind.name, evaluation
    )
    flags = import_flags(stored_code.needed_imports(spec.space | {"warm_start": baseline}))
    more = "" if received else f" --time-budget-s {course.budget:.0f}"
    how_to = (
        f"covey resume {quoted(folder)}{more}{flags}" if flags is not None else "call covey.auto again with resume=True"
    )
    return result, [
        *(line for line in confirmation.lines() if line[0] != "Saved"),
        ("Load", f"covey.load_policy({str(policy)!r}).act(observation)"),
        ("Report", str(result.report)),
        ("Resume", how_to),
    ]
