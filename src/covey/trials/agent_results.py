"""Results by policy and by agent, and those of self-play."""

import collections
import functools
import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from covey.common import limits
from covey.common.nested import Metrics
from covey.envs.batch.crashes import counted_returns
from covey.envs.batch.protocol import EpisodeSummary
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.rl.iteration import AgentsReport
from covey.rl.self_play import rating

RATING = "self_play/rating"
_OLD_KEYS = ("policy_reward_mean", "policy_reward_min", "policy_reward_max")
_Returns = list[tuple[float, bool]]  # each with whether its episode crashed


def _mean(values: Sequence[float]) -> float:
    return statistics.fmean(values) if values else math.nan


def _counted(by_name: dict[str, _Returns]) -> dict[str, list[float]]:
    return {
        name: counted_returns([total for total, _ in returns], [crashed for _, crashed in returns])
        for name, returns in by_name.items()
    }


def of_episodes(episodes: Sequence[EpisodeSummary], report: AgentsReport) -> tuple[Metrics, Metrics, Metrics]:
    """Under the old keys, which average a policy's agents; under the new, which sum them; and for hist_stats."""
    of_agents: dict[str, _Returns] = {name: [] for name in report.steps_by_policy}
    of_teams: dict[str, _Returns] = {name: [] for name in report.steps_by_policy}
    of_names: dict[str, _Returns] = {agent: [] for agent in report.steps_by_agent}
    for episode in episodes:
        sums: dict[str, float] = collections.defaultdict(float)
        for agent, policy, total in episode.agents:
            of_agents.setdefault(policy, []).append((total, episode.crashed))
            of_names.get(agent, []).append((total, episode.crashed))
            sums[policy] += total
        for policy, total in sums.items():
            of_teams.setdefault(policy, []).append((total, episode.crashed))
        if episode.crashed and not episode.agents:  # who played is not known, so it counts against all
            for returns in (*of_agents.values(), *of_teams.values(), *of_names.values()):
                returns.append((0.0, True))
    each, summed, by_agent = _counted(of_agents), _counted(of_teams), _counted(of_names)
    reductions: Sequence[Callable[[list[float]], float]]
    reductions = _mean, functools.partial(min, default=math.nan), functools.partial(max, default=math.nan)
    old = {key: {name: f(own) for name, own in each.items()} for key, f in zip(_OLD_KEYS, reductions, strict=True)}
    new = {
        "module_episode_returns_mean": {name: _mean(own) for name, own in summed.items()},
        "agent_episode_returns_mean": {agent: _mean(own) for agent, own in by_agent.items()},
    }
    # Scripts divide by the length of each list that they find there.
    return old, new, {f"policy_{name}_reward": own for name, own in each.items() if own}


def step_counts(report: AgentsReport) -> Metrics:
    return {
        "num_agent_steps_sampled_lifetime": dict(report.steps_by_agent),
        "num_module_steps_sampled_lifetime": dict(report.steps_by_policy),
    }


def _summed(tallies: Iterable[Sequence[int]]) -> list[int]:
    return [sum(counts) for counts in zip([0, 0, 0], *tallies, strict=True)]


def _rates(counts: Sequence[int]) -> Metrics:
    games = sum(counts) or math.nan
    return {f"{name}_rate": count / games for name, count in zip(("win", "draw", "loss"), counts, strict=True)}


def of_self_play(report: AgentsReport) -> Metrics:
    totals = {opponent: _summed(by_seat.values()) for opponent, by_seat in report.scores.items()}
    against = {}
    for opponent, by_seat in report.scores.items():
        seats = itertools.islice(by_seat.items(), limits.REPORTED_AGENTS)
        against[opponent] = {
            "rating": rating(totals[opponent]),
            **_rates(totals[opponent]),
            "as": {seat: _rates(counts) for seat, counts in seats},
        }
    overall = _summed(totals.values())
    return {
        "rating": statistics.fmean(map(rating, totals.values())),
        **_rates(overall),
        "games": sum(overall),
        "pool_size": report.pool_size,
        "against": against,
    }


@dataclass(frozen=True)
class ExpectedAgents:
    """What a plan knows of them. `has_several` is None where the env has not been seen."""

    has_several: bool | None = False
    policies: tuple[str, ...] = ()  # none if they are not known
    trained: tuple[str, ...] = (DEFAULT_POLICY,)
    agents: tuple[str, ...] = ()
    opponents: tuple[str, ...] = ()

    def report(self) -> AgentsReport | None:
        if not self.has_several:
            return None
        scores = {opponent: {agent: [1, 0, 0] for agent in self.agents or ("",)} for opponent in self.opponents}
        return AgentsReport(dict.fromkeys(self.policies, 0), dict.fromkeys(self.agents, 0), scores)

    @property
    def open_prefixes(self) -> tuple[str, ...]:
        """Under these, only the run can tell the keys."""
        if self.has_several is False:
            return ()
        keys = ["env_runners/agent_episode_returns_mean", "env_runners/num_agent_steps_sampled_lifetime"]
        keys += ["num_agent_steps_sampled_lifetime", *(f"self_play/against/{name}/as" for name in self.opponents)]
        if not self.policies:
            keys += [f"{parent}{key}" for parent in ("", "env_runners/", "sampler_results/") for key in _OLD_KEYS]
            keys += ["env_runners/module_episode_returns_mean", "env_runners/num_module_steps_sampled_lifetime"]
            keys += ["learners", "info/learner"] if self.has_several else []
        return tuple(f"{stage}{key}/" for stage in ("", "evaluation/") for key in keys)
