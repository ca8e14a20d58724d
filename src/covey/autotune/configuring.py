"""The trials of `covey.auto`, configured to fit the way that its budget is divided."""

from pathlib import Path
from typing import Any

from covey.autotune import aiming, step_budget
from covey.autotune import budget as budgeting
from covey.autotune.course import EPISODE_STEPS, EPISODES, SECONDS, STEPS, Course
from covey.autotune.fixed import Fixed
from covey.autotune.survey import Survey
from covey.autotune.terms import Start
from covey.autotune.variations import FADING, NOVELTY, STEERED, varied
from covey.common.nested import Config, copy_containers
from covey.envs.scripted import RANDOM
from covey.experiment.spec import ExperimentSpec, search_seed_for
from covey.rl.settings import Settings
from covey.search.schedulers.rounds import Rounds
from covey.search.spaces import choice
from covey.trials.catalogue import spec_named
from covey.trials.dialect import Dialect
from covey.trials.kind import algorithm_kind
from covey.trials.plain_dialect import RAMP_SHARE

# By setting of `covey.algorithms`, the keys of a config that the rounds would vary.
_VARIED_AS = {
    "learning_rate": ["lr"],
    "gamma": ["gamma"],
    "gae_lambda": ["lambda"],
    "entropy_weight": ["entropy_coeff"],
}


def first_course(seconds: float | None, costs: budgeting.Costs, interval: int, start: Start, fixed: Fixed) -> Course:
    each = budgeting.episode_seconds(costs.episode_steps, costs.judging_step)
    course = Course(seconds, interval, budgeting.MOST_EPISODES, each, None, {})
    course.step_seconds, course.baseline_seconds = costs.judging_step, costs.baseline_episode
    course.recipes, course.kept_trials = [one.name for one in start.contenders], start.trials
    course.is_apart = len(start.contenders) > 1
    varying = range(len(start.contenders), start.trials)
    course.tried, course.turn = {str(number): at for at, number in enumerate(varying)}, len(varying)
    course.held = [key for name in fixed.settings for key in _VARIED_AS.get(name, ())]
    schedules = [key for key in (*FADING, NOVELTY) if not isinstance(start.config.get(key, 0), int | float)]
    course.unfaded = sorted({*schedules, *(() if fixed.settings.get("decay", True) else FADING)})
    return course


def longest_judged(seconds: float | None, costs: budgeting.Costs, longest_selected: int) -> int | None:
    """The steps after which the verdict cuts an episode, unless the env has a time limit."""
    if costs.time_limit:
        return None
    if not costs.has_ended:
        return longest_selected
    if seconds is None:
        return max(budgeting.LONGEST_EPISODE, longest_selected)
    most, fewest = budgeting.MOST_VERDICT_SHARE * seconds, budgeting.FEWEST_EPISODES
    return budgeting.longest_episode(most, fewest, costs.judging_step, costs.episode_steps)


def selection_options(
    costs: budgeting.Costs, start: Start, division: budgeting.Division, baseline: Any, aim: aiming.Aim
) -> Config:
    """Greedy episodes after each round, since that is how the policy will be used."""
    config: Config = {SECONDS: division.iteration_seconds, STEPS: division.iteration_steps}
    # A trial that cannot keep its envs between rounds replays their episodes. One that has run very long starts anew.
    envs = start.config["num_envs_per_worker"]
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
    config["evaluation_config"] = {"explore": False} | ({"info_metrics": aim.info_metrics} if aim.info_metrics else {})
    if division.evaluators > 1:
        config["evaluation_num_workers"] = division.evaluators
    if not costs.time_limit:
        config[EPISODE_STEPS] = division.longest_episode
    if aim.limits:
        config |= {"constraints": aim.limits, "constraint_ramp_steps": max(1, int(RAMP_SHARE * start.steps))}
    return config


def teacher_steps(start: Start, affordable: int) -> int:
    return min(int(min(max(start.steps / 20, 200), 30_000)), affordable)


def warm_start_options(baseline: Any, start: Start, division: budgeting.Division) -> Config:
    """Its first round ends with the critic's fit, so that the copy itself is a candidate."""
    held = int(min(max(start.steps / 30, 100), 30_000))
    steps = {"warm_start_steps": teacher_steps(start, division.teacher_steps), "warm_start_critic_steps": held}
    return {"warm_start": baseline, SECONDS: 0, STEPS: max(1, held // division.interval)} | steps


def batch_steps(start: Start) -> int:
    """The most that an iteration of any contender is rounded up to."""
    dialect = Dialect(spec_named(start.algorithm))
    return max(dialect.settings(one.config)[0].batch_steps for one in start.contenders)


def first_allowance(
    total: int, seen: Survey, start: Start, costs: budgeting.Costs, is_warm: bool
) -> step_budget.StepAllowance:
    trials = max(start.trials, len(start.contenders))
    probes = 2 + trials  # the survey and the plan each have one too
    before = seen.steps + seen.traits.steps + probes * step_budget.PROBE_STEPS
    if seen.findings.only_one:  # after each round's episodes, training replays the one that it was in
        before += int(step_budget.REPLAY_SHARE * total)
    if is_warm:
        before += trials * teacher_steps(start, int(step_budget.TEACHER_SHARE * total))
    longest, may_lengthen = step_budget.longest_episode(total, costs), costs.has_ended and not costs.time_limit
    return step_budget.StepAllowance(
        total, before, batch_steps(start), min(costs.episode_steps, longest), longest, may_lengthen
    )


def _whole(own: Config, shared: Config) -> Config:
    """A contender's config. Only the one that corrects a rule has a say on the warm start."""
    return own | shared | {key: own[key] for key in own.keys() & {"warm_start", "warm_start_steps"}}


def _first_points(shared: Config, start: Start, course: Course) -> list[Config]:
    """What each trial begins with: the values that rounds change, and all in which the contenders differ."""
    defaults = Dialect(spec_named(start.algorithm)).default_config()
    configs = [_whole(one.config, shared) for one in start.contenders]
    keys = [key for key in (*STEERED, SECONDS, STEPS) if key in configs[0]]
    for config in configs:
        keys += [key for key in config if any(other.get(key) != config[key] for other in configs)]
    points = [{key: config[key] if key in config else defaults[key] for key in keys} for config in configs]
    varying = range(start.trials - len(points))
    return points + [varied(points[0], number, course.mean_duration, course.held) for number in varying]


def population(
    shared: Config, start: Start, course: Course, aim: aiming.Aim, storage: Path, name: str, seed: int | None
) -> ExperimentSpec:
    """`shared` is the part of a config that all trials have."""
    points = _first_points(shared, start, course)
    searched = {key: choice([point[key] for point in points]) for key in points[0]}
    kind = algorithm_kind(Dialect(spec_named(start.algorithm)))
    kind, space = kind.for_space(kind, copy_containers(start.config | shared | searched))
    return ExperimentSpec(
        kind,
        space,
        storage,
        search_seed_for(seed),
        name,
        num_samples=len(points),
        metric=aim.metric,
        mode=aim.mode,
        constraints=tuple(aim.constraints),
        judges_checkpoints=bool(aim.constraints),
        points=points,
        scheduler=Rounds(interval=course.interval),
    )
