"""Search spaces: values in a config that stand for many."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.common import limits
from covey.common.errors import ConfigError
from covey.common.nested import as_number
from covey.common.wording import brief


@dataclass(frozen=True)
class Range:
    """Numbers from `lower` to `upper`, or whole multiples of `step` among them."""

    lower: float
    upper: float
    step: float | None = None
    is_log: bool = False
    is_integer: bool = False  # then `upper` is a possible value too

    def sample(self, rng: np.random.Generator | None = None) -> float:
        rng = rng or np.random.default_rng()
        if self.is_log:
            upper = self.upper + (self.is_integer and self.step == 1)
            drawn = math.exp(rng.uniform(math.log(self.lower), math.log(upper)))
            drawn = math.floor(drawn) if upper != self.upper else drawn
        elif self.step is None:
            drawn = rng.uniform(self.lower, self.upper)
        else:
            drawn = self.step * int(rng.integers(*self.multiples(), endpoint=True))
        return self.nearest(drawn)

    def nearest(self, number: float) -> float:
        """The possible value that is nearest to `number`."""
        if self.step is None:
            return float(min(max(number, self.lower), self.upper))
        first, last = self.multiples()
        value = multiple_of(min(max(round(number / self.step), first), last), self.step)
        return int(value) if self.is_integer else value

    def multiples(self) -> tuple[int, int]:
        """The first and the last multiple of `step` in the range."""
        assert self.step is not None
        return math.ceil(self.lower / self.step - 1e-9), math.floor(self.upper / self.step + 1e-9)


@dataclass(frozen=True)
class Normal:
    mean: float
    sd: float
    step: float | None = None

    def sample(self, rng: np.random.Generator | None = None) -> float:
        drawn = float((rng or np.random.default_rng()).normal(self.mean, self.sd))
        return drawn if self.step is None else multiple_of(round(drawn / self.step), self.step)


@dataclass(frozen=True)
class Choice:
    categories: list[Any]

    def sample(self, rng: np.random.Generator | None = None) -> Any:
        return self.categories[(rng or np.random.default_rng()).integers(len(self.categories))]


@dataclass(frozen=True)
class Computed:
    function: Callable[..., Any]


Domain = Range | Normal | Choice | Computed


def multiple_of(count: int, step: float) -> float:
    return float(f"{count * step:.15g}")  # 3 x 0.1 should read 0.3


def is_grid(value: object) -> bool:
    return isinstance(value, dict) and "grid_search" in value


def _values(name: str, values: Any) -> list[Any]:
    items = []
    if isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping):
        is_long_range = isinstance(values, range) and values[limits.TRIALS :]  # its len() may overflow
        is_long = is_long_range or (isinstance(values, Sized) and len(values) > limits.TRIALS)
        if is_long or len(items := list(itertools.islice(values, limits.TRIALS + 1))) > limits.TRIALS:
            raise ConfigError(f"{name} is over the limit of {limits.TRIALS:,} values. Use randint or uniform instead.")
    if not items:
        raise ConfigError(f"{name} takes a list with at least one value, such as [1e-4, 1e-3]; got {brief(values)}.")
    return [item.item() if isinstance(item, np.generic) else item for item in items]


def _numbers(name: str, *numbers: Any, whole: bool = False) -> None:
    for number in numbers:
        if isinstance(number, bool) or not math.isfinite(as_number(number)):
            raise ConfigError(f"{name} takes finite numbers; got {brief(number)}.")
        if whole and (float(number) % 1 or abs(float(number)) >= 2**62):
            raise ConfigError(f"{name} takes whole numbers below 2**62; got {number}.")


def _range(name: str, lower: float, upper: float, q: float | None = None) -> Range:
    is_log, is_integer = "log" in name, "int" in name
    _numbers(name, lower, upper, 1 if q is None else q, whole=is_integer)
    # As in Ray, randint leaves its upper bound out, and its quantised forms do so only when q is 1.
    leaves_out_upper = is_integer and q == 1
    if lower > upper - leaves_out_upper:
        raise ConfigError(f"{name}({lower}, {upper}) holds no value. Give the lower bound first.")
    if is_log and lower <= 0:
        raise ConfigError(f"{name} needs a lower bound above 0; got {lower}.")
    space = Range(float(lower), float(upper - leaves_out_upper), q and float(q), is_log, is_integer)
    if not math.isfinite(space.upper - space.lower) or (q and q > 0 and max(abs(lower), abs(upper)) / q >= 2**62):
        raise ConfigError(f"{name}({lower:g}, {upper:g}) holds too many values to draw from. Narrow it.")
    if q is not None and (q <= 0 or space.multiples()[0] > space.multiples()[1]):
        raise ConfigError(f"{name} needs a q above 0 that has a multiple between {lower} and {upper}; got {q}.")
    return space


def grid_search(values: Iterable[Any]) -> dict[str, list[Any]]:
    """Try every one of `values`, in every combination with the other grids."""
    return {"grid_search": _values("grid_search", values)}


def choice(categories: Iterable[Any]) -> Choice:
    """One of `categories`, at random."""
    return Choice(_values("choice", categories))


def uniform(lower: float, upper: float) -> Range:
    return _range("uniform", lower, upper)


def quniform(lower: float, upper: float, q: float) -> Range:
    return _range("quniform", lower, upper, q)


def loguniform(lower: float, upper: float, base: float = 10) -> Range:
    """Uniform in the logarithm, which is the same distribution in every `base`."""
    return _range("loguniform", lower, upper)


def qloguniform(lower: float, upper: float, q: float, base: float = 10) -> Range:
    return _range("qloguniform", lower, upper, q)


def randint(lower: int, upper: int) -> Range:
    """A whole number from `lower` up to, but not including, `upper`."""
    return _range("randint", lower, upper, 1)


def qrandint(lower: int, upper: int, q: int = 1) -> Range:
    return _range("qrandint", lower, upper, q)


def lograndint(lower: int, upper: int, base: float = 10) -> Range:
    return _range("lograndint", lower, upper, 1)


def qlograndint(lower: int, upper: int, q: int, base: float = 10) -> Range:
    return _range("qlograndint", lower, upper, q)


def randn(mean: float = 0.0, sd: float = 1.0) -> Normal:
    _numbers("randn", mean, sd)
    if sd <= 0:
        raise ConfigError(f"randn needs a standard deviation above 0; got {sd}.")
    return Normal(mean, sd)


def qrandn(mean: float, sd: float, q: float) -> Normal:
    _numbers("qrandn", q)
    if q <= 0:
        raise ConfigError(f"qrandn needs a q above 0; got {q}.")
    return Normal(randn(mean, sd).mean, sd, q)


def sample_from(func: Callable[..., Any]) -> Computed:
    """The value of `func(spec)`, where `spec.config` holds the trial's other values."""
    if not callable(func):
        raise ConfigError(f"sample_from takes a function, such as lambda spec: 2 * spec.config.a; got {brief(func)}.")
    return Computed(func)
