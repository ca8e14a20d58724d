"""The trials of `covey.auto`, configured to fit the way that its budget is divided."""

from pathlib import Path
from typing import Any

from covey.autotune import aiming, space
from covey.autotune import budget as budgeting
from covey.autotune.steering import EPISODE_STEPS, EPISODES, SECONDS, STEPS, Course
from covey.common.nested import Config, copy_containers
from covey.envs.scripted import RANDOM
from covey.experiment.spec import ExperimentSpec, search_seed_for
from covey.rl.settings import Settings
from covey.search.schedulers.rounds import Rounds
from covey.search.spaces import choice
from covey.trials.catalogue import spec_named
from covey.trials.dialect import Dialect
from covey.trials.kind import algorithm_kind


def first_course(seconds: float, costs: budgeting.Costs, division: budgeting.Division, start: space.Start) -> Course:
    each = budgeting.episode_seconds(costs.episode_steps, costs.judging_step)
    course = Course(seconds, division.interval, budgeting.MOST_EPISODES, each, None, {})
    varied = range(1 + start.has_tanh_rival, start.trials)
    course.tried, course.turn = {str(number): at for at, number in enumerate(varied)}, len(varied)
    course.is_apart, course.mean_duration = start.has_tanh_rival, start.mean_duration
    course.step_seconds, course.baseline_seconds = costs.judging_step, costs.baseline_episode
    if not costs.time_limit:
        course.longest_episode = division.longest_episode
    if costs.has_ended and not costs.time_limit:
        most, fewest = budgeting.MOST_VERDICT_SHARE * seconds, budgeting.FEWEST_EPISODES
        course.longest_episode = budgeting.longest_episode(most, fewest, costs.judging_step, costs.episode_steps)
    return course


def selection_options(
    costs: budgeting.Costs, start: space.Start, division: budgeting.Division, baseline: Any, info_metrics: Any
) -> Config:
    """Greedy episodes after each round, since that is how the policy will be used."""
    config: Config = {SECONDS: division.iteration_seconds, STEPS: 1}
    # Each round begins by replaying the episodes that were in progress. One that has run very long starts anew.
    envs = start.config.get("num_envs_per_worker", 1)
    replayed = budgeting.REPLAY_SHARE * division.training_seconds / costs.selecting_step / envs
    if costs.has_ended:
        replayed = max(replayed, 2 * costs.episode_steps)
    if replayed < Settings.max_replay_steps:
        config["max_replay_steps"] = int(replayed)
    if "self_play" in start.config:
        config["self_play"] = {"games": division.selecting, "rating_interval": division.interval, "interval": 1}
        if baseline not in (None, RANDOM) and not Path(str(baseline)).exists():
            config["self_play"]["opponents"] = {"baseline": baseline}
        return config
    config |= {"evaluation_interval": division.interval, EPISODES: division.selecting, "evaluation_same_episodes": True}
    config["evaluation_config"] = {"explore": False} | ({"info_metrics": info_metrics} if info_metrics else {})
    seconds = division.selecting * costs.episode_steps * costs.step_seconds
    if start.evaluators > 1 and seconds > budgeting.WORTH_PROCESSES_SECONDS:
        config["evaluation_num_workers"] = min(start.evaluators, division.selecting)
    if not costs.time_limit:
        config[EPISODE_STEPS] = division.longest_episode
    return config


def warm_start_options(baseline: Any, start: space.Start, division: budgeting.Division) -> Config:
    """Its first round ends with the critic's fit, so that the copy itself is a candidate."""
    steps, held = int(min(max(start.steps / 20, 200), 30_000)), int(min(max(start.steps / 30, 100), 30_000))
    steps = min(steps, division.teacher_steps)
    first_round = {SECONDS: 0, STEPS: max(1, held // division.interval)}
    return {"warm_start": baseline, "warm_start_steps": steps, "warm_start_critic_steps": held} | first_round


def population(
    config: Config, start: space.Start, division: budgeting.Division, aim: aiming.Aim, storage: Path, name: str
) -> ExperimentSpec:
    points = space.first_points(start, {key: config[key] for key in (*space.STEERED, SECONDS, STEPS) if key in config})
    searched = {key: choice([point[key] for point in points]) for key in points[0]}
    kind = algorithm_kind(Dialect(spec_named(start.algorithm)))
    kind, searched_config = kind.for_space(kind, copy_containers(config | searched))
    return ExperimentSpec(
        kind,
        searched_config,
        storage,
        search_seed_for(None),
        name,
        num_samples=start.trials,
        metric=aim.metric,
        mode=aim.mode,
        constraints=tuple(aim.constraints),
        points=points,
        scheduler=Rounds(interval=division.interval),
    )
