"""PettingZoo's two kinds of env, stepped with dicts by agent."""

import importlib
import inspect
import re
import warnings
from dataclasses import dataclass
from typing import Any

from covey.common.errors import ConfigError
from covey.envs.adapter import reset_parameters, takes_seed
from covey.envs.observations import BadValueError

ALL = "__all__"  # in the dicts of endings, it stands for the episode
ByAgent = dict[Any, Any]
AgentsStep = tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]


def is_farama_path(name: str) -> bool:
    return bool(re.fullmatch(r"(pettingzoo\.[a-z]+|mpe2)\.[a-z_0-9]+_v\d+", name))


def is_env_module(found: Any) -> bool:
    return inspect.ismodule(found) and any(callable(vars(found).get(name)) for name in ("parallel_env", "raw_env"))


def import_env_module(name: str) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of these paths, in favour of a registry
            return importlib.import_module(name)
    except ImportError as error:
        raise ConfigError(
            f"The env {name!r} cannot be imported: {error}. Check its name and version, and install what it needs, as "
            "in pip install 'pettingzoo[classic]' mpe2."
        ) from None


@dataclass(frozen=True)
class ModuleEnv:
    """Makes a module's env. The parallel form comes first, since its agents can act in one batch."""

    module: str

    def __call__(self, **settings: Any) -> Any:
        made = vars(import_env_module(self.module))
        return next(made[name] for name in ("parallel_env", "env", "raw_env") if name in made)(**settings)


class _Wrapper:
    def __init__(self, env: Any) -> None:
        self.env, self.possible_agents = env, list(getattr(env, "possible_agents", None) or ())
        self._takes_seed = takes_seed(env) and takes_seed(self.unwrapped)
        self._takes_options = "options" in reset_parameters(env)

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def _space(self, role: str, agent: Any) -> Any:
        by_method = getattr(self.env, role, None)
        return by_method(agent) if callable(by_method) else getattr(self.env, f"{role}s")[agent]

    def get_observation_space(self, agent_id: Any) -> Any:
        return self._space("observation_space", agent_id)

    def get_action_space(self, agent_id: Any) -> Any:
        return self._space("action_space", agent_id)

    def _reset(self, seed: int | None, options: Any) -> Any:
        if self._takes_seed:
            return self.env.reset(seed=seed, **({"options": options} if options or self._takes_options else {}))
        if seed is not None and hasattr(self.env, "seed"):
            self.env.seed(seed)
        return self.env.reset()

    def state(self) -> Any:
        return self.env.state() if callable(getattr(self.env, "state", None)) else None

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


def with_episode_end(terminated: ByAgent, truncated: ByAgent, is_over: bool) -> tuple[ByAgent, ByAgent]:
    is_cut = is_over and any(truncated.values()) and not (terminated and all(terminated.values()))
    return {**terminated, ALL: is_over and not is_cut}, {**truncated, ALL: is_cut}


class Parallel(_Wrapper):
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        returned = self._reset(seed, options)
        return (returned[0], returned[1] or {}) if type(returned) is tuple else (returned, {})

    def step(self, action_dict: ByAgent) -> AgentsStep:
        observations, rewards, terminated, *rest, infos = self.env.step(action_dict)
        truncated = rest[0] if rest else {}
        agents = getattr(self.env, "agents", action_dict)
        is_over = all(terminated.get(agent) or truncated.get(agent) for agent in agents)
        is_over = bool(is_over or terminated.get(ALL) or truncated.get(ALL))
        return observations, rewards, *with_episode_end(terminated, truncated, is_over), infos


class TurnBased(_Wrapper):
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        self._reset(seed, options)
        observations, *_, infos = self._next_turn()
        return observations, infos

    def step(self, action_dict: ByAgent) -> AgentsStep:
        self.env.step(action_dict[self.env.agent_selection])
        return self._next_turn()

    def _next_turn(self) -> AgentsStep:
        """Agents that are done take a last, empty turn on the way."""
        env = self.env
        observations, rewards, terminated, truncated, infos = {}, {}, {}, {}, {}
        while env.agents:
            agent = env.agent_selection
            if agent in observations:
                raise BadValueError(f"agent {agent!r} is done but keeps its turn (step() must call _was_dead_step)")
            observations[agent], rewards[agent], terminated[agent], *rest, infos[agent] = env.last()
            truncated[agent] = bool(rest and rest[0])
            if not (terminated[agent] or truncated[agent]):
                return observations, rewards, terminated | {ALL: False}, truncated | {ALL: False}, infos
            env.step(None)
        return observations, rewards, *with_episode_end(terminated, truncated, True), infos

    def waiting_agents(self) -> tuple[ByAgent, ByAgent, ByAgent]:
        """What those whose turn it is not would see, be paid and be told now."""
        env = self.env
        others = [agent for agent in env.agents if agent != env.agent_selection]
        owed = getattr(env, "_cumulative_rewards", {})
        return (
            {a: env.observe(a) for a in others},
            {a: owed.get(a, 0) for a in others},
            {a: env.infos[a] for a in others},
        )
