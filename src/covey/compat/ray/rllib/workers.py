"""Reaching workers and their envs from user code."""

import collections
import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from covey.common.errors import ConfigError
from covey.common.nested import Config, Metrics
from covey.compat.ray.rllib import names
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.source import EnvContext
from covey.rl.sampling.recipe import Quota
from covey.trials import results

MOST_SAMPLES = 10_000  # in one call, and calls in one evaluation: each plays episodes of its own


class RolloutWorker(Protocol):
    """What user code may rely on in a worker."""

    worker_index: int
    env: Any
    envs: list[Any]
    config: Any

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]: ...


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
        return self.envs[self._index].unwrapped if self._is_unwrapped else self.envs[self._index]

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
            weights = worker.load_weights(snapshots)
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


def _apply(
    func: Callable[[Any], Any], view_arguments: tuple[Any, ...], only: Collection[int] | None, worker: Any
) -> tuple[Any, Config] | None:
    if only is not None and worker.worker_index and worker.worker_index not in only:
        return None
    view = WorkerView(worker, *view_arguments)
    return func(view), view._requests


class WorkerSet:
    """Functions run where each worker lives, and their results come back in worker order."""

    def __init__(self, algorithm: Any, is_evaluation: bool) -> None:
        self._algorithm, self._is_evaluation = algorithm, is_evaluation

    def _each(self, func: Callable[[Any], Any], is_runner: bool, only: Collection[int] | None = None) -> list[Any]:
        algorithm, to_play = self._algorithm, None
        trainer = algorithm._with_envs()
        if self._is_evaluation:
            algorithm._take_changes()
            calls = vars(algorithm).setdefault("_evaluation_calls", collections.Counter())
            calls[trainer.counters.evaluations] += 1
            to_play = (
                trainer.snapshots(),
                (1 + trainer.counters.evaluations) * MOST_SAMPLES + calls[trainer.counters.evaluations],
            )
        call = functools.partial(_apply, func, (algorithm._for_workers(), is_runner, to_play), only)
        answers = list(filter(None, trainer.sampler.apply(call, self._is_evaluation)))
        if asked := next((requests for _, requests in answers if requests), None):
            algorithm._take_requests(asked, self._is_evaluation)
        return [returned for returned, _ in answers]

    def foreach_worker(
        self,
        func: Callable[[RolloutWorker], Any],
        *,
        remote_worker_ids: Collection[int] | None = None,
        local_worker: bool = True,
        local_env_runner: bool = True,
        healthy_only: bool = True,
    ) -> list[Any]:
        """Every worker that has envs. None is idle or down, for the last three arguments to leave out."""
        return self._each(func, False, remote_worker_ids)

    def foreach_env_runner(
        self,
        func: Callable[[RolloutWorker], Any],
        *,
        remote_worker_ids: Collection[int] | None = None,
        local_worker: bool = True,
        local_env_runner: bool = True,
        healthy_only: bool = True,
    ) -> list[Any]:
        return self._each(func, True, remote_worker_ids)

    def healthy_worker_ids(self) -> list[int]:
        return list(range(1, self.num_remote_workers() + 1))

    healthy_env_runner_ids = healthy_worker_ids

    def foreach_worker_with_id(self, func: Callable[[int, RolloutWorker], Any], **local: Any) -> list[Any]:
        return self.foreach_worker(lambda worker: func(worker.worker_index, worker), **local)

    def foreach_env(self, func: Callable[[Any], Any]) -> list[list[Any]]:
        return self.foreach_worker(lambda worker: worker.foreach_env(func))

    def foreach_env_with_context(self, func: Callable[[Any, EnvContext], Any]) -> list[list[Any]]:
        return self._each(lambda worker: worker.foreach_env_with_context(func), is_runner=False)

    def foreach_policy(self, func: Callable[[Any, str], Any]) -> list[Any]:
        """Once for each: workers act on the algorithm's own."""
        return [func(policy, name) for name, policy in self.local_worker().policy_map.items()]

    def foreach_policy_to_train(self, func: Callable[[Any, str], Any]) -> list[Any]:
        is_trained = self._algorithm._settings.multiagent.is_trained
        return [func(policy, name) for name, policy in self.local_worker().policy_map.items() if is_trained(name)]

    foreach_trainable_policy = foreach_policy_to_train

    def num_remote_workers(self) -> int:
        settings = self._algorithm._settings
        return int(settings.evaluation_num_workers if self._is_evaluation else settings.num_workers)

    num_healthy_remote_workers = num_remote_env_runners = num_healthy_remote_env_runners = num_remote_workers

    def local_worker(self) -> Any:
        return self.local_env_runner.worker

    @property
    def local_env_runner(self) -> Any:
        return self._algorithm.env_runner

    def sync_weights(self, policies: Any = None, **others: Any) -> None:
        """There is nothing to wait for: workers get the weights as they are with every round."""


class LocalWorker:
    """RLlib's worker beside the learner. Its policies are the algorithm's."""

    worker_index = 0

    def __init__(self, algorithm: Any) -> None:
        self._algorithm = algorithm

    @property
    def policy_map(self) -> dict[str, Any]:
        algorithm = self._algorithm
        return {
            name: algorithm.get_policy(name)
            for name in {**algorithm._trainer.policies, **algorithm._settings.multiagent.roles}
        }

    @property
    def module(self) -> Any:
        modules = {name: self._algorithm.get_module(name) for name in self._algorithm._trainer.policies}
        return modules if self._algorithm._trainer.sampler.agents else next(iter(modules.values()))

    def new_env(self, env_config: Config) -> Any:
        self._algorithm._with_envs()
        return self._algorithm._settings.find_env().make(EnvContext(env_config)).env

    @functools.cached_property
    def env(self) -> Any:
        """As in RLlib, it is the one that trains only if there are no other workers."""
        if self._algorithm._settings.num_workers:
            return self.new_env(self._algorithm._settings.env_config)
        if not self._algorithm._with_envs().sampler.sampling.only_group:
            raise ConfigError("The env is in another process. Reach it with algorithm.workers.foreach_env(function).")
        return self._algorithm.workers.foreach_env(lambda env: env)[0][0]

    def __getattr__(self, name: str) -> Any:
        if name in _OF_ALGORITHM:
            return getattr(self._algorithm, name)
        raise AttributeError(f"The local worker has no {name}. Use the algorithm, or algorithm.workers.foreach_worker.")


class LocalEnvRunner:
    """The same in the new API stack, where its env is a vector of one."""

    def __init__(self, worker: LocalWorker) -> None:
        self.worker = worker

    @property
    def envs(self) -> list[Any]:
        return [self.worker.env]

    @property
    def env(self) -> Any:
        return BaseEnv(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.worker, name)


class LearnerGroup:
    """There is one learner, and scripts reach for its weights."""

    def __init__(self, algorithm: Any) -> None:
        self._algorithm = algorithm

    def get_weights(self, module_ids: Any = None) -> dict[str, Any]:
        return {
            name: self._algorithm.get_module(name).get_state() for name in module_ids or self._algorithm.get_weights()
        }

    def set_weights(self, weights: dict[str, Any]) -> None:
        self.set_state({"learner": {"rl_module": weights}})

    def set_state(self, state: dict[str, Any]) -> None:
        self._algorithm.set_state({"learner_group": state})


_OF_ALGORITHM = "config", "get_policy", "get_weights", "set_weights", "set_policy_mapping_fn", "set_is_policy_to_train"


def collect_episodes(workers: WorkerSet, remote_worker_ids: Any = None, timeout_seconds: Any = None) -> PlayedEpisodes:
    """Those that `sample` has played since the last call."""
    played = workers._each(WorkerView.get_metrics, False, remote_worker_ids)
    return PlayedEpisodes(episode for own in played for episode in own)


def summarize_episodes(episodes: Sequence[EpisodeSummary], new_episodes: Any = None) -> Metrics:
    count = len(episodes if new_episodes is None else new_episodes)
    return results.episode_metrics(episodes, count, names.options_of("PPO").spec.defaults, None)


def collect_metrics(workers: WorkerSet, remote_worker_ids: Any = None, timeout_seconds: Any = None) -> Metrics:
    episodes, trainer = collect_episodes(workers, remote_worker_ids), workers._algorithm._trainer
    return results.episode_metrics(episodes, len(episodes), trainer.settings, trainer.agents_report())
