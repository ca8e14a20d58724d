"""The configs that a search space stands for. Any one is made from its number alone, so no grid is ever listed."""

import bisect
import contextlib
import inspect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.common import limits
from covey.common.errors import ConfigError, CoveyError
from covey.common.global_random import GlobalRandom
from covey.common.nested import Config, copy_containers, is_dict
from covey.search.paths import MISSING, KeyPath, Spelling, label, leaves, overlaid, path_in, replaced, value_at
from covey.search.spaces import Choice, Computed, Domain, grid_search, is_grid


@dataclass(frozen=True)
class Variant:
    config: Config
    parameters: dict[str, Any]  # the values that were searched, by slash path


def variables(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """The outermost grids and domains, sorted by path."""
    if is_grid(value):
        if len(value) > 1:
            raise ConfigError(f"{label(path)}: grid_search must be the only key of its dict; found {list(value)}.")
        yield path, grid_search(value["grid_search"])
    elif isinstance(value, Domain):
        yield path, value
    elif is_dict(value):
        for key in sorted(value, key=str):
            yield from variables(value[key], (*path, key))
    elif type(value) in (list, tuple):
        for index, item in enumerate(value):
            yield from variables(item, (*path, index))


class _Grid:
    """The grids in one value. A grid's own values may hold further grids."""

    def __init__(self, value: Any) -> None:
        self._value = value
        # For each: its path, its values, the grids of those that hold any, and the number at which each value starts.
        self._axes: list[tuple[KeyPath, list[Any], dict[int, _Grid], Sequence[int]]] = []
        for path, variable in variables(value):
            if is_grid(variable):
                options = variable["grid_search"]
                inner = {
                    at: _Grid(one) for at, one in enumerate(options) if isinstance(one, dict | list | tuple | Choice)
                }
                sizes = (inner[at].size if at in inner else 1 for at in range(len(options)))
                starts = [0, *itertools.accumulate(sizes)] if inner else range(len(options) + 1)
                self._axes.append((path, options, inner, starts))
            elif isinstance(variable, Choice) and _Grid(variable.categories)._axes:
                raise ConfigError(f"{label(path)}: a choice cannot hold a grid_search. Put the choice in the grid.")
        self.size: int = math.prod(starts[-1] for *_, starts in self._axes)

    def point(self, number: int) -> Any:
        """The first axis changes fastest, as in Ray."""
        value = self._value
        for path, options, inner, starts in self._axes:
            number, along = divmod(number, starts[-1])
            at = bisect.bisect_right(starts, along) - 1
            value = replaced(value, path, inner[at].point(along - starts[at]) if at in inner else options[at])
        return value


class Variants:
    """The whole grid, `num_samples` times over, with random values drawn anew each time. -1 means without end.

    Each of `points` fixes some values for one of those passes. With `constant_grid`, a pass draws its values once.
    """

    def __init__(
        self,
        space: Config,
        num_samples: int,
        seed: int,
        points: Sequence[Config] = (),
        constant_grid: bool = False,
        spelling: Spelling = str,
    ) -> None:
        self._space, self._seed, self._constant_grid, self._spelling = space, seed, constant_grid, spelling
        self._grids = [*(_Grid(overlaid(space, point, spelling)) for point in points), _Grid(space)]
        self._starts = [0, *itertools.accumulate(grid.size for grid in self._grids[:-1])]
        fixed = (path for point in points for path, _ in leaves(space, point, spelling))
        self._paths = list(dict.fromkeys([*(path for path, _ in variables(space)), *fixed]))
        self.grid_size, self.num_samples = self._grids[-1].size, num_samples
        self.total = (
            None if num_samples == -1 else self._starts[-1] + self.grid_size * max(0, num_samples - len(points))
        )
        advice = "Sample the space instead: use choice in place of grid_search, and a smaller num_samples."
        limits.require_within("The number of trials", self.total or self.grid_size, limits.TRIALS, advice)

    @property
    def parameter_names(self) -> list[str]:
        return [label(path) for path in self._paths]

    def __getitem__(self, number: int) -> Variant:
        return self.make(number, {})

    def make(self, number: int, suggestion: Config) -> Variant:
        """Whatever `suggestion` leaves open is sampled."""
        at = bisect.bisect_right(self._starts, number) - 1
        passes, along = divmod(number - self._starts[at], self._grids[at].size)
        seed = np.random.SeedSequence(self._seed, spawn_key=(at + passes if self._constant_grid else number,))
        config = _Sampling(
            overlaid(self._grids[at].point(along), suggestion, self._spelling), seed, self._spelling
        ).finish()
        paths = [*self._paths, *(path for path, _ in leaves(self._space, suggestion, self._spelling))]
        return Variant(config, {label(p): value for p in paths if (value := value_at(config, p)) is not MISSING})


class _Sampling:
    """Draws one trial's random values. Those of `sample_from` are worked out when first read."""

    def __init__(self, config: Config, seed: np.random.SeedSequence, spelling: Spelling) -> None:
        self._seed, self._rng, self.spelling = seed, np.random.default_rng(seed), spelling
        self._in_progress: list[KeyPath] = []
        self.config = self._drawn(config)

    def _drawn(self, value: Any) -> Any:
        for path, domain in list(variables(value)):
            if is_grid(domain):
                raise ConfigError("sample_from cannot return a grid_search. Put the sample_from in the grid.")
            if not isinstance(domain, Computed):
                value = replaced(value, path, self._drawn(domain.sample(self._rng)))
        return value

    def finish(self) -> Config:
        if next(variables(self.config), None):
            with GlobalRandom(self._seed):  # such functions mostly draw from np.random, and should repeat too
                self.settled(())
        config: Config = copy_containers(self.config)
        return config

    def settled(self, path: KeyPath) -> Any:
        while pending := next(variables(value_at(self.config, path), path), None):
            self.compute(*pending)
        return value_at(self.config, path)

    def compute(self, path: KeyPath, domain: Computed) -> None:
        if path in self._in_progress:
            circle = " -> ".join(map(label, [*self._in_progress, path]))
            raise ConfigError(f"sample_from values depend on each other in a circle: {circle}.")
        self._in_progress.append(path)
        try:
            value = domain.function(_View(self, ())) if _takes_argument(domain.function) else domain.function()
        except CoveyError:
            raise
        except Exception as error:
            raise ConfigError(f"sample_from for {label(path)} raised {type(error).__name__}: {error}") from error
        self._in_progress.pop()
        self.config = replaced(self.config, path, self._drawn(self._without_views(value)))

    def _without_views(self, value: Any) -> Any:
        if isinstance(value, _View):
            return self.settled(value._path)
        if is_dict(value):
            return {key: self._without_views(item) for key, item in value.items()}
        return type(value)(map(self._without_views, value)) if type(value) in (list, tuple) else value


def _takes_argument(function: Any) -> bool:
    try:
        return bool(inspect.signature(function).parameters)
    except ValueError:
        return False


class _View(Mapping[Any, Any]):
    """A config read by key or attribute. At the top, `.config` is the view itself, as Ray's `spec` has it."""

    def __init__(self, sampling: _Sampling, path: KeyPath) -> None:
        self.__sampling, self.__path = sampling, path

    def __getitem__(self, key: Any) -> Any:
        config = self.__sampling.config
        if key == "config" and not self.__path and key not in config:
            return self
        path = (*self.__path, key) if self.__path else path_in(config, key, self.__sampling.spelling)
        if (value := value_at(config, path)) is MISSING:
            raise KeyError(key)
        return _View(self.__sampling, path) if is_dict(value) else self.__sampling.settled(path)

    def __getattribute__(self, name: str) -> Any:
        """A key such as "values" comes before the method of that name."""
        if name.startswith(("__", "_View__")):
            return super().__getattribute__(name)
        with contextlib.suppress(KeyError):
            return self[name]
        if not hasattr(Mapping, name):
            raise AttributeError(f"the config has no {label((*self.__path, name))!r}")
        return super().__getattribute__(name)

    def __iter__(self) -> Iterator[Any]:
        yield from value_at(self.__sampling.config, self.__path)

    def __len__(self) -> int:
        return len(value_at(self.__sampling.config, self.__path))
