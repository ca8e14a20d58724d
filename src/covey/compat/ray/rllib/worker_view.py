"""A worker as callbacks and `foreach_worker` see it, in the worker's own process."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.compat.ray.rllib import names
from covey.compat.ray.rllib.env.base_env import BaseEnv
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.source import EnvContext
from covey.rl.sampling.recipe import Quota

MOST_SAMPLES = 10_000  # in one call, and calls in one evaluation: each plays episodes of its own


class RolloutWorker(Protocol):
    """What user code may rely on in a worker."""

    worker_index: int
    env: Any
    envs: list[Any]
    config: Any

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]: ...


@dataclass
class WorkerConfig:
    """An algorithm's options, on their way to a worker."""

    algorithm: str
    options: Config

    @functools.cached_property
    def built(self) -> Any:
        config = names.config_class(self.algorithm).from_dict(self.options)
        config.freeze()
        return config


class PlayedEpisodes(list[EpisodeSummary]):
    """What `get_metrics` returns, for `summarize_episodes` and `MetricsLogger.aggregate`."""


@dataclass(frozen=True)
class _Sampled:
    """An episode, as `sample` returns it."""

    total_reward: float
    length: int

    def get_return(self) -> float:
        return self.total_reward

    def __len__(self) -> int:
        return self.length

    env_steps = agent_steps = __len__


class WorkerView:
    """A worker as user code sees it. What is asked of its policies is noted, since all workers must agree on those."""

    def __init__(self, worker: Any, config: WorkerConfig, is_runner: bool, to_play: Any = None) -> None:
        """An env runner's `env` is all of its envs, and a rollout worker's the first."""
        vars(self).update(
            _worker=worker, _config=config, _is_runner=is_runner, _to_play=to_play, _requests={}, _samples=0
        )

    @property
    def config(self) -> Any:
        return self._config.built

    policy_config = config

    @property
    def env(self) -> Any:
        return BaseEnv(self._worker) if self._is_runner else self._worker.env

    @property
    def num_envs(self) -> int:
        return len(self._worker.envs)

    def foreach_env_with_context(self, func: Callable[[Any, EnvContext], Any]) -> list[Any]:
        return [func(env, self._worker.env_context(index)) for index, env in enumerate(self._worker.envs)]

    def set_policy_mapping_fn(self, policy_mapping_fn: Any) -> None:
        self._requests["policy_mapping_fn"] = policy_mapping_fn

    def set_is_policy_to_train(self, is_policy_to_train: Any) -> None:
        self._requests["policies_to_train"] = is_policy_to_train

    def sample(self, *, num_episodes: int | None = None, num_timesteps: int | None = None) -> list[_Sampled]:
        """Play whole episodes, by default one. Their metrics wait for `get_metrics` or `collect_episodes`."""
        if not self._to_play:
            raise ConfigError("Only evaluation workers can be asked to sample. Use algorithm.evaluation_workers.")
        (snapshots, number), worker = self._to_play, self._worker
        quota = Quota(math.inf, num_timesteps) if num_timesteps else Quota(num_episodes or 1, math.inf)
        vars(self)["_samples"] += 1
        with worker.env_watch.paused():
            weights, worker.snapshots = worker.load_weights(snapshots), snapshots
            played = worker.evaluate(weights, snapshots, number * MOST_SAMPLES + self._samples, quota)
        vars(worker).setdefault("unreported", PlayedEpisodes()).extend(played)
        return [_Sampled(episode.total_reward, episode.length) for episode in played]

    def get_metrics(self) -> PlayedEpisodes:
        episodes: PlayedEpisodes = vars(self._worker).pop("unreported", PlayedEpisodes())
        return episodes

    def __getattr__(self, name: str) -> Any:
        return getattr(self._worker, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._worker.user_attributes.add(name)
        setattr(self._worker, name, value)
