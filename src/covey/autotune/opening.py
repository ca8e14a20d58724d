"""Before the first round of `covey.auto`: look at the env, choose the recipes, and divide the budget."""

import dataclasses
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from covey.algorithms.off_policy import OffPolicyAlgorithm
from covey.array.cpu.kernel_cache import ensure_compiled
from covey.autotune import aiming, announcing, configuring, replay, space, step_budget
from covey.autotune import budget as budgeting
from covey.autotune.correcting import with_correction
from covey.autotune.course import Course
from covey.autotune.fixed import Fixed
from covey.autotune.survey import Survey, survey
from covey.autotune.terms import Start, Terms
from covey.autotune.traits import MOST_STEPS, traits_of
from covey.common.errors import ConfigError
from covey.common.nested import Config, merged
from covey.common.wording import duration
from covey.envs.scripted import Script
from covey.envs.source import EnvSource, find_env
from covey.evaluation.goal import Goal
from covey.evaluation.players import Player, find_player, name_of
from covey.experiment.launch import Launch
from covey.placement.machine import is_local_mode
from covey.report.evaluation import label_of
from covey.rl.checkpoint import Stored
from covey.rl.kernels import ACTING
from covey.runtime import available_resources
from covey.store import values
from covey.trials.catalogue import spec_named
from covey.trials.plain_dialect import PlainDialect


@dataclass(frozen=True, kw_only=True)
class Asked:
    """The arguments of `covey.auto` that shape a new run."""

    env_options: Config  # "env", and any "env_config" and "horizon"
    seconds: float | None
    steps: int | None
    seed: int | None
    fixed: Fixed
    baseline: Any
    warm_start: bool
    correct: bool
    goal: Goal
    reductions: Mapping[str, str]
    eval_env_config: Mapping[str, Any] | None
    storage: Path
    folder_name: str
    began: float

    def source(self, changes: Mapping[str, Any] | None = None) -> EnvSource:
        """Of the env, with any changes to its `env_config`."""
        env_config = merged(self.env_options.get("env_config", {}), changes or {})
        return find_env(self.env_options["env"], env_config, self.env_options.get("horizon"))


class Opening(NamedTuple):
    launch: Launch
    course: Course
    baseline: Any  # as it is stored
    mark: float | None  # the baseline's score in the first look
    lines: list[tuple[str, str]]  # that say what will happen


def _looked_at(asked: Asked, player: Player | None) -> Survey:
    source = asked.source()
    times = (math.inf, math.inf) if asked.seconds is None else budgeting.survey_seconds(asked.seconds)
    seen = survey(source, player, *times, budget_steps=asked.steps)
    if asked.steps and (seen.whole_episodes or seen.time_limit):
        step_budget.require_enough(asked.steps, seen.longest_seen if seen.whole_episodes else seen.episode_steps)
    if asked.eval_env_config:  # a slip in it must not wait for the end
        survey(asked.source(asked.eval_env_config), player, 0)
        seen = dataclasses.replace(seen, steps=seen.steps + step_budget.PROBE_STEPS)
    steps = MOST_STEPS if asked.steps is None else int(step_budget.RANDOM_SHARE * asked.steps)
    seconds = None if asked.seconds is None else budgeting.RANDOM_SHARE * asked.seconds
    return dataclasses.replace(seen, traits=traits_of(source, seen.cast, steps, seconds))


def open_run(asked: Asked) -> Opening:
    """Whatever is wrong is said before anything is written."""
    player = None if asked.baseline is None else find_player(asked.baseline, "baseline")
    seen = _looked_at(asked, player)
    terms = Terms(
        seconds=asked.seconds or math.inf,
        cpus=1 if is_local_mode() else max(1, int(available_resources().get("CPU", 1))),
        is_warm=bool(asked.warm_start and player and not (isinstance(player, Script) and player.is_random)),
        steps=step_budget.TRAINING_SHARE * asked.steps if asked.steps else math.inf,
        fixed=asked.fixed,
        is_constrained=bool(asked.goal.constraints),
    )
    try:
        return _opening(asked, player, seen, terms)
    except ConfigError as error:
        if not asked.fixed.settings:
            raise
        raise ConfigError(PlainDialect(asked.fixed.algorithms[0]).reworded(str(error))) from None


class _Fit(NamedTuple):
    """The recipes, and the budget as it is divided for them."""

    start: Start
    costs: budgeting.Costs
    seconds: float | None  # of the whole budget, with any more that compiling has called for
    division: budgeting.Division
    allowance: step_budget.StepAllowance | None
    turns: int
    is_warm: bool


def _fitted(asked: Asked, player: Player | None, seen: Survey, terms: Terms, draft: Start) -> _Fit:
    """`draft` is what the whole budget would hold. The final choice is for what is left of it."""
    before_compiling = time.monotonic()
    ensure_compiled(ACTING, *spec_named(draft.algorithm).kernels)
    compiling = time.monotonic() - before_compiling
    if terms.is_timed and issubclass(draft.algorithm_class, OffPolicyAlgorithm):
        seen = replay.with_timed_update(seen, draft)
    costs = seen.costs(bool(player), "self_play" in draft.config and isinstance(player, Script))
    seconds, division = asked.seconds, None
    if seconds is not None:
        spent = time.monotonic() - asked.began
        seconds = budgeting.with_time_to_compile(seconds, spent, compiling, costs)
        division = budgeting.divide(seconds, spent, costs)
        is_warm = terms.is_warm and division.teacher_steps >= budgeting.FEWEST_TEACHER_STEPS
        terms = dataclasses.replace(terms, seconds=division.training_seconds, is_warm=is_warm)

    start = space.start_for(seen, terms)
    if terms.is_warm and asked.correct and isinstance(player, Script):
        affordable = division.teacher_steps if division else int(step_budget.TEACHER_SHARE * terms.steps)
        start = with_correction(
            start, seen, asked.source(), asked.baseline, configuring.teacher_steps(start, affordable)
        )
    trials = max(start.trials, len(start.contenders))
    turns, allowance = math.ceil(trials / terms.cpus), None
    if division:
        division = budgeting.shared_out(division, costs, start.evaluators, turns)
    if asked.steps:
        allowance = configuring.first_allowance(asked.steps, seen, start, costs, terms.is_warm)
        expected = start.steps / turns if terms.is_timed else start.steps
        division = step_budget.divide(allowance, trials, start.evaluators, division, expected)
    assert division
    return _Fit(start, costs, seconds, division, allowance, turns, terms.is_warm)


def _course(asked: Asked, seen: Survey, fit: _Fit, aim: aiming.Aim, baseline: Any) -> Course:
    course = configuring.first_course(fit.seconds, fit.costs, fit.division.interval, fit.start, asked.fixed)
    course.longest_episode = configuring.longest_judged(fit.seconds, fit.costs, fit.division.longest_episode)
    course.steps, course.turns, course.mean_duration = fit.allowance, fit.turns, seen.mean_duration
    course.goal, course.fixed = aim.stored, asked.fixed.as_data() | {"seed": asked.seed}
    course.baseline, course.eval_env_config = values.encode(baseline), values.encode(dict(asked.eval_env_config or {}))
    if aim.constraints:
        course.episodes = budgeting.MOST_UNDER_CONSTRAINTS
    course.symptoms = [dataclasses.asdict(symptom) for symptom in seen.traits.symptoms]
    course.random_returns = list(seen.traits.random_returns[: budgeting.MOST_EPISODES])
    return course


def _opening(asked: Asked, player: Player | None, seen: Survey, terms: Terms) -> Opening:
    draft = space.start_for(seen, terms)
    is_game = "self_play" in draft.config
    aim = aiming.aim_at(asked.goal, asked.reductions, seen, is_game)
    fit = _fitted(asked, player, seen, terms, draft)
    stated = str(player.folder) if isinstance(player, Stored) else asked.baseline
    shared = asked.env_options | configuring.selection_options(fit.costs, fit.start, fit.division, stated, aim)
    if fit.is_warm:
        shared |= configuring.warm_start_options(stated, fit.start, fit.division)
    course = _course(asked, seen, fit, aim, stated)
    launch = Launch(
        configuring.population(shared, fit.start, course, aim, asked.storage, asked.folder_name, asked.seed)
    )
    launch.plan  # noqa: B018 (it raises for whatever could not run)
    course.spent = time.monotonic() - asked.began

    against = f", beside {name_of(player)}" if player else ""
    under = " under eval_env_config" if asked.eval_env_config else ""
    judged = f"up to {course.episodes:,}"
    if fit.allowance:
        judged = f"{'up to' if fit.seconds else 'about'} {step_budget.verdict_episodes(fit.allowance)}"
    alike = f"on the same episodes in each round ({fit.division.selecting:,} at first)"
    lines = [
        *announcing.about_training(fit.start, player, fit.is_warm, is_too_slow=terms.is_warm and not fit.is_warm),
        *announcing.about_limits(fit.start, aim.limits),
        ("Keeps", f"the best checkpoint by {label_of(aim.metric)}, {alike}"),
        ("Judges", f"it on {judged} other episodes{under}{against}"),
        *announcing.about_env(seen, fit.start),
    ]
    if fit.seconds and asked.seconds and fit.seconds > asked.seconds:
        more = duration(fit.seconds - asked.seconds)
        lines.append(("Note", f"The budget is {more} longer, to make up for compiling."))
    return Opening(launch, course, stated, aim.first_score if player and not is_game else None, lines)
