"""Curricula: envs whose task `env_task_fn` changes after each iteration."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from covey.common.errors import ConfigError
from covey.common.nested import Metrics


class TaskSettableEnv(gymnasium.Env[Any, Any]):
    def sample_tasks(self, n_tasks: int) -> list[Any]:
        raise NotImplementedError

    def set_task(self, task: Any) -> None:
        raise ConfigError(f"{type(self).__name__} must define set_task(task).")

    def get_task(self) -> Any:
        raise ConfigError(f"{type(self).__name__} must define get_task().")


def settable(env: Any) -> Any:
    """Gymnasium's wrappers pass no attribute on."""
    while not hasattr(env, "set_task"):
        if not hasattr(env, "env"):
            raise ConfigError(f"env_task_fn needs an env with get_task() and set_task(task); got {type(env).__name__}.")
        env = env.env
    return env


def key_of(worker_index: int, env_index: int) -> str:
    return f"{worker_index}/{env_index}"


def update(function: Callable[..., Any], result: Metrics, worker: Any) -> dict[str, Any]:
    """Returns the task of each of the worker's envs."""
    tasks = {}
    for index, env in enumerate(map(settable, worker.envs)):
        task = tasks[key_of(worker.worker_index, index)] = function(result, env, worker.env_context(index))
        if not np.array_equal(task, env.get_task()):
            env.set_task(task)
    return tasks
