"""What training counts, and what it reports of one iteration."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass, field

from covey.common import limits
from covey.common.notices import notify
from covey.envs.batch.protocol import EpisodeSummary

OTHERS = ""  # stands for all the agents past the limit


@dataclass
class Counters:
    iterations: int = 0
    batches: int = 0
    env_steps: int = 0
    agent_steps: int = 0
    episodes: int = 0
    evaluations: int = 0
    restarts: int = 0


class SeatCounts:
    """The steps that each policy has played for each agent. An env may make up new names without end."""

    def __init__(self, stored: Mapping[str, Mapping[str, int]] | None = None) -> None:
        self.by_policy = {policy: dict(agents) for policy, agents in (stored or {}).items()}
        self._agents = {agent for agents in self.by_policy.values() for agent in agents}

    def add(self, steps: Mapping[tuple[str, str], int]) -> None:
        for (policy, agent), count in steps.items():
            if agent not in self._agents and len(self._agents) >= limits.REPORTED_AGENTS:
                notify(
                    f"Results by agent cover only the first {limits.REPORTED_AGENTS} agents. Those by policy have all."
                )
                agent = OTHERS
            self._agents.add(agent)
            own = self.by_policy.setdefault(policy, {})
            own[agent] = own.get(agent, 0) + count

    def by_agent(self) -> dict[str, int]:
        steps = collections.Counter[str]()
        for agents in self.by_policy.values():
            steps.update(agents)
        return {agent: count for agent, count in steps.items() if agent != OTHERS}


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
    episodes: list[EpisodeSummary] = field(default_factory=list)
    recent_episodes: list[EpisodeSummary] = field(default_factory=list)  # these, topped up from earlier iterations
    evaluation: list[EpisodeSummary] | None = None
    policies: dict[str, PolicyReport] = field(default_factory=dict)  # those that learned
    agents: AgentsReport | None = None
    env_kind: str = "plain"
    seconds: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("env", "inference", "learning", "evaluation"), 0.0)
    )
