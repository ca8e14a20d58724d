"""Search spaces, and how trials are ranked and stopped.

A range from here may take the place of any of an algorithm's settings, and `covey.fit` then searches over it. Each is
typed as the values that it stands for, so that a type checker accepts it there.
"""

from collections.abc import Iterable
from typing import TypeVar, cast

from covey.search import spaces

__all__ = ["choice", "grid", "integers", "log_uniform", "uniform"]

Value = TypeVar("Value")


def uniform(low: float, high: float) -> float:
    """Any number from `low` to `high`, all equally likely."""
    return cast(float, spaces.uniform(low, high))


def log_uniform(low: float, high: float) -> float:
    """Any number from `low` to `high`, where each factor of ten is equally likely. It suits learning rates."""
    return cast(float, spaces.loguniform(low, high))


def integers(low: int, high: int) -> int:
    """Any whole number from `low` to `high`, including both."""
    return cast(int, spaces.randint(low, high + 1))


def choice(values: Iterable[Value]) -> Value:
    """One of `values`, drawn at random for each trial."""
    return cast(Value, spaces.choice(values))


def grid(values: Iterable[Value]) -> Value:
    """Every one of `values`, in every combination with the other grids."""
    return cast(Value, spaces.grid_search(values))
