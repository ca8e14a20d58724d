"""RLlib's view of all the envs of a worker."""

import functools
from typing import Any

from covey.compat.ray import ray_names


class BaseEnv:
    """A worker's envs together, as RLlib's vector envs are. Other attributes are those of one of them."""

    _worker: Any
    _index: int
    _is_unwrapped: bool

    def __init__(self, worker: Any, index: int = 0, is_unwrapped: bool = False) -> None:
        vars(self).update(_worker=worker, _index=index, _is_unwrapped=is_unwrapped)

    def _around(self, index: int) -> "BaseEnv":
        return BaseEnv(self._worker, index)

    @property
    def _env(self) -> Any:
        envs = self.envs
        env = envs[self._index if len(envs) > 1 else 0]  # a vector env may stand for all of its own
        return env.unwrapped if self._is_unwrapped else env

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._env)  # so that isinstance holds for both

    @property
    def envs(self) -> list[Any]:
        return list(self._worker.envs)

    @property
    def num_envs(self) -> int:
        return len(self.envs)

    @property
    def vector_env(self) -> Any:
        """The worker's VectorEnv, if it has one."""
        return self._worker.env if hasattr(self._worker.env, "vector_step") else self

    @property
    def unwrapped(self) -> "BaseEnv":
        return BaseEnv(self._worker, self._index, True)

    def get_sub_environments(self, as_dict: bool = False) -> Any:
        return dict(enumerate(self.envs)) if as_dict else self.envs

    get_unwrapped = get_sub_environments

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        found = [getattr(env, "get_wrapper_attr", functools.partial(getattr, env))(name) for env in self.envs]
        return tuple(own(*args, **kwargs) if callable(own) else own for own in found)

    get_attr = call

    def set_attr(self, name: str, values: Any) -> None:
        each = values if isinstance(values, list | tuple) else [values] * self.num_envs
        for env, value in zip(self.envs, each, strict=True):
            getattr(env, "set_wrapper_attr", functools.partial(setattr, env))(name, value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._env, name, value)


__getattr__ = ray_names.fallback(__name__)
