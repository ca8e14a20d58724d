"""A vector env in RLlib's form, with `vector_reset`, `reset_at` and `vector_step`, in any generation of their API."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from covey.common.arrays import Array
from covey.common.wording import brief
from covey.envs.adapter import Step
from covey.envs.observations import BadValueError, ObservationEncoder
from covey.envs.vector import DISABLED, LARGEST_SEED, VectorEnvAdapter


class RLlibVectorAdapter(VectorEnvAdapter):
    """Its observations and infos are lists by env. Each env is reset by itself, so a horizon can end its episodes."""

    space_prefix = ""
    has_own_size = True

    def __init__(self, env: Any, name: str, time_limit: int | None) -> None:
        super().__init__(env, name, None)
        self.time_limit = time_limit
        self._observations: list[Any] = [None] * self.size  # of the last step
        self._infos: list[Any] = [None] * self.size

    def _mode(self) -> str:
        return DISABLED

    @property
    def sub_envs(self) -> list[Any]:
        return list(self.env.get_sub_environments()) or [self.env]

    def reset_all(self, seed: int | None) -> tuple[Any, Any]:
        seeds: list[Any] = [None] * self.size
        if seed is not None:
            seeds = [seed % LARGEST_SEED + index for index in range(self.size)]
        if _takes(self.env.vector_reset, "seeds"):
            returned = self.env.vector_reset(seeds=seeds, **_no_options(self.env.vector_reset))
        else:
            if seed is not None:
                self._seed_each(seeds)
            returned = self.env.vector_reset()
        infos: Any = [{} for _ in range(self.size)]
        if type(returned) is tuple and len(returned) == 2 and _are_infos(returned[1]):
            returned, infos = returned
        self._observations = self._per_env("vector_reset()", "observations", returned)
        return self._observations, self._per_env("vector_reset()", "infos", infos)

    def _seed_each(self, seeds: list[int]) -> None:
        envs = [self.env] if hasattr(self.env, "seed") else self.sub_envs
        for env, seed in zip(envs, seeds, strict=False):
            if callable(getattr(env, "seed", None)):
                env.seed(seed)
            elif hasattr(inner := getattr(env, "unwrapped", env), "_np_random"):
                inner.np_random = np.random.default_rng(seed)

    def reset_ended(self, ended: Array) -> Any:
        observations, infos = list(self._observations), list(self._infos)
        for index in ended.nonzero()[0].tolist():
            observations[index], infos[index] = self._reset_at(index)
        return observations, infos

    def _reset_at(self, index: int) -> tuple[Any, Any]:
        returned = self.env.reset_at(index)
        is_pair = type(returned) is tuple and len(returned) == 2 and isinstance(returned[1], dict | None)
        if not is_pair or (self._observation_is_like_a_pair and not _takes(self.env.reset_at, "seed")):
            returned = returned, {}
        _raise_failure(returned[0])
        return returned[0], returned[1] or {}

    def step_all(self, actions: Any) -> Step:
        returned = self.env.vector_step([self.action_of(actions, index) for index in range(self.size)])
        if not isinstance(returned, tuple | list) or len(returned) not in (4, 5):
            raise BadValueError(
                f"vector_step() returned {brief(returned)} instead of lists of observations, rewards, terminateds, "
                "truncateds and infos"
            )
        observations, rewards, terminated, *rest, infos = returned
        self._observations = self._per_env("vector_step()", "observations", observations)
        self._infos = self._per_env("vector_step()", "infos", infos or [{} for _ in range(self.size)])
        if rest:
            return self._observations, rewards, terminated, rest[0], self._infos
        self._notice_old_api()
        done = np.array(self._per_env("vector_step()", "dones", terminated), bool).reshape(self.size)
        truncated = done & [bool(info and info.get("TimeLimit.truncated")) for info in self._infos]
        return self._observations, rewards, done & ~truncated, truncated, self._infos

    def _per_env(self, method: str, what: str, values: Any) -> list[Any]:
        if isinstance(values, Mapping) or not hasattr(values, "__len__") or len(values) != self.size:
            raise BadValueError(f"{method} returned {brief(values)} instead of a list of {self.size} {what}")
        for value in values:
            _raise_failure(value)
        return list(values)

    def observation_of(self, observations: Any, index: int) -> Any:
        return observations[index]

    def write_rows(self, encoder: ObservationEncoder, observations: Any, rows: Array) -> bool:
        """A list of nested observations must not be taken for a nest of batches."""
        return "parts" not in self.observation_space and super().write_rows(encoder, observations, rows)

    def final_observation(self, observations: Any, infos: Any, index: int) -> Any:
        return observations[index]

    def close(self) -> None:
        if hasattr(self.env, "close"):
            super().close()
            return
        for env in self.env.get_sub_environments():
            self._close(env)


def _takes(method: Any, name: str) -> bool:
    parameters = inspect.signature(method).parameters
    return name in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _no_options(method: Any) -> dict[str, None]:
    """For a method that gives `options` no default."""
    return {"options": None} if "options" in inspect.signature(method).parameters else {}


def _are_infos(values: Any) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(value, dict | None) for value in values)


def _raise_failure(observation: Any) -> None:
    """RLlib lets an env return an exception as its observation."""
    if isinstance(observation, Exception):
        raise observation
