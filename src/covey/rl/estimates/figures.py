"""The figures of an estimate. The names here are part of the stored format."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

DOUBLY_ROBUST, FITTED_Q, IMPORTANCE_SAMPLING = METHODS = "doubly_robust", "fitted_q", "importance_sampling"


class Interval(NamedTuple):
    value: float
    low: float
    high: float


UNKNOWN = Interval(math.nan, math.nan, math.nan)


class ByMethod(NamedTuple):
    policy: Interval  # its return
    gain: Interval  # that, less the log's


@dataclass(frozen=True)
class Estimates:
    """Of the undiscounted return of an episode of at most `horizon` steps."""

    episodes: int
    horizon: int
    log: Interval
    coverage: float  # the share of the policy's steps at which the log has tried its action
    cautious: float  # halfway from the estimate to its lower end, to rank by. It may be there even if `obstacle` is
    obstacle: str = ""  # why the log cannot tell. There are then no `methods`
    methods: dict[str, ByMethod] = field(default_factory=dict)  # the one to trust most comes first
    left_out: dict[str, str] = field(default_factory=dict)  # why each other method is not among them
    unfinished: float = 0.0  # the share of the policy's episodes that would outlast the log's longest, if it matters
    later_reward: float = 0.0  # the mean reward at their last counted step

    @property
    def is_usable(self) -> bool:
        """Whether the episodes could judge some policy."""
        return not math.isnan(self.coverage)

    @classmethod
    def none(cls, obstacle: str, episodes: int = 0, horizon: int = 0) -> "Estimates":
        """Where nothing can be estimated, whatever the policy."""
        return cls(episodes, horizon, UNKNOWN, math.nan, math.nan, obstacle)
