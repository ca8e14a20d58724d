"""A worker's episodes, passed on to the user's hooks under RLlib's argument names."""

from collections.abc import Sequence
from typing import Any

from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.envs.batch.episodes import REDUCTIONS, Episode
from covey.rllib.callbacks.callbacks import DefaultCallbacks, Hooks
from covey.rllib.workers import BaseEnv

WORKER_HOOKS = (
    "on_sub_environment_created",
    "on_environment_created",
    "on_episode_start",
    "on_episode_step",
    "on_episode_end",
)


class MetricsLogger:
    """What is logged here appears under env_runners/, reduced over the same episodes as the mean return."""

    def __init__(self, episode: Episode) -> None:
        self._episode = episode

    def log_value(self, key: str | tuple[str, ...], value: float, *, reduce: str = "mean", **others: Any) -> None:
        if reduce not in REDUCTIONS:
            raise ConfigError(f"log_value's reduce must be one of {', '.join(REDUCTIONS)}; got {reduce!r}.")
        for name in others:
            notify(f"log_value's {name} has no effect: metrics_num_episodes_for_smoothing sets the window.")
        name = key if isinstance(key, str) else "/".join(key)
        self._episode.logged.setdefault(name, (reduce, []))[1].append(float(value))

    def log_dict(self, stats_dict: dict[str, float], **options: Any) -> None:
        for key, value in stats_dict.items():
            self.log_value(key, value, **options)


class CallbackObserver:
    def __init__(self, classes: Sequence[type[DefaultCallbacks]], worker: Any) -> None:
        self._hooks, self._worker, self._base_env = Hooks(classes), worker, BaseEnv(worker)
        self._about = {
            "worker": worker,
            "env_runner": worker,
            "base_env": self._base_env,
            "policies": {},
            "rl_module": None,
        }

    def on_env_created(self, env: Any, env_index: int) -> None:
        about = self._about | {"env_index": env_index, "env_context": self._worker.env_context(env_index)}
        self._hooks.call("on_sub_environment_created", sub_environment=env, **about)
        self._hooks.call("on_environment_created", env=env, metrics_logger=None, **about)

    def _call(self, hook: str, episode: Episode) -> None:
        if self._hooks.has(hook):
            about = {"env": self._base_env._around(episode.env_id), "env_index": episode.env_id, **self._about}
            self._hooks.call(hook, episode=episode, metrics_logger=MetricsLogger(episode), **about)

    def on_start(self, episode: Episode) -> None:
        self._call("on_episode_start", episode)

    def on_step(self, episode: Episode) -> None:
        self._call("on_episode_step", episode)

    def on_end(self, episode: Episode) -> None:
        self._call("on_episode_end", episode)
