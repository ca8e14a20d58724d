"""Results from before a run, which a searcher starts from."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.common.notices import notify
from covey.common.wording import counted, listed
from covey.search.paths import MISSING, path_in, value_at


@dataclass(frozen=True)
class Evaluated:
    """A point that has been tried, and its value of the metric."""

    values: Config
    score: float | None  # None is a failure
    terms: Config | None = None  # the point as its searcher's library had it, which `values` does not always tell

    def values_of(self, names: Collection[str]) -> Config:
        found = {name: value_at(self.values, path_in(self.values, name)) for name in names}
        lacking = [name for name, value in found.items() if value is MISSING]
        if lacking:
            raise ConfigError(f"It has no value for {listed(lacking)}.")
        return found


def is_data(value: Any) -> bool:
    """Whether it is the same after it has been stored. Of a class or a function, only the name is."""
    if isinstance(value, list | tuple):
        return all(map(is_data, value))
    return isinstance(value, str | int | float | bool | None)


def usable_results(
    earlier: Sequence[Evaluated], terms_of: Callable[[Evaluated], Config]
) -> list[tuple[Config, float | None]]:
    """The terms and the score of each that lies in the search space. For any other, `terms_of` raises."""
    usable, reasons = [], []
    for point in earlier:
        try:
            usable.append((terms_of(point), point.score))
        except ConfigError as error:
            reasons.append(str(error).split(". ")[0].rstrip(".").replace("points_to_evaluate", "It"))
    if reasons and not usable:
        raise ConfigError(
            f"None of the searcher's earlier results fits this search space. Of the first: {reasons[0]}. "
            "Search the space that they came from, or start with a new searcher."
        )
    if reasons:
        notify(
            f"The searcher leaves out {counted(len(reasons), 'earlier result')} of {len(earlier)}, which this search "
            f"space does not hold. Of the first: {reasons[0]}."
        )
    return usable
