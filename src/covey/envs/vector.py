"""One way to call a vector of envs: Gymnasium's, with EnvPool's and ALE's, and Stable-Baselines3's."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from covey.common.arrays import Array
from covey.common.errors import EnvError
from covey.common.wording import brief
from covey.envs.adapter import AdaptedEnv, Step
from covey.envs.durations import duration_key
from covey.envs.observations import BadValueError, ObservationEncoder
from covey.envs.spaces import SpaceData

NEXT_STEP, SAME_STEP, DISABLED = MODES = "NextStep", "SameStep", "Disabled"  # when an env that has ended is reset
LARGEST_SEED = 2**31 - 2**21  # some add each env's index to it, in 32 bits


def vector_kind(env_class: type) -> str | None:
    return next((base.__name__ for base in env_class.__mro__ if base.__name__ in ("VectorEnv", "VecEnv")), None)


def _by_leaf(space: SpaceData, value: Any, change: Callable[[Any], Any]) -> Any:
    if "keys" in space:
        return {
            key: _by_leaf(part, value[key], change) for key, part in zip(space["keys"], space["parts"], strict=True)
        }
    if "parts" in space:
        return tuple(_by_leaf(part, value[at], change) for at, part in enumerate(space["parts"]))
    return change(value)


class VectorEnvAdapter(AdaptedEnv):
    """Training uses `reset_all` and `step_all`. For anything else it is its first env, and the others act alike."""

    space_prefix = "single_"
    has_own_size = False  # whether it may have another size than was asked for
    resets_at_time_limit = True  # else the next episode goes on from there

    def __init__(self, env: Any, name: str, time_limit: int | None) -> None:
        super().__init__(env, name, None)
        try:
            if time_limit:
                raise EnvError(f"horizon cannot end the episodes of {name}, a vector env. Give it its own time limit.")
            self.size = int(env.num_envs)
            self.mode = self._mode()
        except EnvError:
            self.close()
            raise
        self.step = self._step_first
        if type(env).__name__ == "NumpyToTorch":  # its tensors would only be converted back, and it fails on final_obs
            self.inner = env.env

    @property
    def _is_pool(self) -> bool:
        return any(base.__name__ == "EnvPoolMixin" for base in type(self.unwrapped).__mro__)

    def _mode(self) -> str:
        inner = self.unwrapped
        pool = inner.config if self._is_pool else {}
        is_ale = type(inner).__module__.startswith("ale_py")
        if (inner.batch_size if is_ale else pool.get("batch_size", self.size)) != self.size:
            raise EnvError(f"{self.name} returns only the envs that are ready first. Leave out its batch_size.")
        if pool.get("max_num_players", 1) > 1:
            raise EnvError(f"{self.name} has several players in each env, which a vector env cannot have here.")
        # Many envs share their class's metadata, so that another instance may have changed it.
        mode = getattr(inner, "autoreset_mode", None) or getattr(self.env, "metadata", {}).get("autoreset_mode")
        if (mode := getattr(mode, "value", mode)) not in MODES:
            raise EnvError(
                f"{self.name} does not say when it resets an env that has ended. Give its class "
                "metadata = {'autoreset_mode': gymnasium.vector.AutoresetMode.NEXT_STEP}, or SAME_STEP or DISABLED."
            )
        return str(mode)

    def reset_all(self, seed: int | None) -> Any:
        if seed is not None and self._is_pool:
            self._seed_pool(seed % LARGEST_SEED)
            seed = None
        return self._checked(self.inner.reset(seed=seed and seed % LARGEST_SEED), "reset", 2)

    def _seed_pool(self, seed: int) -> None:
        """EnvPool takes a seed only when it is made."""
        pool = self.unwrapped
        changes = {"seed": seed} | ({"env_seed": ()} if "env_seed" in pool.config else {})
        spec = type(pool.spec)(pool.spec.config._replace(**changes))
        pool.close()
        self.unwrapped = type(pool)(spec)
        if self.inner is pool:
            self.inner = self.unwrapped
        if self.env is pool:
            self.env = self.unwrapped
            return
        wrapper = self.env
        while getattr(wrapper, "env", pool) is not pool:
            wrapper = wrapper.env
        if getattr(wrapper, "env", None) is not pool:
            raise EnvError(
                f"{self.name} wraps an EnvPool, which covey must make again to give each worker a seed. Keep the pool "
                "in the wrapper's attribute `env`."
            )
        wrapper.env = self.unwrapped

    def reset_ended(self, ended: Array) -> Any:
        return self._checked(self.inner.reset(options={"reset_mask": ended}), "reset", 2)

    def step_all(self, actions: Any) -> Step:
        return self._checked(self.inner.step(actions), "step", 5)  # type: ignore[no-any-return]

    @staticmethod
    def _checked(returned: Any, method: str, length: int) -> Any:
        if not (isinstance(returned, tuple | list) and len(returned) == length):
            raise BadValueError(f"{method}() returned {brief(returned)} instead of {length} values")
        return returned

    def observation_of(self, observations: Any, index: int) -> Any:
        return _by_leaf(self.observation_space, observations, lambda batch: batch[index])

    def write_rows(self, encoder: ObservationEncoder, observations: Any, rows: Array) -> bool:
        """All observations at once. False if the encoder must look at each."""
        return encoder.write_rows(observations, rows)

    def action_of(self, actions: Any, index: int) -> Any:
        return _by_leaf(self.action_space, actions, lambda batch: batch[index])

    def info_of(self, infos: Any, index: int) -> Any:
        if isinstance(infos, list | tuple):  # as from DictInfoToList
            return infos[index]
        info = {}
        for key, value in (infos or {}).items():
            is_mask = str(key).startswith("_") and key[1:] in infos
            if is_mask or (f"_{key}" in infos and not infos[f"_{key}"][index]):
                continue
            if isinstance(value, Mapping):
                info[key] = self.info_of(value, index)
            elif isinstance(value, list) and len(value) == self.size:
                info[key] = value[index]
            elif getattr(value, "ndim", 0) and len(value) == self.size:
                info[key] = np.asarray(value)[index]
        return info

    def final_observation(self, observations: Any, infos: Any, index: int) -> Any:
        """Of an env that has just ended."""
        is_listed = isinstance(infos, list | tuple)
        holder = infos[index] if is_listed else infos or {}
        if ("final_obs" in holder) != (self.mode == SAME_STEP):
            raise BadValueError(
                f"its autoreset_mode is {self.mode}, but its info {'lacks' if self.mode == SAME_STEP else 'has'} "
                f"'final_obs', which belongs to {SAME_STEP}"
            )
        if self.mode != SAME_STEP:
            return self.observation_of(observations, index)
        finals = holder["final_obs"]
        if is_listed:
            return finals
        return finals[index] if isinstance(finals, np.ndarray | list) else self.observation_of(finals, index)

    def final_info(self, infos: Any, index: int) -> Any:
        info = self.info_of(infos, index)
        if self.mode != SAME_STEP or "final_info" not in info:
            return info
        # What a vector wrapper adds, such as RecordEpisodeStatistics' "episode", lies beside the next episode's info.
        beside = {"episode": info["episode"]} if "episode" in info else {}
        return beside | info["final_info"]

    def reset(self, seed: int | None = None) -> tuple[Any, Any]:
        observations, infos = self.reset_all(seed)
        return self.observation_of(observations, 0), self.info_of(infos, 0)

    def _step_first(self, action: Any) -> Step:
        actions = _by_leaf(self.action_space, action, lambda one: np.repeat(np.asarray(one)[None], self.size, 0))
        observations, rewards, terminated, truncated, infos = self.step_all(actions)
        ended = np.logical_or(terminated, truncated)
        if ended[0]:
            observation, info = self.final_observation(observations, infos, 0), self.final_info(infos, 0)
        else:
            observation, info = self.observation_of(observations, 0), self.info_of(infos, 0)
            if self.mode == DISABLED and ended.any():
                self.reset_ended(ended)
        return observation, rewards[0], terminated[0], truncated[0], info


class VecEnvAdapter(VectorEnvAdapter):
    """For Stable-Baselines3's."""

    space_prefix = ""

    def __init__(self, env: Any, name: str, time_limit: int | None) -> None:
        super().__init__(env, name, time_limit)
        metadata = []
        with contextlib.suppress(Exception):  # a subclass need not offer it
            metadata = env.get_attr("metadata", [0])  # SubprocVecEnv does not take its envs' over
        self.duration_key = self.duration_key or duration_key(name, *metadata)

    def _mode(self) -> str:
        return SAME_STEP

    def reset_all(self, seed: int | None) -> tuple[Any, Any]:
        if seed is not None:
            self.env.seed(seed % LARGEST_SEED)
        return self.env.reset(), getattr(self.unwrapped, "reset_infos", None) or [{}] * self.size

    def step_all(self, actions: Any) -> Step:
        observations, rewards, ended, infos = self._checked(self.env.step(actions), "step", 4)
        ended, truncated = np.asarray(ended, bool), np.zeros(self.size, bool)
        for index in ended.nonzero()[0]:
            truncated[index] = infos[index].get("TimeLimit.truncated", False)
        return observations, rewards, ended & ~truncated, truncated, infos

    def info_of(self, infos: Any, index: int) -> Any:
        return infos[index]

    final_info = info_of

    def final_observation(self, observations: Any, infos: Any, index: int) -> Any:
        if "terminal_observation" in infos[index]:
            return infos[index]["terminal_observation"]
        if infos[index].get("TimeLimit.truncated"):
            raise BadValueError("an episode was cut short, but its info has no 'terminal_observation'")
        return self.observation_of(observations, index)
