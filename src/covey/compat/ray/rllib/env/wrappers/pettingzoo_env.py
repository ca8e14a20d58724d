"""RLlib's wrappers for PettingZoo. covey also takes such envs as they are.

Around an env with PettingZoo's old API, they answer as the Ray of its time did: `reset` with the observations alone,
and `step` with four values.
"""

from typing import Any

from gymnasium import spaces

from covey.common.errors import ConfigError
from covey.compat.ray import ray_names
from covey.compat.ray.rllib.env.multi_agent_env import MultiAgentEnv
from covey.envs.agents.adapter import kind_of
from covey.envs.agents.pettingzoo import ALL, AgentsStep, ByAgent, Parallel, TurnBased

__all__ = ["ParallelPettingZooEnv", "PettingZooEnv"]


class _ByAgent(spaces.Dict):
    """Older scripts take this for the space that all agents share, so it answers for that too, if there is one."""

    def _shared(self) -> Any:
        first, *others = self.spaces.values()
        return first if all(other == first for other in others) else None

    @property
    def shape(self) -> Any:
        return getattr(self._shared(), "shape", None)

    def __getattr__(self, name: str) -> Any:
        if name in ("n", "nvec", "low", "high") and (shared := self._shared()) is not None:
            return getattr(shared, name)
        raise AttributeError(name)


def _describe(wrapper: Any, env: Any, kind: str) -> None:
    if kind_of(env) not in (kind, "", "MultiAgentEnv"):
        other = "ParallelPettingZooEnv" if kind == "AECEnv" else "PettingZooEnv"
        raise ConfigError(f"{type(wrapper).__name__} takes a {kind}, and got a {kind_of(env)}. Use {other}.")
    if not wrapper.possible_agents:
        env.reset()
        wrapper.possible_agents = list(env.agents)
    agents = wrapper.agents = list(wrapper.possible_agents)
    wrapper._agent_ids, wrapper.get_sub_environments = set(agents), wrapper.unwrapped
    wrapper.observation_spaces = {agent: wrapper.get_observation_space(agent) for agent in agents}
    wrapper.action_spaces = {agent: wrapper.get_action_space(agent) for agent in agents}
    if all(isinstance(space, spaces.Space) for space in wrapper.action_spaces.values()):  # and not old Gym's
        wrapper.observation_space = _ByAgent(dict(wrapper.observation_spaces))
        wrapper.action_space = _ByAgent(dict(wrapper.action_spaces))


def _in_old_form(step: AgentsStep) -> tuple[ByAgent, ...]:
    """An old env truncates nothing, so its terminations are all that it has said."""
    observations, rewards, terminated, _, infos = step
    return observations, rewards, terminated, infos


class PettingZooEnv(TurnBased, MultiAgentEnv):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        _describe(self, env, "AECEnv")

    def _has_old_api(self) -> bool:
        return not hasattr(self.env, "truncations") and hasattr(self.env, "dones")

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        returned = super().reset(seed=seed, options=options)
        return returned[0] if self._has_old_api() else returned

    def step(self, action_dict: ByAgent) -> Any:
        returned = super().step(action_dict)
        return _in_old_form(returned) if self._has_old_api() else returned


class ParallelPettingZooEnv(Parallel, MultiAgentEnv):
    _has_old_api = False  # which its first reset shows

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.par_env = env
        _describe(self, env, "ParallelEnv")

    def _reset(self, seed: int | None, options: Any) -> Any:
        returned = super()._reset(seed, options)
        # PettingZoo 1.22 returns no infos either, but it takes options, and its step has five values.
        self._has_old_api = type(returned) is not tuple and not self._takes_options
        return returned

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        returned = super().reset(seed=seed, options=options)
        return returned[0] if self._has_old_api else returned

    def step(self, action_dict: ByAgent) -> Any:
        returned = super().step(action_dict)
        has_truncations = returned[3].keys() != {ALL} or returned[3][ALL]
        return _in_old_form(returned) if self._has_old_api and not has_truncations else returned


__getattr__ = ray_names.fallback(__name__)
