"""`auto`, top to bottom: look at the env, train in rounds, judge the best checkpoint, and leave the results."""

import dataclasses
import datetime
import os
import signal
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from covey.air.config import RunConfig
from covey.autotune import budget as budgeting
from covey.autotune import space, winner
from covey.autotune.steering import SECONDS, STEPS, Candidate, Course, Steering, winner_of
from covey.autotune.survey import Survey, survey
from covey.autotune.watching import Watcher
from covey.autotune.winner import AutoResult
from covey.common import user_modules
from covey.common.errors import ConfigError, StorageError, TuneError
from covey.common.nested import Config, merged
from covey.common.wording import counted, duration, listed, suggestion
from covey.envs.scripted import RANDOM, Script
from covey.envs.source import env_name, find_env
from covey.evaluation.evaluate import VERDICT_SEED, Conditions, evaluated
from covey.evaluation.players import find_player, name_of
from covey.experiment.launch import Launch, run_experiments
from covey.experiment.reopening import Resumption
from covey.experiment.signals import leave_for
from covey.placement.machine import is_local_mode
from covey.report.confirmation import FOLDER, CheckpointConfirmation
from covey.report.evaluation import LENGTH, RETURN, label_of, save_evaluation
from covey.report.html.page import write_report
from covey.report.screen import open_screen
from covey.report.summary import import_flags, quoted
from covey.report.text import value_text
from covey.rl.checkpoint import Stored
from covey.rl.kernel_cache import ensure_compiled
from covey.rllib.agent_results import RATING
from covey.rllib.names import options_of
from covey.runtime import available_resources
from covey.search.constraints import constraints_of
from covey.search.ranking import require_mode
from covey.search.schedulers.rounds import Rounds
from covey.search.searchers.base import BasicVariantGenerator
from covey.search.spaces import choice
from covey.store import values
from covey.store.experiment import StoredExperiment, dated, earlier_runs
from covey.store.files import safe_name
from covey.tune import stored_code
from covey.tune.resuming import Brought, stored_launch
from covey.tune.storage import storage_of
from covey.tune.translate import experiment_spec
from covey.tune.tune_config import TuneConfig

_KEYS = {RETURN: "evaluation/episode_reward_mean", LENGTH: "evaluation/episode_len_mean"}
_KPI = "evaluation/custom_metrics/{}_mean"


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
) -> AutoResult:
    """Train the best policy for `env` that `budget` allows, and judge it on episodes that played no part in that.

    `budget` is in seconds, a timedelta, or text such as "10m". `horizon` ends episodes after that many steps.
    `baseline` is a function, "module:function", a checkpoint or "random": the mark to beat, and a warm start.
    `metric` and `constraints` may name numbers in the env's info. `eval_env_config` holds for the verdict alone.
    With `resume`, the run of this name or env goes on for `budget` more.
    """
    user_modules.stop_if_imported()
    seconds, began = budgeting.as_seconds(budget), time.monotonic()
    run = RunConfig(name or dated(stem := f"auto_{safe_name(env_name(env))}"), storage_path=storage_path)
    if resume:
        if not (earlier := earlier_runs(storage_of(run), safe_name(name, 100) if name else stem, is_dated=not name)):
            raise StorageError(f"{storage_of(run)} holds no run of covey auto to go on with. Leave resume out.")
        given = {"env": env} | ({"env_config": dict(env_config)} if env_config else {})
        return go_on(StoredExperiment(earlier[0]), seconds, given, baseline, verbose)

    player = None if baseline is None else find_player(baseline, "baseline")
    source = find_env(env, env_config, horizon)
    seen = survey(source, player, budgeting.survey_seconds(seconds))
    if eval_env_config:  # a slip in it must not wait for the end
        survey(find_env(env, merged(dict(env_config or {}), dict(eval_env_config)), horizon), player, 0)
    is_warm = bool(warm_start and player and not (isinstance(player, Script) and player.is_random))
    cpus = 1 if is_local_mode() else max(1, int(available_resources().get("CPU", 1)))
    ensure_compiled(*options_of(space.start_for(seen, seconds, cpus, is_warm).algorithm).spec.kernels)
    division = budgeting.divide(
        seconds,
        time.monotonic() - began,
        seen.step_seconds,
        seen.episode_steps,
        len(seen.cast.spaces),
        1 + bool(player),
    )
    start = space.start_for(seen, division.training_seconds, cpus, is_warm)

    stated = str(player.folder) if isinstance(player, Stored) else baseline
    config = {"env": env} | {key: value for key, value in (("env_config", env_config), ("horizon", horizon)) if value}
    config |= (
        start.config | _evaluation(seen, start, division, stated) | (_warm(stated, start, division) if is_warm else {})
    )
    goal = _goal(seen, "self_play" in config, metric, mode, constraints, config)
    launch = Launch(experiment_spec(start.algorithm, *_population(config, start, division, goal), run))
    launch.plan  # noqa: B018 (whatever is wrong is said before anything else)
    held_out = values.encode(dict(eval_env_config or {}))
    course = Course(
        seconds, division.interval, division.episodes, division.episode_seconds, values.encode(stated), held_out
    )
    varied = range(1 + start.has_tanh_rival, start.trials)
    course.tried, course.turn = {str(number): at for at, number in enumerate(varied)}, len(varied)
    course.spent, course.is_apart = time.monotonic() - began, start.has_tanh_rival
    if verbose:
        rivals = f", beside {counted(start.trials - 1, 'rival')} with other settings" if start.trials > 1 else ""
        copied = f", from a copy of {name_of(player)}" if player and is_warm else ""
        against = f", beside {name_of(player)}" if player else ""
        under = " under eval_env_config" if eval_env_config else ""
        alike = f"on the same {division.selecting:,} episodes in each round"
        lines = [
            ("Trains", f"{start.algorithm}{copied}{rivals}: {start.reason}"),
            ("Keeps", f"the best checkpoint by {label_of(goal['metric'])}, {alike}"),
            ("Judges", f"it on up to {division.episodes:,} other episodes{under}{against}"),
        ]
        open_screen().block(f"Auto-tuning on {env_name(env)} for {duration(seconds)}", lines)
    mark = seen.figures.get(label_of(goal["metric"])) if player and "self_play" not in config else None
    return _train_and_judge(launch, course, stated, eval_env_config, verbose, mark)


def go_on(stored: StoredExperiment, seconds: float | None, given: Config, baseline: Any, verbose: int) -> AutoResult:
    """For `seconds` more, or for what is left of its budget. `given` holds options whose code the caller brings."""
    if not (course := Course.stored(stored.folder)):
        raise StorageError(f"{stored.folder} was not made by this covey auto. Use covey resume or Tuner.restore.")
    if baseline is None and course.baseline:
        known = stored_code.restored_config({"warm_start": course.baseline}, {})
        stored_code.require_loaded(known, {})
        baseline = known["warm_start"]
    given = given | ({"warm_start": baseline} if "warm_start" in stored.settings["space"] else {})
    course.budget = max(course.budget, course.spent) if seconds is None else course.spent + seconds
    launch = stored_launch(stored, Brought(), Resumption(config_changes=given))
    if verbose:
        open_screen().block(f"Going on with {stored.folder.name} for {duration(course.budget - course.spent)}", [])
    held_out = stored_code.restored_config(course.eval_env_config, {})
    return _train_and_judge(launch, course, baseline, held_out, verbose, None)


def _goal(seen: Survey, is_game: bool, metric: str, mode: str, constraints: Any, config: Config) -> Config:
    """Arguments for TuneConfig. This also has `config` report the KPIs that they name."""
    require_mode(mode)
    rules, metric = constraints_of(constraints), label_of(metric).removeprefix("custom_metrics/")
    metric = RETURN if metric in ("episode_reward", "evaluation/episode_reward", "reward") else metric
    for name in (metric, *(rule.name for rule in rules)):
        if name not in seen.figures and seen.has_limit and seen.figures[LENGTH] >= min(seen.episode_steps, 1):
            raise ConfigError(
                f"The env's info has no number {name!r}.{suggestion(name, seen.figures)} There are "
                f"{listed(map(repr, seen.figures), most=20)}."
            )
    if is_game and (metric != RETURN or mode != "max" or rules):
        raise ConfigError(
            "One agent's gain is another's loss here, so the rating decides. Leave metric and constraints out."
        )
    if not is_game and (len(seen.figures) > 2 or metric not in _KEYS or rules):
        config["evaluation_config"]["info_metrics"] = True
    texts = [str(dataclasses.replace(rule, name=_KEYS.get(rule.name, rule.name))) for rule in rules]
    return {"metric": RATING if is_game else _KEYS.get(metric, _KPI.format(metric)), "mode": mode, "constraints": texts}


def _evaluation(seen: Survey, start: space.Start, division: budgeting.Division, baseline: Any) -> Config:
    """Greedy episodes after each round, since that is how the policy will be used."""
    timing = {SECONDS: division.iteration_seconds, STEPS: 1}
    if "self_play" in start.config:
        rivals = (
            {"opponents": {"baseline": baseline}}
            if baseline not in (None, RANDOM) and not Path(str(baseline)).exists()
            else {}
        )
        return timing | {
            "self_play": {"games": division.selecting, "rating_interval": division.interval, "interval": 1} | rivals
        }
    is_slow = division.selecting * division.longest_episode * seen.step_seconds > budgeting.WORTH_PROCESSES_SECONDS
    return timing | {
        "evaluation_interval": division.interval,
        "evaluation_duration": division.selecting,
        "evaluation_same_episodes": True,
        "evaluation_config": {"explore": False},
        **({"evaluation_num_workers": workers} if (workers := start.config["num_workers"]) > 1 and is_slow else {}),
        **({} if seen.has_limit else {"evaluation_max_episode_steps": division.longest_episode}),
    }


def _warm(baseline: Any, start: space.Start, division: budgeting.Division) -> Config:
    """Its first round ends with the critic's fit, so that the copy itself is a candidate."""
    steps, held = int(min(max(start.steps / 20, 200), 30_000)), int(min(max(start.steps / 30, 100), 30_000))
    first_round = {SECONDS: 0, STEPS: max(1, held // division.interval)}
    return {"warm_start": baseline, "warm_start_steps": steps, "warm_start_critic_steps": held} | first_round


def _population(
    config: Config, start: space.Start, division: budgeting.Division, goal: Config
) -> tuple[Config, TuneConfig]:
    points = space.first_points(start, {key: config[key] for key in (*space.STEERED, SECONDS, STEPS) if key in config})
    searched = {key: choice([point[key] for point in points]) for key in points[0]}
    search = BasicVariantGenerator(points_to_evaluate=points)
    return config | searched, TuneConfig(
        num_samples=start.trials, search_alg=search, scheduler=Rounds(interval=division.interval), **goal
    )


def _train_and_judge(
    launch: Launch, course: Course, baseline: Any, held_out: Any, verbose: int, mark: float | None
) -> AutoResult:
    assert launch.spec.ranking
    screen, (metric, _), began = open_screen(), launch.spec.ranking, time.monotonic() - course.spent
    judging = course.episodes * course.episode_seconds
    steering = Steering(
        course, metric, began + course.budget - budgeting.CLOSING_SECONDS - judging * (2 if baseline else 1)
    )
    folder, received = launch.folder, None
    if not (folder and budgeting.is_used_up(steering.ends - time.monotonic(), 0)):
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
    seconds = min(judging, budgeting.HURRIED_SECONDS) if received else 1.5 * judging
    result, lines = _judge(launch, StoredExperiment(folder), course, baseline, held_out, seconds, received)
    if verbose:
        screen.block(f"{'Stopped after' if received else 'Done in'} {duration(time.monotonic() - began)}", lines)
    if received:
        leave_for(received)
    return result


def _winner(stored: StoredExperiment, metric: str) -> Candidate:
    trials = list(stored.trials.values())
    newest = (Candidate(trial, trial.checkpoints[-1]) for trial in trials if trial.checkpoints and not trial.failure)
    if found := winner_of(trials, metric) or next(newest, None):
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
    seconds: float,
    received: signal.Signals | None,
) -> tuple[AutoResult, list[tuple[str, str]]]:
    spec, folder = launch.spec, stored.folder
    assert spec.ranking
    metric, mode = spec.ranking
    results = winner.descent(stored, best := _winner(stored, metric))
    config, changes = winner.timetable(results, spec.variant(0).config)
    policy, settings = (
        winner.keep_policy(best.saved.path, folder),
        winner.write_settings(spec.kind.name, config, changes, folder),
    )
    how = Conditions(None, held_out, course.episodes, VERDICT_SEED, seconds=seconds, known=config)
    evaluation = evaluated(policy, baseline, how)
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
