"""Training against a pool of a policy's own past versions, and rating it against fixed opponents."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from covey.common.arrays import Doubles, Floats
from covey.envs.batch.protocol import EpisodeSummary
from covey.placement.layout import deal
from covey.rl.agents.lineup import PAST, Lineup
from covey.rl.agents.mappings import AgainstPool, Match
from covey.rl.agents.settings import SelfPlaySettings
from covey.rl.algorithm import PolicyTrainer
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.heads import Exploration
from covey.rl.sampling.recipe import Snapshot
from covey.rl.sampling.sampler import Sampler
from covey.store.state import State

FIRST_MATCH = 2**40  # matches are seeded like evaluations, under numbers that those never reach
WON, DRAWN, LOST = range(3)
Scores = dict[str, dict[str, list[int]]]  # by opponent and seat: games won, drawn and lost


class _Version(NamedTuple):
    iteration: int
    weights: dict[str, Floats]
    filter: Doubles
    exploration: Sequence[float]

    def snapshot(self, description: PolicyDescription) -> Snapshot:
        return Snapshot(description.acting_parameters(self.weights), self.filter, Exploration(*self.exploration))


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
        agents, numbers = sampler.agents, itertools.count(FIRST_MATCH)
        self.scores = {opponent: {} for opponent in self._settings.opponents}
        for opponent, by_seat in self.scores.items():
            for agent, games in zip(agents, deal(max(self._settings.games, len(agents)), len(agents)), strict=True):
                match = Match(self.policy, (agent,), _opponent_name(opponent))
                episodes = sampler.play({self.policy: snapshot}, match, next(numbers), len(games))
                by_seat[str(agent)] = tally(episodes, self.policy)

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


def tally(episodes: Iterable[EpisodeSummary], policy: str) -> list[int]:
    """It wins a game if the best of its agents has a higher return than any other. One that never appeared has 0."""
    counts = [0, 0, 0]
    for episode in episodes:
        returns: Mapping[bool, list[float]] = collections.defaultdict(list)
        for _, name, total in episode.agents:
            returns[name == policy].append(total)
        own, other = (max(returns[is_own], default=0.0) for is_own in (True, False))
        counts[WON if own > other else LOST if own < other else DRAWN] += 1
    return counts


def rating(counts: Sequence[int]) -> float:
    """Its lead in Elo points. One further draw is counted, which keeps that finite."""
    return 400 * math.log10((counts[WON] + (counts[DRAWN] + 1) / 2) / (counts[LOST] + (counts[DRAWN] + 1) / 2))
