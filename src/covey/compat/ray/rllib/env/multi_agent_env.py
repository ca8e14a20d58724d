"""RLlib's base class for envs of several agents."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from covey.common.arguments import whole_number
from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.compat.ray import ray_names
from covey.envs.agents.adapter import AgentsEnv
from covey.envs.agents.pettingzoo import AgentsStep, ByAgent, with_episode_end
from covey.envs.observations import BadValueError
from covey.envs.snapshot import Snapshots
from covey.envs.source import EnvContext, find_env

__all__ = ["MultiAgentEnv", "make_multi_agent"]


class MultiAgentEnv(gymnasium.Env[Any, Any]):
    """`reset` returns two dicts by agent, and `step` five. Those that are given an observation act next.

    Spaces are shared, a Dict by agent, or in `observation_spaces` and `action_spaces`.
    """

    observation_spaces: Any = None
    action_spaces: Any = None
    observation_space: Any = None
    action_space: Any = None
    agents: Any = ()
    possible_agents: Any = ()

    def __init__(self) -> None:
        if not hasattr(self, "_agent_ids"):
            self._agent_ids: Any = set()
        for name in ("agents", "possible_agents"):
            if getattr(type(self), name) == () and name not in vars(self):  # a subclass may have made it a property
                setattr(self, name, sorted(self.agents or self._agent_ids, key=str))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)

    def render(self) -> Any:
        return None

    def _own_space(self, by_agent: Any, shared: Any, agent: Any) -> Any:
        if by_agent is not None:
            return by_agent[agent]
        parts = shared if isinstance(shared, dict) else getattr(shared, "spaces", None)
        return parts[agent] if isinstance(parts, dict) and agent in parts else shared

    def get_observation_space(self, agent_id: Any) -> Any:
        return self._own_space(self.observation_spaces, self.observation_space, agent_id)

    def get_action_space(self, agent_id: Any) -> Any:
        return self._own_space(self.action_spaces, self.action_space, agent_id)

    def get_agent_ids(self) -> set[Any]:
        return set(getattr(self, "_agent_ids", None) or self.possible_agents or self.agents)

    def observation_space_sample(self, agent_ids: Any = None) -> ByAgent:
        return {agent: self.get_observation_space(agent).sample() for agent in agent_ids or self.get_agent_ids()}

    def action_space_sample(self, agent_ids: Any = None) -> ByAgent:
        return {agent: self.get_action_space(agent).sample() for agent in agent_ids or self.get_agent_ids()}

    def __getattr__(self, name: str) -> Any:
        """Not properties, since many envs set attributes of these names."""
        if name in ("num_agents", "max_num_agents"):
            return len(self.agents if name == "num_agents" else self.possible_agents)
        return object.__getattribute__(self, name)

    def with_agent_groups(
        self, groups: Mapping[Any, Sequence[Any]], obs_space: Any = None, act_space: Any = None
    ) -> "MultiAgentEnv":
        """Each group becomes one agent, with lists of observations and actions, and a summed reward."""
        return _Grouped(self, groups, obs_space, act_space)


class _Grouped(MultiAgentEnv):
    def __init__(self, env: MultiAgentEnv, groups: Mapping[Any, Sequence[Any]], observed: Any, acted: Any) -> None:
        self.env, self.groups, self._given = env, groups, (observed, acted)
        self.observation_space, self.action_space = self._given
        self._group_of = {agent: group for group, agents in groups.items() for agent in agents}
        if len(self._group_of) < sum(map(len, groups.values())):
            raise ConfigError(f"An agent can be in only one group; got {brief(groups)}.")
        known = sorted(env.get_agent_ids(), key=str)
        self.agents = [*groups, *(agent for agent in known if agent not in self._group_of)]
        self.possible_agents = list(self.agents)
        super().__init__()
        self._latest: ByAgent = {}
        self._done: dict[Any, bool] = {}  # by member: whether it was truncated
        self._spaces: dict[tuple[str, Any], Any] = {}

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def _space(self, getter: str, given: Any, agent: Any) -> Any:
        if agent not in self.groups:
            return getattr(self.env, getter)(agent)
        if given is None and (getter, agent) not in self._spaces:
            self._spaces[getter, agent] = gymnasium.spaces.Tuple(map(getattr(self.env, getter), self.groups[agent]))
        return self._spaces[getter, agent] if given is None else self._own_space(None, given, agent)

    def get_observation_space(self, agent_id: Any) -> Any:
        return self._space("get_observation_space", self._given[0], agent_id)

    def get_action_space(self, agent_id: Any) -> Any:
        return self._space("get_action_space", self._given[1], agent_id)

    @functools.cached_property
    def _adapted(self) -> AgentsEnv:
        return AgentsEnv(self.env, type(self.env).__name__, None, self.env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        self._latest, self._done = {}, {}
        observations, infos = self._adapted.reset(seed)
        return self._observations(observations), self._infos(infos)

    def _observations(self, observations: ByAgent) -> ByAgent:
        """A member that is done keeps showing its last one, until the whole group is."""
        self._latest |= observations
        grouped = self._gathered(observations, lambda members: None)
        for group in grouped.keys() & self.groups.keys():
            for agent in self.groups[group]:
                if agent not in observations and not (agent in self._done and agent in self._latest):
                    raise BadValueError(f"the group {group!r} must observe together, but its agent {agent!r} does not")
            grouped[group] = [self._latest[agent] for agent in self.groups[group]]
        return grouped

    def _gathered(self, by_agent: ByAgent, join: Callable[[list[Any]], Any]) -> ByAgent:
        gathered = {}
        for agent, item in by_agent.items():
            group = self._group_of.get(agent, agent)
            if group not in gathered:
                members = self.groups[group] if agent in self._group_of else None
                gathered[group] = item if members is None else join([by_agent[m] for m in members if m in by_agent])
        return gathered

    def _infos(self, infos: ByAgent) -> ByAgent:
        return self._gathered(infos, lambda members: {"_group_info": members})

    def step(self, action_dict: ByAgent) -> AgentsStep:  # type: ignore[override]
        actions: ByAgent = {}
        for agent, action in action_dict.items():
            pairs = zip(self.groups[agent], action, strict=True) if agent in self.groups else [(agent, action)]
            actions |= {member: own for member, own in pairs if member not in self._done}
        observations, rewards, terminated, truncated, infos = self._adapted.step(actions)
        for agent in self._group_of.keys() - self._done.keys():
            if terminated.get(agent) or truncated.get(agent):
                self._done[agent] = not terminated.get(agent)
        terminated, truncated = (self._gathered(flags, lambda members: False) for flags in (terminated, truncated))
        for group, members in self.groups.items():
            if all(agent in self._done for agent in members):
                is_cut = any(self._done[agent] for agent in members)
                terminated[group], truncated[group] = not is_cut, is_cut
        return self._observations(observations), self._gathered(rewards, sum), terminated, truncated, self._infos(infos)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def make_multi_agent(env_name_or_creator: str | Callable[[Any], Any]) -> type[MultiAgentEnv]:
    """A class whose agents 0, 1, ... each play a copy of a Gymnasium env. Its config's "num_agents" says how many."""

    class MultiEnv(_Copies):
        _env = staticmethod(lambda: env_name_or_creator)

    return MultiEnv


class _Copies(MultiAgentEnv):
    _env: Callable[[], Any]

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        context = copy.copy(config) if isinstance(config, EnvContext) else EnvContext(config)
        self.agents = list(range(whole_number("num_agents", context.pop("num_agents", 1), 1)))
        super().__init__()
        # The source around this env finds any normalizing wrappers in `envs`, and decides by the run's option.
        source = dataclasses.replace(
            find_env(self._env(), context), is_registered=True, allow_normalizing_wrappers=True
        )
        self._adapted: list[Any] = [source.make(copy.copy(context)) for _ in self.agents]
        self.envs = [env.env for env in self._adapted]
        self.observation_space, self.action_space = self.envs[0].observation_space, self.envs[0].action_space
        self._steps, self._playing = 0, set[int]()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        """Each copy gets a seed of its own."""
        self._steps, self._playing = 0, set(self.agents)
        seeds = (
            [None] * len(self.envs)
            if seed is None
            else np.random.SeedSequence(seed).generate_state(len(self.envs)).tolist()
        )
        observations, infos = zip(*(env.reset(own) for env, own in zip(self._adapted, seeds, strict=True)), strict=True)
        return dict(enumerate(observations)), dict(enumerate(infos))

    def step(self, action_dict: ByAgent) -> AgentsStep:  # type: ignore[override]
        self._steps += 1
        observations, rewards, terminated, truncated, infos = {}, {}, dict[Any, Any](), dict[Any, Any](), {}
        for agent, action in action_dict.items():
            env = self._adapted[agent]
            observations[agent], rewards[agent], terminated[agent], is_cut, infos[agent] = env.step(action)
            truncated[agent] = is_cut or self._steps == env.time_limit
            if terminated[agent] or truncated[agent]:
                self._playing.discard(agent)
        return observations, rewards, *with_episode_end(terminated, truncated, not self._playing), infos

    def get_state(self) -> list[Any]:
        return [Snapshots(env.unwrapped).take() for env in self._adapted]

    def set_state(self, state: list[Any]) -> None:
        for env, own in zip(self._adapted, state, strict=True):
            Snapshots(env.unwrapped).restore(own)

    def close(self) -> None:
        for env in self._adapted:
            env.close()


__getattr__ = ray_names.fallback(__name__)
