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
from covey.autotune import aiming, configuring, replay, space, step_budget
from covey.autotune import budget as budgeting
from covey.autotune.correcting import with_correction
from covey.autotune.course import Course
from covey.autotune.fixed import Fixed
from covey.autotune.survey import Survey, survey
from covey.autotune.terms import Start, Terms
from covey.autotune.traits import MOST_STEPS, traits_of
from covey.common.errors import ConfigError
from covey.common.nested import Config, merged
from covey.common.wording import counted, duration, listed
from covey.diagnosis.causes import IDLE_ACTIONS
from covey.envs.scripted import Script
from covey.envs.source import EnvSource, find_env
from covey.evaluation.goal import Goal
from covey.evaluation.players import Player, find_player, name_of
from covey.experiment.launch import Launch
from covey.placement.machine import is_local_mode
from covey.report.evaluation import label_of
from covey.report.symptoms import symptom_lines
from covey.rl.checkpoint import Stored
from covey.rl.kernels import ACTING
from covey.rl.limits.limit import Limit
from covey.runtime import available_resources
from covey.store import values
from covey.trials.catalogue import spec_named
from covey.trials.dialect import Dialect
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
    draft = space.start_for(seen, terms)
    try:
        return _opening(asked, player, seen, terms, draft)
    except ConfigError as error:
        if not asked.fixed.settings:
            raise
        text = PlainDialect(draft.algorithm_class).reworded(str(error))
        raise ConfigError(text) from None


def _opening(asked: Asked, player: Player | None, seen: Survey, terms: Terms, draft: Start) -> Opening:
    is_game = "self_play" in draft.config
    aim = aiming.aim_at(asked.goal, asked.reductions, seen, is_game)
    before_compiling = time.monotonic()
    ensure_compiled(ACTING, *spec_named(draft.algorithm).kernels)
    compiling = time.monotonic() - before_compiling
    if terms.is_timed and issubclass(draft.algorithm_class, OffPolicyAlgorithm):
        seen = replay.with_timed_update(seen, draft)
    costs, seconds = seen.costs(bool(player), is_game and isinstance(player, Script)), asked.seconds
    division, is_too_slow = None, False
    if seconds is not None:
        spent = time.monotonic() - asked.began
        seconds = budgeting.with_time_to_compile(seconds, spent, compiling, costs)
        division = budgeting.divide(seconds, spent, costs)
        is_too_slow = terms.is_warm and division.teacher_steps < budgeting.FEWEST_TEACHER_STEPS
        terms = dataclasses.replace(terms, seconds=division.training_seconds, is_warm=terms.is_warm and not is_too_slow)
    start = space.start_for(seen, terms)
    if terms.is_warm and asked.correct and isinstance(player, Script):
        affordable = configuring.teacher_steps(start, division.teacher_steps if division else int(start.steps / 10))
        start = with_correction(start, seen, asked.source(), asked.baseline, affordable)
    trials = max(start.trials, len(start.contenders))
    turns = math.ceil(trials / terms.cpus)
    if division:
        division = budgeting.shared_out(division, costs, start.evaluators, turns)
    allowance = None
    if asked.steps:
        allowance = configuring.first_allowance(asked.steps, seen, start, costs, terms.is_warm)
        division = step_budget.divide(allowance, trials, start.evaluators, division, start.steps / turns)
    assert division

    stated = str(player.folder) if isinstance(player, Stored) else asked.baseline
    shared = asked.env_options | configuring.selection_options(costs, start, division, stated, aim)
    if terms.is_warm:
        shared |= configuring.warm_start_options(stated, start, division)
    course = configuring.first_course(seconds, costs, division.interval, start, asked.fixed)
    course.longest_episode = configuring.longest_judged(seconds, costs, division.longest_episode)
    course.steps, course.turns, course.mean_duration, course.goal = allowance, turns, seen.mean_duration, aim.stored
    course.baseline, course.eval_env_config = values.encode(stated), values.encode(dict(asked.eval_env_config or {}))
    course.fixed = asked.fixed.as_data() | {"seed": asked.seed}
    course.symptoms = [dataclasses.asdict(symptom) for symptom in seen.traits.symptoms]
    course.random_returns = list(seen.traits.random_returns[: budgeting.MOST_EPISODES])
    launch = Launch(configuring.population(shared, start, course, aim, asked.storage, asked.folder_name, asked.seed))
    launch.plan  # noqa: B018 (it raises for whatever could not run)
    course.spent = time.monotonic() - asked.began

    lines = _about_training(start, player, terms.is_warm, is_too_slow) + _about_limits(start, aim.limits)
    against = f", beside {name_of(player)}" if player else ""
    under = " under eval_env_config" if asked.eval_env_config else ""
    judged = step_budget.verdict_episodes(allowance) if allowance else course.episodes
    alike = f"on the same episodes in each round ({division.selecting:,} at first)"
    lines += [
        ("Keeps", f"the best checkpoint by {label_of(aim.metric)}, {alike}"),
        ("Judges", f"it on {'about' if seconds is None else 'up to'} {judged:,} other episodes{under}{against}"),
        *_about_copies(seen, start.config["num_workers"] * start.config["num_envs_per_worker"]),
    ]
    # No budget would mend this one, so the user should not have to wait to hear of it.
    lines += symptom_lines([symptom for symptom in seen.traits.symptoms if symptom.name == IDLE_ACTIONS])
    if seconds and asked.seconds and seconds > asked.seconds:
        lines.append(("Note", f"The budget is {duration(seconds - asked.seconds)} longer, to make up for compiling."))
    return Opening(launch, course, stated, aim.first_score if player and not is_game else None, lines)


def _about_training(start: Start, player: Player | None, is_warm: bool, is_too_slow: bool) -> list[tuple[str, str]]:
    favourite, *rivals = start.contenders
    text = favourite.name
    if player and is_warm:
        text += f", from a copy of {name_of(player)}"
    if player and is_too_slow:
        text += f", from nothing, since {name_of(player)} is too slow to copy in this budget"
    if start.trials > 1:
        text += f", beside {counted(start.trials - 1, 'rival')} with other settings"
    lines = [("Trains", text), ("Because", "; ".join(start.reasons))]
    if rivals:
        lines.append(("Races", f"it against {listed(one.name for one in rivals)}, for about a quarter of the budget"))
    return lines


def _about_limits(start: Start, limits: list[str]) -> list[tuple[str, str]]:
    settings, _ = Dialect(spec_named(start.algorithm)).settings(start.config | {"constraints": limits})
    lines: list[tuple[str, str]] = []
    for limit in map(Limit.of, limits):
        why_not = settings.why_not_steering(limit)
        text = f"{limit} only selects the checkpoint, since {why_not}" if why_not else f"{limit} steers training"
        lines.append(("" if lines else "Limits", text))
    return lines


def _about_copies(seen: Survey, copies: int) -> list[tuple[str, str]]:
    lines, findings = [], seen.findings
    if findings.only_one:
        lines.append(("Copies", f"one, since {findings.only_one}. Training and evaluation take turns"))
    if findings.waits:
        lines.append(("Waits", f"a step {findings.pace}" + f", so {copies} copies wait side by side" * (copies > 1)))
    return lines
