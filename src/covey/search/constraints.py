"""Conditions that a winner must meet, such as `fill_rate >= 0.95`."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Metrics, as_number
from covey.common.wording import brief
from covey.search.ranking import require_mode

EVALUATION = "evaluation/"
_FORM = re.compile(r"\s*([^<>=]*[^<>=\s])\s*(>=|<=|>|<)\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(%?)\s*", re.I)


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

    def value_in(self, flat: Metrics) -> float:
        return as_number(next((flat[key] for key in self.keys if key in flat), math.nan))

    def shortfall(self, value: float) -> float:
        """0 if it is met. Else how far it is missed, as a share of its limit."""
        gap = (self.limit - value if ">" in self.relation else value - self.limit) / (abs(self.limit) or 1)
        if gap < 0 or (gap == 0 and "=" in self.relation):
            return 0.0
        return max(gap, 1e-300) if math.isfinite(gap) else 1e300


def constraints_of(given: Any, metric: str | None = None) -> tuple[Constraint, ...]:
    texts = [given] if isinstance(given, str) or not isinstance(given, Iterable | None) else given or ()
    stage, found = EVALUATION if (metric or "").startswith(EVALUATION) else "", []
    for text in texts:
        if not (match := _FORM.fullmatch(str(text))):
            raise ConfigError(
                f"A constraint is a metric, >= or <=, and a number, as in 'fill_rate >= 0.95'; got {brief(text)}."
            )
        found.append(Constraint(match[1], match[2], float(match[3]) / (100 if match[4] else 1), stage))
    return tuple(found)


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
    return -sum(one.shortfall(one.value_in(flat)) for one in constraints), require_mode(mode) * value
