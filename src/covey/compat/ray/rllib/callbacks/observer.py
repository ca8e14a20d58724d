"""A worker's episodes, passed on to the user's hooks under RLlib's argument names."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from covey.compat.ray.rllib.callbacks.callbacks import Hooks
from covey.compat.ray.rllib.callbacks.metrics_logger import WorkerLogger
from covey.compat.ray.rllib.env import tasks
from covey.compat.ray.rllib.env.base_env import BaseEnv
from covey.compat.ray.rllib.policy.sample_batch import ReadOnlyBatch
from covey.compat.ray.rllib.worker_view import WorkerConfig, WorkerView
from covey.envs.batch.episodes import Episode
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.store import live_state
from covey.store.state import State

WORKER_HOOKS = (
    "on_sub_environment_created",
    "on_environment_created",
    "on_episode_created",
    "on_episode_start",
    "on_episode_step",
    "on_postprocess_trajectory",
    "on_episode_end",
)


class CallbackObserver:
    def __init__(
        self, makers: Sequence[Callable[[], Any]], config: WorkerConfig, env_tasks: Mapping[str, Any], worker: Any
    ) -> None:
        self._hooks, self._worker, self._base_env = Hooks(makers), worker, BaseEnv(worker)
        self._tasks, self._logger = env_tasks, WorkerLogger()
        self._memories = [live_state.Memory(callback) for callback in self._hooks.instances]
        self._episodes: dict[int, Episode] = {}  # those in progress, by env
        self._about = {
            "worker": WorkerView(worker, config, is_runner=False),
            "env_runner": WorkerView(worker, config, is_runner=True),
            "base_env": self._base_env,
            "metrics_logger": self._logger,
            "policies": {},
            "rl_module": None,
        }

    def save(self) -> State:
        notes = {index: live_state.capture_value(_notes(episode)) for index, episode in self._episodes.items()}
        return {
            "instances": [memory.save() for memory in self._memories],
            "metrics": self._logger.save(),
            "episodes": [[index, str(self._episodes[index].id_), stored] for index, stored in notes.items()],
        }

    def load(self, saved: State) -> None:
        for memory, state in zip(self._memories, saved["instances"], strict=False):
            memory.load(state)
        self._logger.load(copy.deepcopy(saved["metrics"]))
        for index, episode_id, stored in saved["episodes"]:
            episode = self._episodes.get(index)
            if episode and episode.id_ == episode_id:  # replayed, but by callbacks that were in a later state
                live_state.restore_value(stored, _notes(episode))

    def on_env_created(self, env: Any, env_index: int) -> None:
        key = tasks.key_of(self._worker.worker_index, env_index)
        if key in self._tasks and not self._worker.streams.place[0]:  # of a resumed or restarted training worker
            tasks.settable(env).set_task(self._tasks[key])
        about = self._about | {"env_index": env_index, "env_context": self._worker.env_context(env_index)}
        self._hooks.call("on_sub_environment_created", sub_environment=env, **about)
        self._hooks.call("on_environment_created", env=env, **about)

    def _call(self, hook: str, episode: Episode, **more: Any) -> None:
        if self._hooks.has(hook):
            self._logger.follow(episode)
            env = self._base_env._around(episode.env_id)
            watch = self._worker.env_watch
            watch.begin_hook(episode.env_id, is_deep=hook != "on_episode_step")  # at every step, that would be slow
            try:
                self._hooks.call(hook, episode=episode, env=env, env_index=episode.env_id, **self._about, **more)
            finally:
                watch.end_hook()

    def on_start(self, episode: Episode) -> None:
        self._episodes[episode.env_id] = episode
        self._call("on_episode_created", episode)
        self._call("on_episode_start", episode)

    def on_step(self, episode: Episode) -> None:
        self._call("on_episode_step", episode)

    def on_end(self, episode: Episode) -> None:
        if self._hooks.has("on_postprocess_trajectory"):
            by_agent = getattr(episode, "agent_episodes", {"agent0": episode})
            batches = {agent: (None, _as_batch(own)) for agent, own in by_agent.items() if len(own)}
            for agent, (_, batch) in batches.items():
                policy = episode.policy_for(agent) if hasattr(episode, "policy_for") else DEFAULT_POLICY
                about = {"agent_id": agent, "policy_id": policy, "original_batches": batches}
                self._call("on_postprocess_trajectory", episode, postprocessed_batch=batch, **about)
        self._call("on_episode_end", episode, prev_episode_chunks=[])


def _notes(episode: Episode) -> dict[str, dict[str, Any]]:
    """What callbacks have noted in an episode."""
    return {name: getattr(episode, name) for name in ("user_data", "custom_metrics", "hist_data", "logged")}


def _as_batch(episode: Episode) -> ReadOnlyBatch:
    steps, observations = np.arange(len(episode)), episode.get_observations()
    is_last = steps == steps[-1]
    columns = {
        "obs": observations[:-1],
        "new_obs": observations[1:],
        "actions": episode.get_actions(),
        "rewards": episode.get_rewards(),
        "infos": episode.get_infos()[1:],
        "terminateds": is_last & episode.is_terminated,
        "truncateds": is_last & episode.is_truncated,
        "dones": is_last,
        "t": steps,
        "eps_id": np.full(len(steps), episode.episode_id),
    }
    arrays = {name: _read_only(column) for name, column in columns.items()}
    return ReadOnlyBatch(arrays)


def _read_only(column: Any) -> Any:
    array = np.fromiter(column, object) if isinstance(column[0], dict | tuple) else np.array(column)
    array.flags.writeable = False
    return array
