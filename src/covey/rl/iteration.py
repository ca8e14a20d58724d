"""What training counts, and what it reports of one iteration."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from covey.common import limits
from covey.common.notices import notify
from covey.envs.batch.protocol import EpisodeSummary
from covey.rl.estimates.figures import Estimates

OTHERS = ""  # stands for all the agents past limits.SEATED_AGENTS


@dataclass
class Counters:
    iterations: int = 0
    batches: int = 0
    env_steps: int = 0
    agent_steps: int = 0
    episodes: int = 0
    evaluations: int = 0
    restarts: int = 0


def stored_episodes(episodes: Iterable[EpisodeSummary]) -> list[list[Any]]:
    """As a checkpoint holds them: the return, the length, the extras, and the agents if there are several."""
    stored = []
    for episode in episodes:
        extras = episode.extras
        if episode.crashed or episode.cut:
            extras = {"crashed": episode.crashed, "cut": episode.cut, "extras": extras}
        row: list[Any] = [episode.total_reward, episode.length, extras]
        if episode.agents:
            row.append([list(agent) for agent in episode.agents])
        stored.append(row)
    return stored


def loaded_episodes(stored: Iterable[Sequence[Any]]) -> list[EpisodeSummary]:
    episodes = []
    for total_reward, length, extras, *rest in stored:
        agents = rest[0] if rest else ()
        if extras and "crashed" in extras:
            episodes.append(EpisodeSummary(total_reward, length, agents=agents, **extras))
        else:
            episodes.append(EpisodeSummary(total_reward, length, extras, agents))
    return episodes


class SeatCounts:
    """The steps that each policy has played for each agent. An env may make up new names without end."""

    def __init__(self, stored: Mapping[str, Mapping[str, int]] | None = None) -> None:
        self.by_policy = {policy: dict(agents) for policy, agents in (stored or {}).items()}
        self._by_agent: dict[str, int] = {}
        for agents in self.by_policy.values():
            for agent, count in agents.items():
                self._by_agent[agent] = self._by_agent.get(agent, 0) + count

    def add(self, steps: Mapping[tuple[str, str], int]) -> None:
        for (policy, agent), count in steps.items():
            if agent not in self._by_agent and len(self._by_agent) >= limits.SEATED_AGENTS:
                agent = OTHERS
            self._by_agent[agent] = self._by_agent.get(agent, 0) + count
            agents = self.by_policy.setdefault(policy, {})
            agents[agent] = agents.get(agent, 0) + count

    def of_reported_agents(self, cast: Sequence[object]) -> dict[str, int]:
        """The steps of each agent that has results of its own: first those that the env lists, then the others."""
        limit = limits.REPORTED_AGENTS
        if max(len(cast), len(self._by_agent)) > limit:
            notify(f"Results by agent cover only the first {limit} agents. Those by policy have all.")
        steps = {str(agent): self._by_agent.get(str(agent), 0) for agent in cast[:limit]}
        for agent, count in itertools.islice(self._by_agent.items(), limit):
            if agent != OTHERS and len(steps) < limit:
                steps[agent] = count
        return steps


@dataclass(frozen=True)
class AgentsReport:
    steps_by_policy: dict[str, int]  # since training began, for all that can play
    steps_by_agent: dict[str, int]
    scores: dict[str, dict[str, list[int]]] = field(default_factory=dict)  # of self-play
    pool_size: int = 0


@dataclass(frozen=True)
class PolicyReport:
    statistics: dict[str, float]
    counts: dict[str, int]
    steps_trained: int = 0
    new_steps_trained: int = 0


@dataclass
class Iteration:
    env_steps: int = 0
    agent_steps: int = 0
    restarts: int = 0
    crashes_in_all: int = 0  # since training began, with those of evaluation
    episodes: list[EpisodeSummary] = field(default_factory=list)
    recent_episodes: list[EpisodeSummary] = field(default_factory=list)  # these, topped up from earlier iterations
    evaluation: list[EpisodeSummary] | None = None
    estimates: Estimates | None = None  # from a log's episodes that are set aside for ranking
    policies: dict[str, PolicyReport] = field(default_factory=dict)  # those that learned
    agents: AgentsReport | None = None
    env_kind: str = "plain"
    waiting_share: float = 0.0  # of a step's time, for an env that was found to wait
    seconds: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("env", "inference", "learning", "evaluation"), 0.0)
    )
