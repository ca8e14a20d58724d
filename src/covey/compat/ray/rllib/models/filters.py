"""RLlib's classes for `observation_filter`. One of the user's becomes a part of the model, and so of the policy."""

import copy
import inspect
from typing import Any, Self

import numpy as np

from covey.common.errors import ConfigError, OptionError
from covey.common.nested import Config, is_same
from covey.common.wording import brief
from covey.envs.attributes import Fingerprint, path_text
from covey.store import values

_TRIAL_SHAPES = (3,), (5,)  # for a factory, before the observation's shape is known
_TRIAL_CALLS = 3
_INSTEAD = "Use observation_filter='MeanStdFilter', or wrap the env."


class Filter:
    """Define `__call__(x, update=True)`, which gets one observation and returns one of the same shape.

    It must keep no statistics, so covey never calls the methods with which RLlib merges those of its workers.
    """

    def __call__(self, x: Any, update: bool = True) -> Any:
        raise ConfigError(f"{type(self).__name__} must define __call__(x, update=True).")

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def as_serializable(self) -> Self:
        return self.copy()


class NoFilter(Filter):
    def __call__(self, x: Any, update: bool = True) -> Any:
        return x


class MeanStdFilter(Filter):
    """It only stands for covey's own filter, as in `observation_filter=lambda shape: MeanStdFilter(shape, clip=5)`."""

    def __init__(self, shape: Any, demean: bool = True, destd: bool = True, clip: float | None = 10.0) -> None:
        if not (demean and destd):
            raise OptionError("MeanStdFilter always shifts and scales here. Leave out demean and destd.")
        self.clip = clip

    def __call__(self, x: Any, update: bool = True) -> Any:
        raise ConfigError(f"{type(self).__name__} keeps statistics, so only covey can call it. {_INSTEAD}")


def plain_filter(factory: Any) -> Any:
    """The class and attributes of what a factory makes, if the shape does not matter. A checkpoint can hold those."""
    if not callable(factory) or inspect.isclass(factory):
        return factory
    if isinstance(factory, Filter):
        raise OptionError(
            f"observation_filter must make the filter, as in lambda shape: {type(factory).__name__}().",
            "observation_filter",
        )
    try:
        first, second = (factory(shape) for shape in _TRIAL_SHAPES)
    except OptionError:
        raise
    except Exception:  # it needs the real shape. If that fails too, the user sees the error then
        return factory
    if not (isinstance(first, Filter) and type(first) is type(second)):
        return factory
    stored = values.encode(vars(first))
    if values.code_in(stored) or stored != values.encode(vars(second)):
        return factory
    return type(first), dict(vars(first))


def take_own_filter(given: Config) -> Any:
    """Turn RLlib's stock filters into options. Returns the user's own filter, which it takes out, or None."""
    chosen = given.get("observation_filter")
    if is_same(chosen, "ConcurrentMeanStdFilter"):
        given["observation_filter"] = "MeanStdFilter"
    if not (callable(chosen) or (isinstance(chosen, tuple) and len(chosen) == 2)):
        return None
    kind, attributes = chosen if isinstance(chosen, tuple) else (chosen, {})
    if kind is MeanStdFilter:
        given["observation_filter"], given["observation_clip"] = "MeanStdFilter", attributes.get("clip", 10.0) or None
        return None
    given["observation_filter"] = "NoFilter"
    return None if kind is NoFilter else chosen


class OwnFilter:
    """A user's filter, which is refused once it proves to be more than a function of the observation."""

    def __init__(self, chosen: Any, space: Any) -> None:
        """`chosen` is from `take_own_filter`. `space` is the Box that the filter sees."""
        if isinstance(chosen, tuple):
            self._filter = object.__new__(chosen[0])
            vars(self._filter).update(copy.deepcopy(chosen[1]))
        else:
            self._filter = chosen(space.shape)
        self._name, self._space = type(self._filter).__name__, space
        if not callable(self._filter):
            raise ConfigError(f"observation_filter made {brief(self._filter)}, which is no Filter.")
        self._as_made = Fingerprint(self._filter)
        self._require_repeatable()

    def _require_repeatable(self) -> None:
        """A filter may keep its statistics elsewhere than in its attributes, or draw random numbers."""
        space = copy.deepcopy(self._space)
        space.seed(0)
        rows = np.array([space.sample() for _ in range(_TRIAL_CALLS)])
        if not np.array_equal(self(rows), self(rows), equal_nan=True):
            raise ConfigError(
                f"The observation_filter {self._name} gives one observation different results. covey applies a filter "
                f"again for each update, so it must not. {_INSTEAD}"
            )

    def __call__(self, rows: Any) -> Any:
        """The filter gets a copy of each row, in the type that the env gave it."""
        filtered = np.empty(rows.shape, np.float32)
        for index, row in enumerate(rows.astype(self._space.dtype)):
            result = self._filter(row)
            if np.shape(result) != row.shape:
                raise ConfigError(
                    f"The observation_filter {self._name} turned the shape {row.shape} into {np.shape(result)}. It "
                    "must keep the shape. To change that, wrap the env."
                )
            filtered[index] = result
        for path in self._as_made.changes():
            raise ConfigError(
                f"The observation_filter {self._name} changes its own {path_text(path)}, and covey neither merges nor "
                f"saves the state of a filter of yours. {_INSTEAD}"
            )
        return filtered
