"""The searcher contract, and the searchers that need no library."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from covey.common.arguments import whole_number
from covey.common.errors import ConfigError
from covey.common.nested import Config, Metrics
from covey.common.notices import notify
from covey.common.wording import brief, counted
from covey.search.searchers.earlier import Evaluated


class Searcher:
    """Override `suggest` and `on_trial_complete`. Results are flat: their keys are slash paths."""

    FINISHED = "FINISHED"
    _metric: str | None = None
    _mode: str | None = None
    _goal: tuple[str | None, str | None] = None, None  # in effect in the latest run
    stored_as = ""  # the name in the catalogue of a built-in class. It is not inherited
    _earlier: Sequence[Evaluated] = ()  # what a built-in searcher starts a run from
    _evaluated: Sequence[Evaluated] = ()  # those, and what it has been told in the latest run

    def __init__(self, metric: str | None = None, mode: str | None = None, max_concurrent: None = None) -> None:
        if max_concurrent is not None:
            raise ConfigError("A searcher takes no max_concurrent. Wrap it in a ConcurrencyLimiter.")
        self._metric, self._mode = metric, mode

    @property
    def metric(self) -> str | None:
        return self._metric or self._goal[0]

    @property
    def mode(self) -> str | None:
        return self._mode or self._goal[1]

    def set_search_properties(self, metric: str | None, mode: str | None, config: Config, **spec: Any) -> bool:
        """Called when a run starts, with its search space. `spec` has `num_samples` and the search's `seed`."""
        return True

    def suggest(self, trial_id: str) -> Config | str | None:
        """Values for the next trial, nested or by slash path. None means not yet, and FINISHED no more."""
        raise ConfigError(f"{type(self).__name__} must define suggest(trial_id), which returns a dict of values.")

    def on_trial_result(self, trial_id: str, result: Metrics) -> None:
        pass

    def on_trial_complete(self, trial_id: str, result: Metrics | None = None, error: bool = False) -> None:
        """A trial that failed, or whose metric is not a finite number, has `error` set and no result."""

    def restore_suggestion(self, trial_id: str, suggestion: Config) -> bool:
        """On a resume, what was suggested and completed is told again, in order. Returns whether it is taken in.

        This one asks again, with the global generators as they were, and compares.
        """
        return bool(self.suggest(trial_id) == suggestion)

    def _check(self, config: Config) -> None:
        """Raise before the run if this cannot search `config`."""

    def __str__(self) -> str:
        return type(self).__name__


def points(given: Any) -> list[Config]:
    if given is not None and not (isinstance(given, list | tuple) and all(isinstance(p, Mapping) for p in given)):
        raise ConfigError(f"points_to_evaluate must be a list of dicts, such as [{{'lr': 1e-3}}]; got {brief(given)}.")
    return [dict(point) for point in given or ()]


def is_same(first: Any, second: Any) -> bool:
    """Equal, but for the rounding of floats and the kind of sequence."""
    if isinstance(first, Real) and isinstance(second, Real):
        return math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-15)
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(is_same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(is_same, first, second))
    return first is second or np.array_equal(first, second)


def require_value(name: str, given: Any, actual: Any) -> None:
    """Refuse a point whose trial would run with `actual` in the place of the value that it gives."""
    if not is_same(given, actual):
        raise ConfigError(
            f"points_to_evaluate has {name}={brief(given)}, but the search space would make that {brief(actual)}. "
            f"Leave {name} out of the point, or let the space give that value."
        )


def tell_of_surplus(queued: int, num_samples: int) -> None:
    if 0 < num_samples < queued:
        notify(f"num_samples={num_samples} leaves out {counted(queued - num_samples, 'point')} of points_to_evaluate.")


@dataclass(frozen=True)
class BasicVariantGenerator:
    """Grids and random samples, as without a searcher. Each point comes first, and counts as one of `num_samples`.

    With `constant_grid_search`, all points of one pass over the grid share their random values.
    """

    points_to_evaluate: Sequence[Config] | None = None
    max_concurrent: int = 0
    constant_grid_search: bool = False
    random_state: Any = None  # a seed, or a NumPy generator to draw one from

    def __post_init__(self) -> None:
        points(self.points_to_evaluate)
        whole_number("max_concurrent", self.max_concurrent, 0)


@dataclass(frozen=True)
class ConcurrencyLimiter:
    """At most `max_concurrent` of the searcher's suggestions are open. With `batch`, all end before more begin."""

    searcher: Any
    max_concurrent: int
    batch: bool = False

    def __post_init__(self) -> None:
        whole_number("max_concurrent", self.max_concurrent, 1)


@dataclass(frozen=True)
class Repeater:
    """Ray's way to say `num_seeds=repeat`, where `num_samples` counts the repeats too.

    With `set_index`, a function finds its number in the group under "__trial_index__".
    """

    searcher: Any
    repeat: int = 1
    set_index: bool = True
