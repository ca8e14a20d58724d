"""Settings whose value changes with the number of env steps, such as a falling learning rate."""

import itertools
from collections.abc import Iterator
from typing import Annotated

from annotated_types import MinLen

from covey.rl.setting_types import (
    Amount,
    Whole,
)
from covey.rl.settings import Settings

Schedule = Annotated[list[tuple[Whole, Amount]], MinLen(1)]  # (env steps, value)


def scheduled(value: float | list[tuple[int, float]], env_steps: int) -> float:
    """A schedule is linear between its points, and keeps its last value after them."""
    if not isinstance(value, list):
        return value
    for (start, first), (end, last) in itertools.pairwise(value):
        if start <= env_steps < end:
            return first + (last - first) * (env_steps - start) / (end - start)
    if env_steps < value[0][0]:
        return value[0][1]
    return value[-1][1]


def schedule_conflicts(settings: object, *names: str) -> Iterator[tuple[str, str]]:
    """For each of these options whose schedule cannot be used: its name, and the message."""
    for name in names:
        points = getattr(settings, name)
        if not isinstance(points, list):
            continue
        if any(later[0] <= earlier[0] for earlier, later in itertools.pairwise(points)):
            yield name, f"The steps in {name} must rise, as in [[0, 0.001], [100_000, 0]]; got {points}."
        if getattr(settings, f"{name}_schedule", None):
            yield name, f"Both {name} and {name}_schedule are schedules. Give one of them."


def schedule_notices(settings: Settings, *names: str) -> Iterator[str]:
    """A notice for each of these options whose value is overridden by its `_schedule` option."""
    for name in names:
        points = getattr(settings, f"{name}_schedule")
        yield from settings.idle(name, points and getattr(settings, name) != points[0][1], f"{name}_schedule is set")
