"""What a script has set up in its own process, and that each of its workers must have too."""

import functools
from collections.abc import Callable

Step = Callable[[], None]
snapshots: list[Callable[[], Step]] = []  # each gives a picklable step that repeats its part in another process


def preamble(*first: Step) -> Step:
    return functools.partial(_take_steps, [*first, *(snapshot() for snapshot in snapshots)])


def _take_steps(steps: list[Step]) -> None:
    for step in steps:
        step()
