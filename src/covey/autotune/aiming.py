"""From the goal that `covey.auto` is given to the result keys that training reports and is ranked by."""

import dataclasses
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from covey.autotune.course import Course
from covey.autotune.survey import Survey
from covey.common.errors import ConfigError
from covey.common.measures import Measure, parse_measure
from covey.envs.info_tallies import EVERYTHING, WantedInfo
from covey.evaluation.evaluate import Conditions
from covey.evaluation.figures import Figures
from covey.evaluation.goal import Goal
from covey.report.evaluation import LENGTH, RETURN
from covey.search.constraints import EVALUATION
from covey.trials.agent_results import RATING

_KEYS = {RETURN: f"{EVALUATION}episode_reward_mean", LENGTH: f"{EVALUATION}episode_len_mean"}


@dataclass(frozen=True)
class Aim:
    metric: str  # a result key
    mode: str
    constraints: list[str]
    limits: list[str]  # the same, under the names that steer training
    info_metrics: dict[str, str] | list[str]  # for the episodes after each round
    first_score: float | None  # of the survey's episodes
    stored: dict[str, Any]  # for the verdict


def aim_at(goal: Goal, reductions: Mapping[str, str], seen: Survey, is_game: bool) -> Aim:
    """Refuses a name that the survey has not met, or has shown to be ambiguous."""
    metric = goal.metric or RETURN
    figures = Figures(seen.episodes, WantedInfo(reductions), goal.names)
    figures.require_usable([*goal.names, *reductions], has_seen_an_end=bool(seen.whole_episodes))
    if is_game and goal != Goal():
        raise ConfigError(
            "One agent's gain is another's loss here, so the rating decides. Leave metric and constraints out."
        )
    # Once a bare name is known to be a running total, later episodes in which it stands still raise no doubt.
    totals = [name for name in figures.running_totals() if name in goal.names]
    settled = dict.fromkeys(totals, "last") | dict(reductions)

    def reported_as(name: str) -> str:
        if name in settled and not parse_measure(name):
            return str(Measure(settled[name], name))
        return _KEYS.get(name, name)

    key = reported_as(metric)
    if parse_measure(key):
        key = f"{EVALUATION}{key}"
    elif metric not in _KEYS:
        key = f"{EVALUATION}custom_metrics/{key}_mean"
    constraints = [str(dataclasses.replace(rule, name=reported_as(rule.name))) for rule in goal.constraints]
    limits = [
        str(rule if rule.name in _KEYS else dataclasses.replace(rule, name=reported_as(rule.name)))
        for rule in goal.constraints
    ]
    info_metrics: dict[str, str] | list[str] = []
    if figures.measures or set(goal.names) - _KEYS.keys():
        info_metrics = {EVERYTHING: "last", **reductions} if reductions else [EVERYTHING]
    rows = [figures.row("", episode) for episode in seen.whole_episodes or seen.episodes]
    scores = [row[metric] for row in rows if metric in row]
    stored = _as_data(goal, reductions) | {"totals": totals, "keys": sorted(figures.keys)}
    first_score = statistics.fmean(scores) if scores else None
    return Aim(RATING if is_game else key, goal.mode, constraints, limits, info_metrics, first_score, stored)


def _as_data(goal: Goal, reductions: Mapping[str, str]) -> dict[str, Any]:
    constraints = list(map(str, goal.constraints))
    return {"metric": goal.metric, "mode": goal.mode, "constraints": constraints, "info_metrics": dict(reductions)}


def require_same(goal: Goal, reductions: Mapping[str, str], course: Course | None) -> None:
    """A run that goes on keeps its goal, since its checkpoints were ranked by that. Defaults stand for the stored."""
    defaults = _as_data(Goal(), {})
    for name, given in _as_data(goal, reductions).items():
        if course and course.goal and given not in (defaults[name], course.goal[name]):
            raise ConfigError(
                f"This run has {name}={course.goal[name]!r}, and cannot go on with {given!r}. Leave {name} out, or "
                "start a new run with its best_policy as the baseline."
            )


def judged_by(how: Conditions, course: Course) -> Conditions:
    """The verdict's conditions, with the run's goal."""
    stored = course.goal
    if not stored:
        return how
    return dataclasses.replace(
        how,
        goal=Goal.of(stored["metric"], stored["mode"], stored["constraints"]),
        info_metrics=dict.fromkeys(stored["totals"], "last") | stored["info_metrics"],
        checked_keys=stored["keys"],
    )
