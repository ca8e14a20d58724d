"""One way to call an env of several agents, whichever library and generation it follows."""

import contextlib
import functools
import inspect
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.common.arrays import Floats
from covey.common.errors import CoveyError, EnvError
from covey.common.wording import brief
from covey.envs.adapter import AdaptedEnv, BaseAdapter
from covey.envs.agents.pettingzoo import ALL, AgentsStep, ByAgent, Parallel, TurnBased
from covey.envs.observations import BadValueError
from covey.envs.rllib_vector import RLlibVectorAdapter
from covey.envs.spaces import SpaceData, observation_data, require_moderate, space_data
from covey.envs.vector import VecEnvAdapter, VectorEnvAdapter, vector_kind

ONLY_AGENT = "agent0"  # RLlib's name for the agent of a Gymnasium env
COMMON = "__common__"  # the key of an info that is no agent's
MOST_KNOWN_SPACES = 10_000
_NAME_TYPES = str, int, tuple, np.integer
Declared = tuple[SpaceData | None, SpaceData | None]  # an agent's observation space and action space, where known


def in_order(agents: Iterable[Any]) -> list[Any]:
    """The same in every process, even if the env keeps its agents in a set."""
    return sorted(agents, key=order_of)


def order_of(agent: Any) -> tuple[int, str]:
    return len(text := str(agent)), text


def own_part(space: SpaceData | None, agent: Any) -> SpaceData | None:
    """A Dict may hold a space for each agent."""
    return space["parts"][space["keys"].index(agent)] if space and agent in space.get("keys", ()) else space


@dataclass(frozen=True)
class Cast:
    """What an env shows of its agents before training, as plain data."""

    env_name: str
    spaces: dict[Any, Declared]  # by agent. Others may join
    info_keys: frozenset[Any]  # those that come with the first observations
    state_size: int | None  # None if it has no state()
    state_problem: str = ""


def kind_of(env: Any) -> str:
    bases = [base.__name__ for one in (env, getattr(env, "unwrapped", env)) for base in type(one).__mro__]
    return next((name for name in bases if name in ("MultiAgentEnv", "ParallelEnv", "AECEnv")), "")


def adapted(env: Any, name: str, time_limit: int | None, as_agents: bool) -> "AdaptedEnv | AgentsEnv":
    """With `as_agents`, a Gymnasium env becomes one with a single agent."""
    if kind := kind_of(env):
        inner = Parallel(env) if kind == "ParallelEnv" else TurnBased(env) if kind == "AECEnv" else env
        return AgentsEnv(env, name, time_limit, inner)
    if base := vector_kind(type(env)):
        adapter = VecEnvAdapter if base == "VecEnv" else VectorEnvAdapter
        if hasattr(env, "vector_step"):
            adapter = RLlibVectorAdapter
        vector = adapter(env, name, time_limit)
        if as_agents:
            vector.close()
            raise EnvError(f"{name} is a vector env, which takes no multi_agent() options. Give it as a single env.")
        return vector
    if vector_kind(type(getattr(env, "unwrapped", env))):
        raise EnvError(f"{name} is a vector env inside a wrapper for single envs. Use gymnasium.wrappers.vector's.")
    single = AdaptedEnv(env, name, time_limit)
    return with_agents(single) if as_agents else single


def with_agents(env: "AdaptedEnv | AgentsEnv") -> "AgentsEnv":
    return env if isinstance(env, AgentsEnv) else AgentsEnv(env.env, env.name, env.time_limit, _OneAgent(env))


class _OneAgent:
    possible_agents = (ONLY_AGENT,)

    def __init__(self, env: AdaptedEnv) -> None:
        self._env, self.unwrapped = env, env.unwrapped
        self.observation_space, self.action_space = (
            getattr(env.env, f"{env.space_prefix}{role}_space") for role in ("observation", "action")
        )

    def reset(self, seed: int | None = None) -> tuple[ByAgent, ...]:
        return tuple({ONLY_AGENT: part} for part in self._env.reset(seed))

    def step(self, actions: ByAgent) -> tuple[ByAgent, ...]:
        observation, reward, terminated, truncated, info = self._env.step(actions[ONLY_AGENT])
        return {ONLY_AGENT: observation}, {ONLY_AGENT: reward}, {ALL: terminated}, {ALL: truncated}, {ONLY_AGENT: info}


class AgentsEnv(BaseAdapter):
    """`inner` is the env, or a wrapper that gives it RLlib's form. Whoever steps it also applies `time_limit`."""

    def __init__(self, env: Any, name: str, time_limit: int | None, inner: Any) -> None:
        super().__init__(env, name, time_limit, inner)
        self._data: dict[int, tuple[Any, SpaceData]] = {}

    def reset(self, seed: int | None = None) -> tuple[ByAgent, ByAgent]:
        returned = self._reset(seed)
        observations, infos = returned if type(returned) is tuple and len(returned) == 2 else (returned, {})
        if not (isinstance(observations, Mapping) and isinstance(infos, Mapping | None)):
            raise BadValueError(f"reset() returned {brief(returned)} instead of observations and infos by agent")
        return observations, infos or {}  # type: ignore[return-value]

    def step(self, actions: ByAgent) -> AgentsStep:
        returned = self.inner.step(actions)
        if type(returned) is tuple and len(returned) == 5:
            observations, rewards, terminated, truncated, infos = returned
            is_plain = type(observations) is type(terminated) is type(truncated) is type(infos) is dict
            if is_plain and isinstance(rewards, dict) and ALL in terminated:
                return returned
        return self._in_usual_form(returned)

    def _in_usual_form(self, returned: Any) -> AgentsStep:
        if not isinstance(returned, tuple | list) or len(returned) not in (4, 5):
            raise BadValueError(
                f"step() returned {brief(returned)} instead of (observations, rewards, terminateds, truncateds, infos)"
            )
        observations, rewards, terminated, *rest, infos = returned
        truncated, infos = rest[0] if rest else {}, infos or {}
        truncated = {ALL: truncated} if isinstance(truncated, bool | np.bool_) else truncated
        parts = observations, rewards, terminated, truncated, infos
        for role, part in zip(("observations", "rewards", "terminateds", "truncateds", "infos"), parts, strict=True):
            if not isinstance(part, Mapping):
                raise BadValueError(f"step() returned {brief(part)} as its {role}, instead of a dict by agent")
        if ALL not in terminated and ALL not in truncated:
            raise BadValueError(f"step()'s terminateds lack the key {ALL!r}, which says whether the episode is over")
        if not rest:
            self._notice_old_api()
            truncated = {a: True for a, done in terminated.items() if done and _is_time_limit(infos.get(a))}
            terminated = {agent: done for agent, done in terminated.items() if agent not in truncated}
        return observations, rewards, terminated, truncated, infos

    def waiting_agents(self) -> tuple[ByAgent, ByAgent, ByAgent]:
        """The observations, rewards and infos of agents between their turns, where the env can tell."""
        return self.inner.waiting_agents() if isinstance(self.inner, TurnBased) else ({}, {}, {})

    def space(self, role: str, agent: Any) -> Any:
        """The env's own object, or None. It may be a Dict by agent."""
        for holder in (self.inner, self.unwrapped):
            with contextlib.suppress(KeyError, AttributeError, NotImplementedError):
                if (space := getattr(holder, f"get_{role}")(agent)) is not None:
                    return space
            with contextlib.suppress(KeyError, AttributeError, TypeError):
                return getattr(holder, f"{role}s")[agent]
            if (space := getattr(holder, role, None)) is not None:
                return space.get(agent) if type(space) is dict else space(agent) if callable(space) else space
        return None

    def spaces(self, agent: Any, observation: Any = None) -> Declared:
        """An `observation` tells a Dict that each agent sees whole from one that is keyed by agent."""
        observed, acted = (self._space_data(role, agent) for role in ("observation_space", "action_space"))
        is_whole = observed and isinstance(observation, Mapping) and observation.keys() == set(observed.get("keys", ()))
        own = own_part(observed, agent)
        return observed if is_whole and own and "keys" not in own else own, own_part(acted, agent)

    def _space_data(self, role: str, agent: Any) -> SpaceData | None:
        if (space := self.space(role, agent)) is None:
            return None
        if id(space) not in self._data:
            if len(self._data) > MOST_KNOWN_SPACES:
                self._data.clear()
            named = f"{role} for agent {agent!r}"
            describe = observation_data if role == "observation_space" else space_data
            self._data[id(space)] = space, describe(space, named)  # holding the space keeps its id its own
            require_moderate(self._data[id(space)][1], named)
        return self._data[id(space)][1]

    def state(self) -> Floats:
        return _flat(self.inner.state())

    @functools.cached_property
    def cast(self) -> Cast:
        """This resets the env, since many name their agents only then."""
        try:
            observations, infos = self.reset(0)
        except BadValueError as error:
            raise EnvError(f"{self.name}: {error}.") from None
        except CoveyError:
            raise
        except (Exception, SystemExit) as error:
            raise EnvError(f"{self.name}.reset() raised {type(error).__name__}: {error}") from error
        agents = in_order({*observations, *self._named_agents(observations)})
        if not agents:
            raise EnvError(f"{self.name} names no agent. Set possible_agents, or return observations from reset().")
        keys = frozenset(key for agent in observations if isinstance(info := infos.get(agent), Mapping) for key in info)
        spaces = {agent: self.spaces(agent, observations.get(agent)) for agent in agents}
        return Cast(self.name, spaces, keys, *self._state_size())

    def _named_agents(self, first: ByAgent) -> Iterable[Any]:
        """`agents` and the like may be the env's own objects, so a list counts only if it has the first agents."""
        spaces = [getattr(self.inner, name, None) for name in ("action_spaces", "action_space")]
        by_agent = [space if isinstance(space, dict) else getattr(space, "spaces", None) for space in spaces]
        lists = [getattr(self.inner, name, None) for name in ("possible_agents", "_agent_ids", "agents")]
        for named in (*lists, *by_agent):
            are_names = isinstance(named, Collection) and all(isinstance(agent, _NAME_TYPES) for agent in named)
            if are_names and named is not None and first.keys() <= set(named):
                yield from named

    def _state_size(self) -> tuple[int | None, str]:
        try:
            inspect.signature(self.inner.state).bind()
        except (AttributeError, TypeError, ValueError):
            return None, ""
        try:
            return len(self.state()), ""
        except NotImplementedError:
            return None, ""
        except Exception as error:  # which matters only to a centralised critic
            return None, f"{type(error).__name__}: {error}"


def _is_time_limit(info: Any) -> bool:
    return bool(isinstance(info, Mapping) and info.get("TimeLimit.truncated"))


def _flat(state: Any) -> Floats:
    if isinstance(state, Mapping):
        return np.concatenate([_flat(state[key]) for key in in_order(state)])
    if state is None:
        raise NotImplementedError
    return (
        np.concatenate([_flat(part) for part in state]) if type(state) is tuple else np.array(state, np.float32).ravel()
    )
