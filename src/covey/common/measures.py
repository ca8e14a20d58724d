"""Names such as `sum(cost)`, which say how the values that `info` has in an episode become one, and bounds on them."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from covey.common.errors import ConfigError
from covey.common.wording import brief, suggestion

MARGIN_ERRORS = 2.1  # standard errors, which are half of a 95% interval over 20 episodes
_CONSTRAINT = re.compile(
    r"\s*([^<>=]*[^<>=\s])\s*(>=|<=|>|<)\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(%?)\s*", re.I
)
_FORM = re.compile(r"(sum|mean|max|min|last)\(\s*(.*\S)\s*\)")


class Measure(NamedTuple):
    reduction: str
    key: str  # in the env's info

    def __str__(self) -> str:
        return f"{self.reduction}({self.key})"


def parse_measure(name: str) -> Measure | None:
    """The measure that `name` spells out, or None for any other name."""
    match = _FORM.fullmatch(name)
    if match is None:
        return None
    return Measure(match[1], match[2])


def parse_constraint(text: object) -> tuple[str, str, float]:
    """The name, the relation and the number in a text such as "sum(cost) <= 10"."""
    match = _CONSTRAINT.fullmatch(str(text))
    if match is None:
        raise ConfigError(
            f"A constraint is a metric, >= or <=, and a number, as in 'sum(cost) <= 10'; got {brief(text)}."
        )
    return match[1], match[2], float(match[3]) / (100 if match[4] else 1)


def lacking_key(key: str, where: str, offered: Sequence[str] = ()) -> ConfigError:
    """For a constraint on a number that never came in the episodes that `where` names. `offered` are keys that did."""
    if key in offered:
        return ConfigError(f"A constraint needs info[{key!r}] to be one number, and in {where} it never was.")
    return ConfigError(
        f"A constraint needs the number {key!r} in the env's info, and no step had it in {where}."
        f"{suggestion(key, offered)} If the env gives it only when something happens, let it give 0 otherwise."
    )


def margin_of(values: Sequence[float]) -> float:
    """How far the mean of these episodes' values must lie within a limit, for that not to be luck."""
    if len(values) < 2 or min(values) == max(values):
        return 0.0
    return MARGIN_ERRORS * float(np.std(values, ddof=1)) / math.sqrt(len(values))


class Trace(NamedTuple):
    """How one number in `info` ran through one episode."""

    last: float
    sum: float
    min: float
    max: float
    has_turned: bool = False  # whether it is known to have both risen and fallen

    @property
    def is_given_once(self) -> bool:
        """Whether its last value is also its sum, as when it is 0 or absent until the episode's end."""
        return math.isclose(self.last, self.sum) or math.isnan(self.sum)

    @property
    def may_be_running_total(self) -> bool:
        grows = self.min >= 0 and self.last == self.max
        shrinks = self.max <= 0 and self.last == self.min
        return (grows or shrinks) and not self.has_turned


def last_may_not_be_total(traces: Iterable[Trace]) -> bool:
    """Whether these episodes leave it in doubt that a number's last value stands for the whole episode.

    There is no doubt if it is given once, or if it moves away from 0 and never back, as a running total does.
    """
    repeated = [trace for trace in traces if not trace.is_given_once]
    if not repeated:
        return False
    if all(trace.min == trace.max for trace in repeated):
        return True
    return not all(trace.may_be_running_total for trace in repeated)


def doubt_about(key: str, traces: Iterable[Trace]) -> str:
    """Why the bare name `key` is not enough, and what to write in its place."""
    example = next(trace for trace in traces if not trace.is_given_once)
    return (
        f"{key!r} alone is ambiguous: info has it at many steps, and in one episode its last value was "
        f"{example.last:.4g} and its sum {example.sum:.4g}. Write sum({key}), mean({key}), max({key}), min({key}) or "
        f"last({key})."
    )
