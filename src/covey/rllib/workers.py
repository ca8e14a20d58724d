"""Reaching workers and their envs from user code."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

from covey.common.nested import Config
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


class _Asking:
    """A worker that notes what is asked of its policies, since all workers must agree on those."""

    def __init__(self, worker: Any, requests: Config) -> None:
        vars(self).update(_worker=worker, _requests=requests)

    def set_policy_mapping_fn(self, policy_mapping_fn: Any) -> None:
        self._requests["policy_mapping_fn"] = policy_mapping_fn

    def set_is_policy_to_train(self, is_policy_to_train: Any) -> None:
        self._requests["policies_to_train"] = is_policy_to_train

    def __getattr__(self, name: str) -> Any:
        return getattr(self._worker, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._worker, name, value)


def _with_requests(func: Callable[[Any], Any], worker: Any) -> tuple[Any, Config]:
    requests: Config = {}
    return func(_Asking(worker, requests) if hasattr(worker, "agents") else worker), requests


class WorkerSet:
    """Functions run where each worker lives, and their results come back in worker order."""

    def __init__(self, pool: Callable[[], WorkerPool], take_requests: Callable[[Config], None]) -> None:
        self._pool, self._take_requests = pool, take_requests

    def foreach_worker(
        self, func: Callable[[RolloutWorker], Any], *, local_worker: bool = True, local_env_runner: bool = True
    ) -> list[Any]:
        """Every worker that has envs. There is no idle local one for the other two arguments to leave out."""
        results, requests = zip(*self._pool().call("apply", functools.partial(_with_requests, func)), strict=True)
        if asked := next(filter(None, requests), None):
            self._take_requests(asked)
        return list(results)

    foreach_env_runner = foreach_worker

    def foreach_env(self, func: Callable[[Any], Any]) -> list[list[Any]]:
        return self.foreach_worker(lambda worker: worker.foreach_env(func))

    def sync_weights(self, policies: Any = None, **others: Any) -> None:
        """There is nothing to wait for: workers get the weights as they are with every round."""
