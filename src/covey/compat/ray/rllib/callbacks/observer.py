"""A worker's episodes, passed on to the user's hooks under RLlib's argument names."""

import collections
import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from covey.common.arrays import Doubles
from covey.common.errors import ConfigError, CoveyError
from covey.compat.ray.rllib.callbacks.callbacks import Hooks
from covey.compat.ray.rllib.callbacks.metrics_logger import WorkerLogger
from covey.compat.ray.rllib.callbacks.trajectories import HOOK, Piece, WorkersPolicy, columns_of
from covey.compat.ray.rllib.env import tasks
from covey.compat.ray.rllib.env.base_env import BaseEnv
from covey.compat.ray.rllib.policy.sample_batch import HOW_TO_CHANGE, ReadOnlyBatch, SampleBatch
from covey.compat.ray.rllib.worker_view import WorkerConfig, WorkerView
from covey.envs.batch.episodes import Episode
from covey.rl.data.fragment import DEFAULT_POLICY, Fragment, Origin
from covey.store import live_state
from covey.store.state import State

ONLY_AGENT = "agent0"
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
        self,
        makers: Sequence[Callable[[], Any]],
        config: WorkerConfig,
        env_tasks: Mapping[str, Any],
        revises: bool,
        worker: Any,
    ) -> None:
        """If it `revises`, `on_postprocess_trajectory` gets pieces of episodes that it may change."""
        self.revises, self._config = revises, config
        self._policies: dict[str, WorkersPolicy] = {}
        self._postprocessed: dict[tuple[Episode, Any], int] = {}  # how many steps, by episode and agent
        self._changes: dict[Origin, Doubles] = {}
        self._hooks, self._worker, self._base_env = Hooks(makers), worker, BaseEnv(worker)
        self._tasks, self._logger = env_tasks, WorkerLogger()
        self._memories = [live_state.Memory(callback) for callback in self._hooks.instances]
        self._episodes: dict[int, Episode] = {}  # those in progress, by env
        self._about = {
            "worker": WorkerView(worker, config, is_runner=False),
            "env_runner": WorkerView(worker, config, is_runner=True),
            "base_env": self._base_env,
            "metrics_logger": self._logger,
            "policies": self._policies,
            "rl_module": None,
        }

    def save(self) -> State:
        notes = {index: live_state.capture_value(_notes(episode)) for index, episode in self._episodes.items()}
        return {
            "instances": [memory.save() for memory in self._memories],
            "metrics": self._logger.save(),
            "episodes": [[index, str(self._episodes[index].id_), stored] for index, stored in notes.items()],
            "postprocessed": [
                [index, [self._postprocessed.get((episode, agent), 0) for agent in _by_agent(episode)]]
                for index, episode in self._episodes.items()
                if self.revises
            ],
        }

    def load(self, saved: State) -> None:
        for memory, state in zip(self._memories, saved["instances"], strict=False):
            memory.load(state)
        self._logger.load(copy.deepcopy(saved["metrics"]))
        for index, episode_id, stored in saved["episodes"]:
            episode = self._episodes.get(index)
            if episode and episode.id_ == episode_id:  # replayed, but by callbacks that were in a later state
                live_state.restore_value(stored, _notes(episode))
        counts = dict(saved.get("postprocessed", ()))
        for index, episode in self._episodes.items() if self.revises else ():
            agents = _by_agent(episode)
            for agent, steps in zip(agents, counts.get(index) or map(len, agents.values()), strict=False):
                self._postprocessed[episode, agent] = steps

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
        if self.revises:
            self._postprocess(episode, {agent: len(own) for agent, own in _by_agent(episode).items()})
            if self._worker._recipe.is_evaluation:
                self._postprocessed.clear()
                self._changes.clear()
        elif self._hooks.has(HOOK):
            self._show(episode, {agent: _whole_batch(own) for agent, own in _by_agent(episode).items() if len(own)})
        self._call("on_episode_end", episode, prev_episode_chunks=[])

    def _show(self, episode: Episode, batches: Mapping[Any, SampleBatch]) -> None:
        originals = {
            ONLY_AGENT if agent is None else agent: (self._policies.get(_policy_for(episode, agent)), batch)
            for agent, batch in batches.items()
        }
        for (agent, batch), shown_as in zip(batches.items(), originals, strict=True):
            if isinstance(batch, Piece):
                batch.begin_own_turn()
            about = {"agent_id": shown_as, "policy_id": _policy_for(episode, agent), "original_batches": originals}
            try:
                self._call(HOOK, episode, postprocessed_batch=batch, **about)
            except CoveyError as error:
                if isinstance(error.__cause__, ValueError) and "read-only" in str(error.__cause__):
                    raise ConfigError(f"{error}. {HOW_TO_CHANGE}") from error.__cause__
                raise

    def _postprocess(self, episode: Episode, stops: Mapping[Any, int]) -> None:
        """Shows each agent's new steps up to its stop, and keeps the changes until those steps are in a fragment."""
        worker, pieces = self._worker, {}
        for name in worker.snapshots.keys() - self._policies.keys():
            snapshot = functools.partial(lambda name: worker.snapshots[name], name)
            self._policies[name] = WorkersPolicy(worker._settings.of_policy(name), self._config.built, snapshot)
        for agent, own in _by_agent(episode).items():
            start, stop = self._postprocessed.get((episode, agent), 0), min(stops.get(agent, 0), len(own))
            name = _policy_for(episode, agent)
            if start < stop and name not in worker._recipe.lineup.versions:  # the past selves of self-play
                pieces[agent] = Piece(own, start, stop, self._policies.get(name))
                self._postprocessed[episode, agent] = stop
        self._show(episode, pieces)
        for agent, piece in pieces.items():
            if (changes := piece.changes()) is not None:
                self._changes.update(zip((Origin(episode, agent, step) for step in piece.steps), changes, strict=True))

    def revised(self, fragments: dict[str, Fragment]) -> dict[str, Fragment]:
        stops: dict[Episode, dict[Any, int]] = collections.defaultdict(dict)
        for fragment in fragments.values():
            for episode, agent, step in filter(None, fragment.origins or ()):
                stops[episode][agent] = max(step + 1, stops[episode].get(agent, 0))
        for episode, own in stops.items():
            self._postprocess(episode, own)
        fragments = {name: self._changed(fragment) for name, fragment in fragments.items()}
        going_on = set(self._episodes.values())
        self._postprocessed = {key: steps for key, steps in self._postprocessed.items() if key[0] in going_on}
        self._changes.clear()
        return fragments

    def _changed(self, fragment: Fragment) -> Fragment:
        origins, fragment = fragment.origins or [], fragment._replace(origins=None)
        rows = {row: self._changes[origin] for row, origin in enumerate(origins) if origin and origin in self._changes}
        if not rows:
            return fragment
        changes, estimates = np.array(list(rows.values())), np.full((len(origins), 2), np.nan)
        fragment.rewards[list(rows)] += changes[:, 0]
        estimates[list(rows)] = changes[:, 1:]
        if np.isnan(estimates).all():
            return fragment
        if fragment.durations is not None:
            raise ConfigError(f"{HOOK} cannot change advantages where steps have durations. Use reshape_rewards.")
        return fragment._replace(estimates=estimates)


def _notes(episode: Episode) -> dict[str, dict[str, Any]]:
    """What callbacks have noted in an episode."""
    return {name: getattr(episode, name) for name in ("user_data", "custom_metrics", "hist_data", "logged")}


def _by_agent(episode: Episode) -> Mapping[Any, Episode]:
    agents: Mapping[Any, Episode] = getattr(episode, "agent_episodes", {None: episode})
    return agents


def _policy_for(episode: Episode, agent: Any) -> str:
    return str(episode.policy_for(agent)) if hasattr(episode, "policy_for") else DEFAULT_POLICY


def _whole_batch(episode: Episode) -> ReadOnlyBatch:
    columns = columns_of(episode, 0, len(episode))
    for column in columns.values():
        column.flags.writeable = False
    return ReadOnlyBatch(columns)
