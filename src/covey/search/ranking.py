"""Scoring trials and checkpoints. NaN never wins."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from covey.common.errors import ConfigError

Item = TypeVar("Item")

SCOPES = {"last": 1, "last-5-avg": 5, "last-10-avg": 10, "avg": 0, "all": 0}


def require_mode(mode: object) -> int:
    """1 if higher is better, -1 if lower is."""
    if mode not in ("max", "min"):
        raise ConfigError(f"mode must be 'max' or 'min', to say which way is better; got {mode!r}.")
    return 1 if mode == "max" else -1


def no_direction(metric: str) -> str:
    return f"No mode says whether a higher or a lower {metric} is better."


def score(values: Sequence[float], mode: str, scope: str) -> float:
    """One figure from the values that a trial reported, in order. "all" takes the best of them.

    NaN at the start only means that there was nothing to measure yet. A later one makes an average NaN.
    """
    if scope not in SCOPES:
        raise ConfigError(f"scope must be one of {', '.join(map(repr, SCOPES))}; got {scope!r}.")
    numbers = list(itertools.dropwhile(math.isnan, values))[-SCOPES[scope] :]
    if not numbers:
        return math.nan
    if scope == "all":
        numbers = [value for value in numbers if not math.isnan(value)]
        return max(numbers) if mode == "max" else min(numbers)
    return statistics.fmean(numbers) if all(map(math.isfinite, numbers)) else sum(numbers)


def ranked(items: Iterable[Item], score_of: Callable[[Item], float], mode: str) -> list[Item]:
    """Best first. Ties keep their order, and items without a score are left out."""
    sign = require_mode(mode)
    scored = [(score_of(item), item) for item in items]
    return [item for _, item in sorted((p for p in scored if not math.isnan(p[0])), key=lambda p: -sign * p[0])]


def worst_if_nan(score: float) -> float:
    return -math.inf if math.isnan(score) else score
