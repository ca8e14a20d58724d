"""The policies as workers know them, and the spaces that each must have in an env."""

import collections
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from covey.common import limits
from covey.common.errors import ConfigError, CoveyError, EnvError
from covey.common.global_random import GlobalRandom
from covey.common.wording import listed, suggestion
from covey.envs.agents import masks
from covey.envs.agents.adapter import Cast, Declared, own_part
from covey.envs.agents.episode import AgentsEpisode
from covey.envs.images import images_in
from covey.envs.spaces import SEQUENCE, SpaceData, leaves, space_text, value_count, without_bounds
from covey.rl.agents.mappings import by_own_name
from covey.rl.agents.settings import AgentMapping, MultiAgentSettings, Role
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.rl.policy.description import PolicySpaces

PAST = "past"
TRIAL_EPISODES = 32  # a mapping is tried on so many, to see whom each policy plays
ROLES = "observation_space", "action_space"


@dataclass(frozen=True)
class Lineup:
    settings: MultiAgentSettings = field(default_factory=MultiAgentSettings)
    known: Mapping[str, PolicySpaces] = field(default_factory=dict)  # networks that exist, whether asked for or not
    trained: frozenset[str] = frozenset()
    # Self-play's: a mapping, frozen versions with the policy that each is of, and scripts to be rated against.
    mapping: AgentMapping | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    opponents: Mapping[str, Any] = field(default_factory=dict)

    def shown_as(self, name: str) -> str:
        """In results, all the versions of a pool count as one policy."""
        return PAST if name in self.versions else name


class Seating:
    """A lineup in one env. The mapping is tried out only where nothing else tells the policies or their spaces."""

    def __init__(self, lineup: Lineup, cast: Cast, mask_key: str | None) -> None:
        self.lineup, self.cast, self._mask_key, settings = lineup, cast, mask_key, lineup.settings
        self.agents = list(cast.spaces)
        self._tried: dict[str, list[Any]] | None = None
        self._by_given_spaces: dict[str, tuple[dict[Any, Declared], bool]] = {}
        if settings.self_play and len(self.agents) < 2:
            raise EnvError(f"self_play needs two agents or more, and {cast.env_name} has only {self.agents[0]!r}.")
        self.mapping: AgentMapping = lineup.mapping or settings.policy_mapping_fn or self._default_mapping()
        self.roles = dict(settings.roles) or dict.fromkeys(self._unnamed_policies(), Role())
        self.roles |= {name: Role() for name in lineup.known if name not in self.roles}
        self.roles |= {name: Role(script) for name, script in lineup.opponents.items()}

    def _default_mapping(self) -> AgentMapping:
        names = list(self.lineup.settings.roles) or [DEFAULT_POLICY]
        if len(names) > 1 and set(map(str, self.agents)) <= set(names):
            return by_own_name
        if len(names) > 1 and DEFAULT_POLICY not in names:
            raise ConfigError(
                f"There are the policies {listed(map(repr, names))}, but nothing says which plays whom. Give "
                f"policy_mapping_fn, as in {{{self.agents[0]!r}: {names[0]!r}, '*': {names[1]!r}}}."
            )
        only = names[0] if len(names) == 1 else DEFAULT_POLICY
        return lambda agent, episode, worker: only

    def _unnamed_policies(self) -> list[str]:
        if not self.lineup.settings.policy_mapping_fn:
            return [DEFAULT_POLICY]
        if not (names := sorted(self.agents_by_policy()) or list(self.lineup.known)):
            self.mapping(self.agents[0], AgentsEpisode(0, 0, {}), self._stand_in())  # which says what is wrong
        return names

    def _stand_in(self) -> Any:
        return SimpleNamespace(worker_index=1, agents=self.agents)

    def policy_of(self, agent: Any, episode: Any) -> str:
        """Outside a worker."""
        if (name := self.mapping(agent, episode, self._stand_in())) not in self.roles:
            raise self.unknown(name, agent)
        return name

    def agents_by_policy(self) -> dict[str, list[Any]]:
        if self._tried is None:
            found: dict[str, dict[Any, None]] = collections.defaultdict(dict)
            with GlobalRandom(np.random.SeedSequence(0)):
                for number in np.random.default_rng(0).integers(2**62, size=TRIAL_EPISODES).tolist():
                    episode = AgentsEpisode(number, 0, {})
                    for agent in self.agents:
                        with contextlib.suppress(CoveyError):  # it may need what only a real episode has
                            found[self.mapping(agent, episode, self._stand_in())].setdefault(agent)
            self._tried = {name: list(agents) for name, agents in found.items() if agents}
        return self._tried

    def require_mapped(self) -> None:
        """For the plan. A worker finds the same when an agent first appears."""
        for name, agents in self.agents_by_policy().items():
            if name not in self.roles and name not in self.lineup.versions:
                raise self.unknown(name, agents[0])

    def unknown(self, name: str, agent: Any) -> ConfigError:
        return ConfigError(
            f"policy_mapping_fn gave agent {agent!r} the policy {name!r}, but there is none of that name."
            f"{suggestion(name, self.roles)} The policies are {listed(map(repr, self.roles))}."
        )

    def spaces_of(self, name: str, agent: Any, own: Declared) -> Declared:
        """What an agent has under a policy. `own` is what the env gives it."""
        role = self.roles[self.lineup.versions.get(name, name)]
        sources = zip((role.observation_space, role.action_space), own, self.lineup.settings.spaces, strict=True)
        observed, acted = (own_part(given, agent) or found or own_part(last, agent) for given, found, last in sources)
        return observed, acted

    def declared(self, agent: Any, own: Declared) -> Declared:
        """Whichever policy plays it."""
        if any(role.observation_space or role.action_space for role in self.roles.values()):
            for name, agents in self.agents_by_policy().items():
                if agent in agents and name in self.roles:
                    return self.spaces_of(name, agent, own)
        return self.spaces_of(next(iter(self.roles)), agent, own)

    def networks(self) -> dict[str, PolicySpaces]:
        found = {name: self._policy_spaces(name) for name, role in self.roles.items() if not role.script}
        if self.lineup.settings.centralized_critic:
            size = self._state_size()
            found = {name: spaces._replace(state_size=size) for name, spaces in found.items()}
        return found

    def _spaces_by_agent(self, name: str) -> tuple[dict[Any, Declared], bool]:
        """What each agent would have under a policy, and whether all have the same.

        Policies that are given the same spaces share the answer, since each of many agents may have a policy.
        """
        role = self.roles[name]
        given = repr((role.observation_space, role.action_space))
        if given not in self._by_given_spaces:
            by_agent = {agent: self.spaces_of(name, agent, own) for agent, own in self.cast.spaces.items()}
            first = by_agent[self.agents[0]]
            self._by_given_spaces[given] = by_agent, not any(_differing(first, own) for own in by_agent.values())
        return self._by_given_spaces[given]

    def _policy_spaces(self, name: str) -> PolicySpaces:
        by_agent, are_alike = self._spaces_by_agent(name)
        agents = self.agents[:1]
        if not are_alike:
            agents = self.agents_by_policy().get(name) or [agent for agent in agents if str(agent) == name]
        if not (agents and all(by_agent[agents[0]])):
            if name in self.lineup.known:
                return self.lineup.known[name]
            why = "gives its agents none" if agents else "has agents whose spaces differ, and none is mapped to it"
            raise EnvError(
                f"The spaces of the policy {name!r} are not known: {self.cast.env_name} {why}. Give them, as in "
                "PolicySpec(observation_space=..., action_space=...)."
            )
        for agent in agents:
            if role := _differing(by_agent[agents[0]], by_agent[agent]):
                texts = [space_text(by_agent[one][ROLES.index(role)]) for one in (agents[0], agent)]
                raise EnvError(
                    f"The agents {agents[0]!r} and {agent!r} share the policy {name!r}, but their {role}s are "
                    f"{texts[0]} and {texts[1]}. Give them separate policies, as policy_mapping_fn='agent_id' does."
                )
        observed, acted = by_agent[agents[0]]
        assert observed and acted
        return self._as_seen(observed, acted)

    def _as_seen(self, observed: SpaceData, acted: SpaceData) -> PolicySpaces:
        if self._mask_key and masks.is_in_info(self._mask_key, self.cast.info_keys, observed, acted):
            return PolicySpaces(masks.with_mask_space(self._mask_key, observed, acted), acted, mask_in_info=True)
        return PolicySpaces(observed, acted)

    def require_fit(self, name: str, policy: PolicySpaces, agent: Any, own: Declared) -> None:
        observed, acted = self.spaces_of(name, agent, own)
        seen = self._as_seen(observed, acted)[:2] if observed and acted else policy[:2]
        if role := _differing(policy[:2], seen):
            at = ROLES.index(role)
            raise EnvError(
                f"The {role} of {self.cast.env_name}'s agent {agent!r} is {space_text(seen[at])}, but its policy "
                f"{name!r} is for {space_text(policy[:2][at])}. Map it to a policy of its own."
            )

    def watched_spaces(self) -> dict[Any, SpaceData]:
        """The observation spaces that a centralised critic sees where the env has no state()."""
        spaces = {agent: self.declared(agent, own)[0] for agent, own in self.cast.spaces.items()}
        for agent, space in spaces.items():
            if not space or images_in(space, self._mask_key):
                raise EnvError(
                    f"centralized_critic takes numbers, and agent {agent!r} has {'images' if space else 'no space'}. "
                    f"Give {self.cast.env_name} a state() that returns a vector."
                )
            if any(leaf["kind"] == SEQUENCE for _, leaf in leaves(space)):
                raise EnvError(
                    f"centralized_critic takes a fixed number of values, and agent {agent!r} observes a Sequence. Give "
                    f"{self.cast.env_name} a state() that returns a vector."
                )
        return {agent: space for agent, space in spaces.items() if space}

    def _state_size(self) -> int:
        cast = self.cast
        if cast.state_problem:
            raise EnvError(f"centralized_critic needs {cast.env_name}.state(), which raised {cast.state_problem}.")
        size = cast.state_size or sum(map(value_count, self.watched_spaces().values()))
        if size > limits.STATE_VALUES:
            raise EnvError(
                f"centralized_critic would see {size:,} numbers of {cast.env_name}, over the limit of "
                f"{limits.STATE_VALUES:,}. Give the env a state() that returns a shorter vector."
            )
        return size


def _differing(first: Declared, second: Declared) -> str:
    """The bounds of actions matter, since actions are scaled to them."""
    if (first[0] and without_bounds(first[0])) != (second[0] and without_bounds(second[0])):
        return ROLES[0]
    return "" if first[1] == second[1] else ROLES[1]
