"""`algorithm.workers`: running the user's functions on every worker, and collecting the episodes that they play."""

import collections
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from covey.common.nested import Config, Metrics
from covey.compat.ray.rllib import names
from covey.compat.ray.rllib.worker_view import MOST_SAMPLES, PlayedEpisodes, RolloutWorker, WorkerView
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.source import EnvContext
from covey.trials import results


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
        algorithm = self._algorithm
        trainer = algorithm._with_envs()
        to_play = None
        if self._is_evaluation:
            algorithm._take_changes()
            evaluations = trainer.counters.evaluations
            calls = vars(algorithm).setdefault("_evaluation_calls", collections.Counter())
            calls[evaluations] += 1
            to_play = trainer.snapshots(), (1 + evaluations) * MOST_SAMPLES + calls[evaluations]
        call = functools.partial(_apply, func, (algorithm._for_workers(), is_runner, to_play), only)
        answers = [answer for answer in trainer.sampler.apply(call, self._is_evaluation) if answer]
        for _, requests in answers:
            if requests:  # all workers must agree on the policies, so the first that asks decides
                algorithm._take_requests(requests, self._is_evaluation)
                break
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
        """Call `func` once for each policy, since all workers act on the algorithm's."""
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


def collect_episodes(workers: WorkerSet, remote_worker_ids: Any = None, timeout_seconds: Any = None) -> PlayedEpisodes:
    """The episodes that `sample` has played since the last call."""
    played = workers._each(WorkerView.get_metrics, False, remote_worker_ids)
    return PlayedEpisodes(episode for own in played for episode in own)


def summarize_episodes(episodes: Sequence[EpisodeSummary], new_episodes: Any = None) -> Metrics:
    count = len(episodes if new_episodes is None else new_episodes)
    return results.episode_metrics(episodes, count, names.options_of("PPO").spec.defaults, None)


def collect_metrics(workers: WorkerSet, remote_worker_ids: Any = None, timeout_seconds: Any = None) -> Metrics:
    episodes, trainer = collect_episodes(workers, remote_worker_ids), workers._algorithm._trainer
    return results.episode_metrics(episodes, len(episodes), trainer.settings, trainer.agents_report())
