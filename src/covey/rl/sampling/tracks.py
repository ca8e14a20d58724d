"""Each agent's own rows, and how they become a policy's fragment."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from covey.common.arrays import Array, Doubles, Floats
from covey.envs.batch.protocol import CUT, TRUNCATED
from covey.envs.scripted import CheckedPlayer
from covey.rl.data.fragment import Fragment, Origin

PASSING = 0  # the lane of all lives that begin and end within one fragment


@dataclass(eq=False)
class Track:
    """What a worker keeps for one agent in an episode.

    A row stays open, without its reward, until the agent next observes or is done. That may be in a later fragment.
    """

    script: CheckedPlayer | None = None
    actions: list[Any] = field(default_factory=list)  # as rows, for playing the episode again
    digest: int = 0  # of what it has observed
    rows: list[Floats] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    costs: list[list[float]] = field(default_factory=list)  # beside each reward, with one for each limit that steers
    open_costs: list[float] = field(default_factory=list)  # those that have come since its last action
    durations: list[float] = field(default_factory=list)  # beside each reward, if the env gives them
    steps: int = 0  # of this life. An agent that was done may come back
    lane: int = PASSING  # which, with its worker's place, gives its stream
    memory: Array | None = None
    drift: Array | None = None

    @property
    def is_open(self) -> bool:
        return len(self.rows) > len(self.rewards)

    def close_row(self, reward: float, duration: float | None = None) -> None:
        self.rewards.append(reward)
        if duration is not None:
            self.durations.append(duration)
        self.costs.append(self.open_costs)
        self.open_costs = []

    def take(self, ending: int, final: Floats | None) -> "Span":
        """Its rows that have their rewards."""
        count = len(self.rewards)
        first_step = self.steps - len(self.rows)
        span = Span(self.rows[:count], self.rewards, ending, final, first_step, self.lane, self.costs, self.durations)
        self.rows, self.rewards, self.costs, self.durations = self.rows[count:], [], [], []
        return span

    def end_life(self) -> None:
        self.steps, self.memory, self.drift = 0, None, None


class Span(NamedTuple):
    rows: list[Floats]
    rewards: list[float]
    ending: int
    final: Floats | None  # the observation after it, unless it TERMINATED
    first_step: int
    lane: int
    costs: list[list[float]]
    durations: Sequence[float] = ()  # one for each row, or none
    origins: Sequence[Origin] = ()  # likewise


class Lanes:
    """The lanes of one policy's agents in one worker. An agent takes the lowest free one when it is first cut."""

    def __init__(self, taken: Iterable[int] = ()) -> None:
        taken = set(taken)
        self._highest = max(taken, default=PASSING)
        self._free = [lane for lane in range(PASSING + 1, self._highest) if lane not in taken]  # a heap

    def take(self) -> int:
        if self._free:
            return heapq.heappop(self._free)
        self._highest += 1
        return self._highest

    def give_back(self, lane: int) -> None:
        heapq.heappush(self._free, lane)


def as_fragment(
    spans: list[Span], widths: tuple[int, int], place: tuple[int, int], moments: Doubles | None
) -> Fragment:
    """`widths` are those of an observation and of a record. `place` is the worker's, and how many there are."""
    records = np.array([row for span in spans for row in span.rows], np.float32).reshape(-1, widths[1])
    rewards = np.array([reward for span in spans for reward in span.rewards], np.float64)
    table = [(len(span.rows), span.first_step, span.lane * place[1] + place[0]) for span in spans]
    endings, last = np.zeros(len(rewards), np.uint8), np.zeros((len(spans), widths[0]), np.float32)
    end = 0
    for at, span in enumerate(spans):
        end += len(span.rows)
        endings[end - 1] = span.ending
        if span.ending == CUT:
            last[at] = span.final
    truncated = np.array([span.final for span in spans if span.ending == TRUNCATED], np.float32).reshape(-1, widths[0])
    fragment = Fragment(records, rewards, endings, np.array(table, np.int64).reshape(-1, 3), truncated, last, moments)
    if any(span.durations for span in spans):
        durations = [duration for span in spans for duration in span.durations or [1.0] * len(span.rows)]
        fragment = fragment._replace(durations=np.array(durations, np.float64))
    if any(span.origins for span in spans):
        fragment = fragment._replace(origins=[origin for span in spans for origin in span.origins])
    costs = [row for span in spans for row in span.costs]
    if not (count := max(map(len, costs), default=0)):
        return fragment
    return fragment._replace(costs=np.array([row or [0.0] * count for row in costs]))  # a step that raised has none
