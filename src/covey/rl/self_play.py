"""Training against a pool of a policy's own past versions, and rating it against fixed opponents."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from covey.common import limits
from covey.common.arrays import Doubles, Floats
from covey.common.notices import notify
from covey.envs.batch.protocol import EpisodeSummary
from covey.placement.layout import deal
from covey.rl.agents.lineup import PAST, Lineup
from covey.rl.agents.mappings import AgainstPool, Match
from covey.rl.agents.settings import SelfPlaySettings
from covey.rl.algorithm import PolicyTrainer
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.heads import Exploration
from covey.rl.policy.placement import acting_parameters
from covey.rl.sampling.recipe import Snapshot
from covey.rl.sampling.sampler import Sampler
from covey.store.state import State

FIRST_MATCH = 2**40  # matches are seeded like evaluations, under numbers that those never reach
MOST_ATTEMPTS = 10  # at filling a seat's share of the games
WON, DRAWN, LOST = range(3)
Scores = dict[str, dict[str, list[int]]]  # by opponent and seat: games won, drawn and lost


class _Version(NamedTuple):
    iteration: int
    weights: dict[str, Floats]
    filter: Doubles
    exploration: Sequence[float]

    def snapshot(self, description: PolicyDescription) -> Snapshot:
        return Snapshot(acting_parameters(description, self.weights), self.filter, Exploration(*self.exploration))


class SelfPlay:
    def __init__(self, settings: SelfPlaySettings, policy: str) -> None:
        self._settings, self.policy = settings, policy
        self._versions: list[_Version] = []
        self.snapshots: dict[str, Snapshot] = {}
        self.scores: Scores = {}

    def in_lineup(self, lineup: Lineup) -> Lineup:
        pool = tuple(map(_version_name, range(max(1, len(self._versions)))))
        return dataclasses.replace(
            lineup,
            mapping=AgainstPool(self.policy, pool, self._settings.latest_share),
            versions=dict.fromkeys(pool, self.policy),
            opponents={_opponent_name(name): script for name, script in self._settings.opponents.items()},
        )

    def grow(self, iteration: int, policy: PolicyTrainer[Any, Any], steps: int) -> None:
        """Call this before each iteration. A full pool drops the version whose neighbours lie closest together."""
        versions = self._versions
        if versions and iteration < max(version.iteration for version in versions) + self._settings.interval:
            return
        place = len(versions)
        if place >= self._settings.pool_size:
            order = sorted(range(place), key=lambda at: versions[at].iteration)
            times = [*(versions[at].iteration for at in order), iteration]
            place = order[min(range(1, place), key=lambda at: times[at + 1] - times[at - 1], default=0)]
        exploration = list(policy.exploration(steps))
        version = _Version(iteration, policy.learner.get_weights(), policy.filter_moments.copy(), exploration)
        versions[place : place + 1] = [version]
        self.snapshots[_version_name(place)] = version.snapshot(policy.description)

    def rate(self, iteration: int, sampler: Sampler, snapshot: Snapshot) -> None:
        """Each rating plays the same seeds, so that two differ only by the policy."""
        if self.scores and iteration % self._settings.rating_interval:
            return
        agents = sampler.agents
        most_seats = max(self._settings.games, limits.REPORTED_AGENTS)
        if len(agents) > most_seats:  # a game for each would take time in the square of their number
            agents = [agents[share.start] for share in deal(len(agents), most_seats)]
        shares = deal(max(self._settings.games, len(agents)), len(agents))
        numbers = itertools.count(FIRST_MATCH)
        self.scores = {}
        for opponent in self._settings.opponents:
            by_seat = self.scores[opponent] = {}
            for agent, share in zip(agents, shares, strict=True):
                match = Match(self.policy, (agent,), _opponent_name(opponent))
                by_seat[str(agent)] = self._play_seat(sampler, snapshot, match, next(numbers), len(share))
            if not any(map(any, by_seat.values())):
                notify(
                    "The self-play rating is NaN: none of the agents in the env's possible_agents took part in a "
                    "rating game. List there the names that the env gives its agents."
                )

    def _play_seat(self, sampler: Sampler, snapshot: Snapshot, match: Match, number: int, games: int) -> list[int]:
        """Games won, drawn and lost. Those that the seat's agent has no part in are made up for with others."""
        rated: list[EpisodeSummary] = []
        for attempt in range(MOST_ATTEMPTS):
            played = sampler.play({self.policy: snapshot}, match, number + attempt * FIRST_MATCH, games - len(rated))
            rated += [game for game in played if has_seat(game, self.policy, len(sampler.agents))]
            if len(rated) >= games:
                break
        return tally(rated, self.policy)

    def save(self) -> State:
        return {"versions": [version._asdict() for version in self._versions], "scores": self.scores}

    def load(self, state: State, description: PolicyDescription) -> None:
        self._versions = [_Version(**version) for version in state["versions"][: self._settings.pool_size]]
        self.snapshots = {_version_name(at): one.snapshot(description) for at, one in enumerate(self._versions)}
        self.scores = state["scores"] if state["scores"].keys() == self._settings.opponents.keys() else {}


def _version_name(place: int) -> str:
    return f"{PAST} {place}"


def _opponent_name(name: str) -> str:
    return f"opponent {name}"


def has_seat(game: EpisodeSummary, policy: str, possible_agents: int) -> bool:
    """Whether the policy took part. With only two agents it always does, even if the game ends before its turn."""
    if possible_agents == 2 or (game.crashed and not game.agents):
        return True
    return any(name == policy for _, name, _ in game.agents)


def tally(episodes: Iterable[EpisodeSummary], policy: str) -> list[int]:
    """Games won, drawn and lost.

    It wins if the best of its agents has a higher return than any other. One that had no turn has 0. A crash is a loss.
    """
    counts = [0, 0, 0]
    for episode in episodes:
        returns: Mapping[bool, list[float]] = collections.defaultdict(list)
        for _, name, total in episode.agents:
            returns[name == policy].append(total)
        own, other = (max(returns[is_own], default=0.0) for is_own in (True, False))
        if episode.crashed or own < other:
            counts[LOST] += 1
        elif own > other:
            counts[WON] += 1
        else:
            counts[DRAWN] += 1
    return counts


def rating(counts: Sequence[int]) -> float:
    """Its lead in Elo points. One further draw is counted, which keeps that finite."""
    if not any(counts):
        return math.nan
    return 400 * math.log10((counts[WON] + (counts[DRAWN] + 1) / 2) / (counts[LOST] + (counts[DRAWN] + 1) / 2))
