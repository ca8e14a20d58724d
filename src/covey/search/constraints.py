"""Conditions that a winner must meet, such as `sum(cost) <= 10`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from covey.common.measures import parse_constraint
from covey.common.nested import Metrics, as_number
from covey.search.ranking import require_mode

EVALUATION = "evaluation/"
STRAY_CRASHES = 0.05  # of episodes. So few, or a single one, must not outweigh the metric


@dataclass(frozen=True)
class Constraint:
    name: str
    relation: str
    limit: float
    stage: str  # where the ranking's own metric is reported

    def __str__(self) -> str:
        return f"{self.name} {self.relation} {self.limit:.12g}"

    @property
    def keys(self) -> tuple[str, ...]:
        """The result keys that its name may stand for, the likeliest first."""
        return f"{self.stage}{self.name}", f"{self.stage}custom_metrics/{self.name}_mean", self.name

    def key_in(self, flat: Metrics) -> str | None:
        return next((key for key in self.keys if key in flat), None)

    def value_in(self, flat: Metrics) -> float:
        key = self.key_in(flat)
        return math.nan if key is None else as_number(flat[key])

    def shortfall(self, value: float) -> float:
        """0 if it is met. Else how far it is missed, as a share of its limit."""
        gap = (self.limit - value if ">" in self.relation else value - self.limit) / (abs(self.limit) or 1)
        if gap < 0 or (gap == 0 and "=" in self.relation):
            return 0.0
        return max(gap, 1e-300) if math.isfinite(gap) else 1e300


def constraints_of(given: Any, metric: str | None = None) -> tuple[Constraint, ...]:
    texts = [given] if isinstance(given, str) or not isinstance(given, Iterable | None) else given or ()
    return tuple(Constraint(*parse_constraint(text), stage_of(metric or "")) for text in texts)


def stage_of(key: str) -> str:
    """The part of a result that a key lies in: "evaluation/", or nothing for training."""
    return EVALUATION if key.startswith(EVALUATION) else ""


def is_evaluated(metric: str) -> bool:
    """Whether it is measured on fixed weights."""
    return metric.startswith((EVALUATION, "self_play/"))


def evaluated_goal(ranking: Sequence[str] | None) -> tuple[str, str]:
    """What decides between a trial's evaluated checkpoints."""
    return (
        (ranking[0], ranking[1])
        if ranking and is_evaluated(ranking[0])
        else (f"{EVALUATION}episode_reward_mean", "max")
    )


def merit(flat: Metrics, metric: str, mode: str, constraints: Iterable[Constraint]) -> tuple[float, ...]:
    """Higher is better: first by the constraints, and then by the metric. Empty where that has no value."""
    if not math.isfinite(value := as_number(flat.get(metric))):
        return ()
    shortfalls = [one.shortfall(one.value_in(flat)) for one in constraints]
    # A return counts the episodes in which the env raised. Any other figure is of the rest alone, and flatters.
    if shortfalls or not metric.endswith(("episode_reward_mean", "episode_return_mean")):
        stage = stage_of(metric)
        crashed = as_number(flat.get(f"{stage}num_crashed_episodes"))
        share = crashed / (as_number(flat.get(f"{stage}num_scored_episodes")) or 1)
        if crashed > 1 and share > STRAY_CRASHES:
            shortfalls.append(share)
    return -sum(shortfalls), require_mode(mode) * value
