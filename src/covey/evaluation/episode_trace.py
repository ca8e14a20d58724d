"""The course of one episode, in a bounded number of moments however long it is."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from covey.envs.agents.adapter import ONLY_AGENT
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.fields import field_text
from covey.envs.info_tallies import InfoTallies
from covey.envs.observations import value_at
from covey.envs.spaces import FieldPath
from covey.evaluation.influence import copied
from covey.report.behaviour import Span

MOST_MOMENTS = 500
MOST_AGENTS, MOST_TALLIES, LARGEST_ARRAY = 6, 200, 1024


class Total(NamedTuple):
    """A number in info, over the episode so far."""

    last: float
    sum: float
    steps: int


@dataclass
class Moment:
    """Just before a step, or at the episode's end."""

    time: float
    score: float
    totals: dict[str, Total]  # by the key in info, after any agent's name
    actions: dict[Any, Any] = field(default_factory=dict)  # by agent
    observation: Any = None  # of the first agent


class ActionValue(NamedTuple):
    """One number of one agent's action."""

    agent: Any
    path: FieldPath
    position: int


def _arrays(action: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    if isinstance(action, Mapping | tuple):
        for key, part in action.items() if isinstance(action, Mapping) else enumerate(action):
            yield from _arrays(part, (*path, key))
    else:
        yield path, np.asarray(action)


def _number_at(holder: Any, path: FieldPath, position: int) -> float | None:
    array = value_at(holder, path)
    return None if array is None else float(np.ravel(array)[position])


class EpisodeTrace:
    """Whenever it is full, it drops half of its moments, and from then on notes half as many.

    It picks them at random, since a fixed stride could fall in step with a policy that alternates.
    """

    def __init__(self, seed: int, is_timed: bool) -> None:
        self.seed, self.is_timed = seed, is_timed
        self.moments: list[Moment] = []
        self.agents: dict[Any, str] = {}  # the first few of those who are judged, with their policies
        self.other_agents: set[Any] = set()
        self._stride, self._next_step, self._random = 1, 0, random.Random(0)

    @property
    def is_thinned(self) -> bool:
        return self._stride > 1

    def is_due(self, game: Game) -> bool:
        return game.length >= self._next_step

    def note(self, game: Game, acting: Sequence[Seat], score: float, info: InfoTallies) -> None:
        if acting and len(self.moments) >= MOST_MOMENTS:
            first, *rest = self.moments
            self.moments = [first, *(self._random.choice(rest[at : at + 2]) for at in range(0, len(rest), 2))]
            self._stride *= 2
        self._next_step = game.length + self._random.randint(1, 2 * self._stride - 1)
        tallies = itertools.islice(info.tallies.items(), MOST_TALLIES)
        totals = {prefix + key: Total(tally.last, tally.sum, tally.count) for (prefix, key), tally in tallies}
        moment = Moment(game.clock if self.is_timed else game.length, score, totals)
        for seat in acting:
            if seat.agent not in self.agents and len(self.agents) == MOST_AGENTS:
                self.other_agents.add(seat.agent)
                continue
            self.agents[seat.agent], moment.actions[seat.agent] = seat.policy, copied(seat.action)
            if seat.agent == next(iter(self.agents)):
                moment.observation = copied(seat.observation, LARGEST_ARRAY)
        self.moments.append(moment)

    def _spans(self, value_between: Callable[[Moment, Moment], float | None]) -> list[Span]:
        """Neighbours with equal values are joined, and a value that is not finite leaves a gap."""
        spans: list[Span] = []
        for before, after in itertools.pairwise(self.moments):
            value = value_between(before, after)
            if value is None or not math.isfinite(value):
                continue
            start, end, value = (float(f"{number:.7g}") for number in (before.time, after.time, value))
            if spans and spans[-1][1:] == (start, value):
                start = spans.pop()[0]
            spans.append((start, end, value))
        return spans

    def returns(self) -> list[Span]:
        return self._spans(lambda before, after: after.score)

    def kpi(self, key: str) -> list[Span]:
        """Where steps were dropped, it is their mean, so that a rare event still shows."""

        def mean_between(before: Moment, after: Moment) -> float | None:
            nothing = Total(0.0, 0.0, 0)
            earlier, later = before.totals.get(key, nothing), after.totals.get(key, nothing)
            steps = later.steps - earlier.steps
            if not steps:
                return None
            if steps == 1 or not math.isfinite(earlier.sum):
                return later.last
            return (later.sum - earlier.sum) / steps

        return self._spans(mean_between)

    def action_values(self) -> dict[ActionValue, tuple[str, bool]]:
        """Each with its name, and whether it is discrete."""
        found = {}
        for agent in self.agents:
            action = next((moment.actions[agent] for moment in self.moments if agent in moment.actions), ())
            owner = "" if agent == ONLY_AGENT else f" of {agent}"
            for path, array in _arrays(action):
                for position, index in enumerate(np.ndindex(array.shape)):
                    name = field_text(path, "action") + (str(list(index)) if array.size > 1 else "") + owner
                    found[ActionValue(agent, path, position)] = name, array.dtype.kind != "f"
        return found

    def actions(self, value: ActionValue) -> list[Span]:
        return self._spans(
            lambda before, after: (
                _number_at(before.actions[value.agent], value.path, value.position)
                if value.agent in before.actions
                else None
            )
        )

    def observations(self, path: FieldPath, position: int) -> list[Span]:
        return self._spans(
            lambda before, after: None if before.observation is None else _number_at(before.observation, path, position)
        )
