"""A Unity game, through ML-Agents, as an env of several agents."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from covey.common.errors import ConfigError, EnvError
from covey.compat.ray import ray_names
from covey.compat.ray.rllib.env.multi_agent_env import MultiAgentEnv
from covey.compat.ray.rllib.policy.policy import PolicySpec
from covey.envs.agents.pettingzoo import ALL, AgentsStep, ByAgent

__all__ = ["Unity3DEnv"]

EDITOR_PORT, GAME_PORT = 5004, 5005  # ML-Agents' own defaults
MOST_PORTS = 1000  # that are tried for one game
_port_offsets = itertools.count()  # so that the games of one process do not try the same ports


class Unity3DEnv(MultiAgentEnv):
    """An agent's name is its behavior's, an underscore and its number, as in "Goalie?team=1_4".

    Without `file_name`, it waits for the Unity editor to play. As in RLlib, an episode is `episode_horizon` + 1 steps
    of the whole scene. Unity starts its agents again by itself, and their returns go on across that.
    """

    def __init__(
        self,
        file_name: str | None = None,
        port: int | None = None,
        seed: int = 0,
        no_graphics: bool = False,
        timeout_wait: int = 300,
        episode_horizon: int = 1000,
    ) -> None:
        super().__init__()
        self.unity_env = _connect(file_name, port, seed=seed, no_graphics=no_graphics, timeout_wait=timeout_wait)
        self.episode_horizon, self.episode_timesteps = episode_horizon, 0
        self._spaces_by_behavior: dict[str, tuple[Any, Any]] = {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        """ML-Agents takes a seed only when the game starts."""
        self.episode_timesteps = 0
        self.unity_env.reset()
        observations, *_, infos = self._get_step_results()
        return observations, infos

    def step(self, action_dict: ByAgent) -> AgentsStep:  # type: ignore[override]
        for behavior, spec in self.unity_env.behavior_specs.items():
            deciding = self.unity_env.get_steps(behavior)[0].agent_id
            if len(deciding):
                actions = [action_dict[f"{behavior}_{number}"] for number in deciding]
                self.unity_env.set_actions(behavior, _action_tuple(spec.action_spec, actions))
        self.unity_env.step()
        self.episode_timesteps += 1
        observations, rewards, terminated, truncated, infos = self._get_step_results()
        if self.episode_timesteps > self.episode_horizon:
            truncated[ALL] = True
        return observations, rewards, terminated, truncated, infos

    def _get_step_results(self) -> AgentsStep:
        """An agent that Unity has just started again shows its new observation, and gets the old life's last reward."""
        observations: ByAgent = {}
        rewards: ByAgent = {}
        for behavior in self.unity_env.behavior_specs:
            deciding, ended = self.unity_env.get_steps(behavior)
            for steps in (ended, deciding):
                for row, number in enumerate(steps.agent_id):
                    agent, sensors = f"{behavior}_{number}", tuple(sensor[row] for sensor in steps.obs)
                    observations[agent] = sensors[0] if len(sensors) == 1 else sensors
                    rewards[agent] = rewards.get(agent, 0.0) + float(steps.reward[row] + steps.group_reward[row])
        return observations, rewards, {ALL: False}, {ALL: False}, {}

    def _spaces(self, agent: str) -> tuple[Any, Any]:
        behavior = agent.rpartition("_")[0]
        if behavior not in self._spaces_by_behavior:
            spec = self.unity_env.behavior_specs[behavior]
            self._spaces_by_behavior[behavior] = _observation_space(spec), _action_space(spec.action_spec)
        return self._spaces_by_behavior[behavior]

    def get_observation_space(self, agent_id: Any) -> Any:
        """The game's, unless a subclass has set its own."""
        own = super().get_observation_space(agent_id)
        return self._spaces(agent_id)[0] if own is None else own

    def get_action_space(self, agent_id: Any) -> Any:
        own = super().get_action_space(agent_id)
        return self._spaces(agent_id)[1] if own is None else own

    def close(self) -> None:
        self.unity_env.close()

    @staticmethod
    def get_policy_configs_for_game(game_name: str) -> tuple[dict[str, Any], Callable[..., str]]:
        """The policies for a game, and their mapping. Their spaces are left to be read from the game."""
        names, mapping = _GAMES_WITH_TWO_POLICIES.get(game_name, ([game_name], None))
        return {name: PolicySpec() for name in names}, mapping or (lambda agent_id, *args, **kwargs: game_name)


def _by_role(agent_id: str, *args: Any, **kwargs: Any) -> str:
    return "Striker" if "Striker" in agent_id else "Goalie"


def _by_team(agent_id: str, *args: Any, **kwargs: Any) -> str:
    return "BluePlayer" if "team=1_" in agent_id else "PurplePlayer"


_GAMES_WITH_TWO_POLICIES: dict[str, tuple[list[str], Callable[..., str] | None]] = {
    "SoccerStrikersVsGoalie": (["Goalie", "Striker"], _by_role),
    "SoccerTwos": (["PurplePlayer", "BluePlayer"], _by_team),
}


def _connect(file_name: str | None, port: int | None, **options: Any) -> Any:
    """Each copy of a game needs a port of its own, and other processes may have taken some."""
    try:
        from mlagents_envs.environment import UnityEnvironment
        from mlagents_envs.exception import UnityWorkerInUseException
    except ModuleNotFoundError as error:
        raise ConfigError(f"Unity3DEnv needs {error.name}. Run: pip install mlagents-envs") from None
    if file_name is None:
        print("Unity3DEnv has no file_name, so it waits for the Unity editor. Press Play there.")
        try:
            return UnityEnvironment(file_name=None, worker_id=0, base_port=port or EDITOR_PORT, **options)
        except UnityWorkerInUseException:
            raise EnvError(
                "The Unity editor's port is in use, and the editor plays one env at a time. Give file_name, or use one "
                "env and no rollout workers."
            ) from None
    for offset in itertools.islice(_port_offsets, MOST_PORTS):
        try:
            return UnityEnvironment(file_name=file_name, worker_id=offset, base_port=port or GAME_PORT, **options)
        except UnityWorkerInUseException:
            continue
    raise EnvError(f"Unity3DEnv found {MOST_PORTS:,} ports after {port or GAME_PORT} in use. Give it another port.")


def _observation_space(spec: Any) -> Any:
    sensors = [spaces.Box(-np.inf, np.inf, sensor.shape, np.float32) for sensor in spec.observation_specs]
    return sensors[0] if len(sensors) == 1 else spaces.Tuple(sensors)


def _action_space(spec: Any) -> Any:
    parts: list[Any] = []
    if spec.continuous_size:
        parts.append(spaces.Box(-1.0, 1.0, (spec.continuous_size,), np.float32))
    if spec.discrete_size:
        parts.append(spaces.MultiDiscrete(spec.discrete_branches))
    return parts[0] if len(parts) == 1 else spaces.Tuple(parts)


def _action_tuple(spec: Any, actions: list[Any]) -> Any:
    """The actions of one behavior's agents. One with both kinds is a pair, with the continuous part first."""
    from mlagents_envs.base_env import ActionTuple

    def rows(parts: Any, dtype: type) -> Any:
        return np.array(parts, dtype).reshape(len(actions), -1)

    if spec.continuous_size and spec.discrete_size:
        continuous, discrete = zip(*actions, strict=True)
        return ActionTuple(rows(continuous, np.float32), rows(discrete, np.int32))
    if spec.continuous_size:
        return ActionTuple(continuous=rows(actions, np.float32))
    return ActionTuple(discrete=rows(actions, np.int32))


__getattr__ = ray_names.fallback(__name__)
