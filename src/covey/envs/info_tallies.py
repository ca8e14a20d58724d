"""The numbers in an env's `info`, reduced over an episode."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from covey.common.measures import Measure, Trace, parse_measure
from covey.common.nested import flatten

EVERYTHING = "*"  # among the names in info_metrics, it stands for the last value of every other number
_NUMBERS = (int, float, np.number, np.bool_)


class WantedInfo:
    """The option `info_metrics`: True, or names, or reductions by name. A name may be a measure, as `sum(cost)`."""

    def __init__(self, option: Mapping[str, str] | Sequence[str] | bool) -> None:
        if isinstance(option, bool):
            option = [EVERYTHING] if option else []
        self.takes_all = EVERYTHING in option
        self.stated = dict(option) if isinstance(option, Mapping) else {}  # the reductions that the user has chosen
        self.bare: dict[str, str] = {}  # reductions by key. Each agent's value is reported on its own
        self.measures: dict[str, Measure] = {}  # by name. These pool all agents, unless the key names one
        for name in option:
            measure = parse_measure(name)
            if measure:
                self.measures[name] = measure
            elif name != EVERYTHING:
                self.bare[name] = self.stated.get(name, "last")
        self.keys = {*self.bare, *(measure.key for measure in self.measures.values())}

    def reduction_of(self, key: str, prefix: str = "") -> str | None:
        """The reduction that is reported under the key's own name, if any. `prefix` names an agent."""
        reduction = self.bare.get(prefix + key) or self.bare.get(key)
        if reduction is None and self.takes_all:
            return self.stated.get(EVERYTHING, "last")
        return reduction

    def among(self, keys: Sequence[str]) -> dict[str, Measure]:
        """By the name that it is reported under, each measure that is wanted of an env whose info has these keys."""
        found = {}
        for key in keys:
            reduction = self.reduction_of(key)
            if reduction:
                found[key] = Measure(reduction, key)
        return found | {name: measure for name, measure in self.measures.items() if measure.key in keys}


class Tally:
    """One number's values in one episode so far."""

    __slots__ = ("count", "has_fallen", "has_risen", "last", "max", "min", "sum")

    def __init__(self, value: float) -> None:
        self.last = self.sum = self.min = self.max = value
        self.count = 1
        self.has_risen = self.has_fallen = False

    def add(self, value: float) -> None:
        if value > self.last:
            self.has_risen = True
            self.max = max(self.max, value)
        elif value < self.last:
            self.has_fallen = True
            self.min = min(self.min, value)
        elif math.isnan(value):  # or the extremes would pass over it
            self.min = self.max = value
        self.last = value
        self.sum += value
        self.count += 1

    def reduced(self, reduction: str) -> float:
        if reduction == "mean":
            return self.sum / self.count
        value: float = getattr(self, reduction)
        return value

    @property
    def trace(self) -> Trace:
        return Trace(self.last, self.sum, self.min, self.max, self.has_risen and self.has_fallen)


class InfoTallies:
    """The wanted numbers of one episode."""

    def __init__(self, wanted: WantedInfo) -> None:
        self._wanted = wanted
        self.tallies: dict[tuple[str, str], Tally] = {}  # by the prefix that names an agent, and the key

    def add(self, infos: Iterable[tuple[str, Any]]) -> None:
        """Count one step's infos, each of which comes with the prefix of its agent."""
        takes_all, keys, tallies = self._wanted.takes_all, self._wanted.keys, self.tallies
        for prefix, info in infos:
            for key, value in flatten(info or {}).items():
                if not (takes_all or key in keys or prefix + key in keys):
                    continue
                if isinstance(value, np.ndarray) and value.size == 1 and (key in keys or prefix + key in keys):
                    value = value.item()
                if not isinstance(value, _NUMBERS):
                    continue
                tally = tallies.get((prefix, key))
                if tally is None:
                    tallies[prefix, key] = Tally(float(value))
                else:
                    tally.add(float(value))

    def of(self, wanted_key: str) -> list[Tally]:
        """The tallies of all agents that have this key, or of the one that it names."""
        return [tally for (prefix, key), tally in self.tallies.items() if wanted_key in (key, prefix + key)]

    def value(self, measure: Measure) -> float | None:
        """Agents' sums add up, and their means and last values are averaged. The sum of no values is 0."""
        values = [tally.reduced(measure.reduction) for tally in self.of(measure.key)]
        if measure.reduction == "sum":
            return float(sum(values))
        if not values:
            return None
        if measure.reduction == "max":
            return float(np.max(values))
        if measure.reduction == "min":
            return float(np.min(values))
        return statistics.fmean(values)

    def lacking(self) -> list[str]:
        """The keys that are wanted by name, and that this episode has not had."""
        return sorted(key for key in self._wanted.keys if not self.of(key))

    def metrics(self) -> dict[str, float]:
        found = {}
        for (prefix, key), tally in self.tallies.items():
            reduction = self._wanted.reduction_of(key, prefix)
            if reduction:
                found[prefix + key] = tally.reduced(reduction)
        for name, measure in self._wanted.measures.items():
            value = self.value(measure)
            if value is not None:
                found[name] = value
        return found
