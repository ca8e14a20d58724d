"""RLlib's base class for several envs that step in one call."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from covey.common.errors import ConfigError
from covey.compat.ray import ray_names
from covey.envs.adapter import takes_seed

__all__ = ["VectorEnv"]


class VectorEnv:
    """Define `vector_reset`, `reset_at` and `vector_step`. They take and return lists with an item for each env."""

    def __init__(self, observation_space: Any, action_space: Any, num_envs: int) -> None:
        """The spaces are those of one env."""
        self.observation_space, self.action_space, self.num_envs = observation_space, action_space, num_envs

    @staticmethod
    def vectorize_gym_envs(
        make_env: Callable[[int], Any] | None = None,
        existing_envs: Sequence[Any] | None = None,
        num_envs: int = 1,
        action_space: Any = None,
        observation_space: Any = None,
        restart_failed_sub_environments: bool = False,
        env_config: Any = None,
        policy_config: Any = None,
    ) -> "VectorEnv":
        """A vector of the `existing_envs`, and of as many from `make_env(index)` as it takes to have `num_envs`."""
        return _VectorizedGymEnv(
            make_env, existing_envs, num_envs, observation_space=observation_space, action_space=action_space
        )

    wrap = vectorize_gym_envs

    def vector_reset(self, *, seeds: Any = None, options: Any = None) -> Any:
        """The first observations and infos of all envs. In the older API, only the observations."""
        raise ConfigError(f"{type(self).__name__} must define vector_reset().")

    def reset_at(self, index: int | None = None, *, seed: int | None = None, options: Any = None) -> Any:
        """What the `reset` of that one env returns."""
        raise ConfigError(f"{type(self).__name__} must define reset_at(index).")

    def vector_step(self, actions: list[Any]) -> Any:
        """Lists of observations, rewards, terminateds, truncateds and infos. The older API has one list of dones."""
        raise ConfigError(f"{type(self).__name__} must define vector_step(actions).")

    def restart_at(self, index: int | None = None) -> None:
        raise ConfigError("covey replaces a whole vector env that has raised, and never one of its envs.")

    def get_sub_environments(self) -> list[Any]:
        """What callbacks and `foreach_env` get. If there are none, they get the vector."""
        if type(self).get_unwrapped is not VectorEnv.get_unwrapped:
            return self.get_unwrapped()
        return []

    def get_unwrapped(self) -> list[Any]:
        """The older name of `get_sub_environments`."""
        if type(self).get_sub_environments is not VectorEnv.get_sub_environments:
            return self.get_sub_environments()
        return []

    def try_render_at(self, index: int | None = None) -> Any:
        return None


class _VectorizedGymEnv(VectorEnv):
    """It answers in the generation of the Gym API that its envs follow."""

    def __init__(
        self,
        make_env: Callable[[int], Any] | None = None,
        existing_envs: Sequence[Any] | None = None,
        num_envs: int = 1,
        *,
        observation_space: Any = None,
        action_space: Any = None,
        restart_failed_sub_environments: bool = False,
        env_config: Any = None,
        policy_config: Any = None,
    ) -> None:
        self.envs, self.make_env = list(existing_envs or ()), make_env
        for index in range(len(self.envs), num_envs):
            if make_env is None:
                raise ConfigError(f"num_envs is {num_envs}, but there are {index} existing_envs. Give make_env too.")
            self.envs.append(make_env(index))
        super().__init__(
            self.envs[0].observation_space if observation_space is None else observation_space,
            self.envs[0].action_space if action_space is None else action_space,
            num_envs,
        )

    def vector_reset(self, *, seeds: Any = None, options: Any = None) -> Any:
        seeds, options = seeds or [None] * self.num_envs, options or [None] * self.num_envs
        firsts = [_reset(self.envs[index], seeds[index], options[index]) for index in range(self.num_envs)]
        if takes_seed(self.envs[0]) and all(type(first) is tuple and len(first) == 2 for first in firsts):
            return tuple(map(list, zip(*firsts, strict=True)))
        return firsts

    def reset_at(self, index: int | None = None, *, seed: int | None = None, options: Any = None) -> Any:
        return _reset(self.envs[index or 0], seed, options)

    def vector_step(self, actions: list[Any]) -> Any:
        steps = [self.envs[index].step(actions[index]) for index in range(self.num_envs)]
        return tuple(map(list, zip(*steps, strict=True)))

    def get_sub_environments(self) -> list[Any]:
        return self.envs

    def try_render_at(self, index: int | None = None) -> Any:
        return self.envs[index or 0].render()


def _reset(env: Any, seed: int | None, options: Any) -> Any:
    if takes_seed(env):
        return env.reset(seed=seed, **{} if options is None else {"options": options})
    if seed is not None and hasattr(env, "seed"):
        env.seed(seed)
    elif seed is not None and hasattr(env, "_np_random"):
        env.np_random = np.random.default_rng(seed)
    return env.reset()


__getattr__ = ray_names.fallback(__name__)
