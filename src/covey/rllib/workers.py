"""Reaching workers and their envs from user code."""

from collections.abc import Callable
from typing import Any, Protocol

from covey.rl.sampling.pool import WorkerPool


class RolloutWorker(Protocol):
    """What user code may rely on in a worker."""

    worker_index: int
    env: Any
    envs: list[Any]

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]: ...


class BaseEnv:
    """A worker's envs together. As a hook's `env`, it also passes attribute reads on to the episode's own env."""

    def __init__(self, worker: RolloutWorker, index: int = 0) -> None:
        self._worker, self._index = worker, index

    def _around(self, index: int) -> "BaseEnv":
        return BaseEnv(self._worker, index)

    @property
    def envs(self) -> list[Any]:
        return self._worker.envs

    def get_sub_environments(self) -> list[Any]:
        return self.envs

    get_unwrapped = get_sub_environments

    def __getattr__(self, name: str) -> Any:
        return getattr(self.envs[self._index], name)


class WorkerSet:
    """Functions run where each worker lives, and their results come back in worker order."""

    def __init__(self, pool: Callable[[], WorkerPool]) -> None:
        self._pool = pool

    def foreach_worker(
        self, func: Callable[[RolloutWorker], Any], *, local_worker: bool = True, local_env_runner: bool = True
    ) -> list[Any]:
        """Every worker that has envs. There is no idle local one for the other two arguments to leave out."""
        return self._pool().call("apply", func)

    foreach_env_runner = foreach_worker

    def foreach_env(self, func: Callable[[Any], Any]) -> list[list[Any]]:
        return self.foreach_worker(lambda worker: worker.foreach_env(func))
