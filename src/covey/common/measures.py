"""Names such as `sum(cost)`, which say how the values that `info` has in an episode become one number."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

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
