"""What a policy is judged by."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from covey.common.errors import ConfigError
from covey.common.measures import parse_measure
from covey.common.wording import brief, listed
from covey.envs.batch.episodes import REDUCTIONS
from covey.report.evaluation import RETURN, label_of
from covey.search.constraints import Constraint, constraints_of
from covey.search.ranking import require_mode


@dataclass(frozen=True)
class Goal:
    """Its names are those of an evaluation's figures, whichever result keys they were given as."""

    metric: str | None = RETURN  # None leaves it to the experiment
    mode: str = "max"
    constraints: tuple[Constraint, ...] = ()

    @classmethod
    def of(cls, metric: str | None, mode: str, constraints: Sequence[str] | str) -> "Goal":
        require_mode(mode)
        if not isinstance(metric, str | None):
            raise ConfigError(f"metric must be a name such as 'return' or 'sum(cost)'; got {brief(metric)}.")
        rules = (dataclasses.replace(rule, name=_figure_name(rule.name)) for rule in constraints_of(constraints))
        return cls(metric and _figure_name(metric), mode, tuple(rules))

    @property
    def names(self) -> list[str]:
        return [name for name in (self.metric, *(rule.name for rule in self.constraints)) if name]


def asked_goal(metric: str | None, mode: str | None, constraints: Sequence[str] | str) -> Goal:
    """From the arguments of an evaluation, any of which may be left out."""
    goal = Goal.of(metric or (mode and RETURN), mode or "max", constraints)
    if not mode and goal.metric not in (None, RETURN):
        raise ConfigError(f"metric={metric!r} needs a mode, 'max' or 'min', to say which way is better.")
    return goal


def _figure_name(name: str) -> str:
    name = label_of(name).removeprefix("custom_metrics/")
    return RETURN if name in ("episode_reward", "reward") else name


def checked_reductions(info_metrics: Any) -> dict[str, str]:
    """The argument `info_metrics`, which says what a bare name stands for."""
    if info_metrics is None:
        return {}
    if not (isinstance(info_metrics, Mapping) and all(isinstance(name, str) for name in info_metrics)):
        raise ConfigError(f"info_metrics must be a dict such as {{'cost': 'sum'}}; got {brief(info_metrics)}.")
    for name, reduction in info_metrics.items():
        if reduction not in tuple(REDUCTIONS):
            choices = listed(map(repr, REDUCTIONS), "or")
            raise ConfigError(f"info_metrics[{name!r}] must be {choices}; got {brief(reduction)}.")
        measure = parse_measure(name)
        if measure and measure.reduction != reduction:
            raise ConfigError(f"info_metrics has {name!r} as a {reduction}. Write {measure.key!r}: {reduction!r}.")
    return dict(info_metrics)
