"""An episode as callbacks see it. None of this exists unless something observes episodes."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from covey.common.errors import ConfigError
from covey.common.nested import flatten
from covey.store.values import plain

REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "last": lambda values: values[-1],
    "mean": statistics.fmean,
    "sum": sum,
    "min": min,
    "max": max,
}


class Episode:
    """It answers to the method names of both generations of RLlib's episode classes."""

    def __init__(self, episode_id: int, env_id: int, observation: Any, info: Any) -> None:
        self.episode_id, self.id_, self.env_id = episode_id, str(episode_id), env_id
        self.user_data: dict[str, Any] = {}
        self.custom_data = self.user_data
        self.custom_metrics: dict[str, Any] = {}
        self.hist_data: dict[str, list[float]] = {}
        self.logged: dict[str, tuple[str, list[float]]] = {}  # by key: the reduction and the values
        self.is_terminated = self.is_truncated = False
        self.total_reward = 0.0
        self._observations, self._infos = [observation], [info]
        self._actions: list[Any] = []
        self._rewards: list[float] = []
        self.length = 0

    def add_step(self, action: Any, observation: Any, reward: float, info: Any, kept_steps: int) -> None:
        self.length += 1
        self.total_reward += reward
        latest = (observation, info, action, reward)
        for history, item in zip((self._observations, self._infos, self._actions, self._rewards), latest, strict=True):
            history.append(item)
            if len(history) > 2 * kept_steps:  # an episode may never end
                del history[:kept_steps]

    def __len__(self) -> int:
        return self.length

    def __bool__(self) -> bool:
        return True

    @property
    def is_done(self) -> bool:
        return self.is_terminated or self.is_truncated

    def get_return(self) -> float:
        return self.total_reward

    def get_observations(self, indices: Any = None) -> Any:
        return _picked(self._observations, indices)

    def get_infos(self, indices: Any = None) -> Any:
        return _picked(self._infos, indices)

    def get_actions(self, indices: Any = None) -> Any:
        return _picked(self._actions, indices)

    def get_rewards(self, indices: Any = None) -> Any:
        return _picked(self._rewards, indices)

    def last_observation_for(self, agent_id: Any = None) -> Any:
        return self._observations[-1]

    last_raw_obs_for = last_observation_for

    def last_info_for(self, agent_id: Any = None) -> Any:
        return self._infos[-1]

    def last_action_for(self, agent_id: Any = None) -> Any:
        return self._actions[-1] if self._actions else None

    def last_reward_for(self, agent_id: Any = None) -> float:
        return self._rewards[-1] if self._rewards else 0.0

    def extras(self) -> dict[str, Any]:
        metrics = {}
        for name, value in flatten(self.custom_metrics).items():
            try:
                metrics[name] = float(np.mean(value))
            except (TypeError, ValueError):
                raise ConfigError(f"episode.custom_metrics[{name!r}] must be a number; got {value!r}.") from None
        return {"custom_metrics": metrics, "hist_data": plain(self.hist_data), "logged": plain(self.logged)}


def _picked(history: list[Any], indices: Any) -> Any:
    if isinstance(indices, list):
        return [history[index] for index in indices]
    return history[slice(None) if indices is None else indices]


class EpisodeObserver(Protocol):
    """Each worker has observers of its own."""

    def on_env_created(self, env: Any, env_index: int) -> None: ...

    def on_start(self, episode: Episode) -> None: ...

    def on_step(self, episode: Episode) -> None: ...

    def on_end(self, episode: Episode) -> None: ...


class InfoMetrics:
    """Turns numbers in the env's `info` into custom metrics: all of them, or those named."""

    def __init__(self, wanted: Mapping[str, str] | Sequence[str] | bool) -> None:
        self._takes_all = wanted is True
        self._reductions: Mapping[str, str] = {}
        if not isinstance(wanted, bool):
            self._reductions = wanted if isinstance(wanted, Mapping) else dict.fromkeys(wanted, "last")
        self._seen: dict[int, dict[str, list[float]]] = {}

    def on_env_created(self, env: Any, env_index: int) -> None:
        pass

    def on_start(self, episode: Episode) -> None:
        self._seen[episode.env_id] = defaultdict(list)

    def on_step(self, episode: Episode) -> None:
        for name, value in flatten(episode.last_info_for() or {}).items():
            if (self._takes_all or name in self._reductions) and isinstance(value, int | float | np.number | np.bool_):
                tally = self._seen[episode.env_id][name]  # the reduction so far, and how many values went into it
                reduction = self._reductions.get(name, "last").replace("mean", "sum")
                tally[:] = (
                    (REDUCTIONS[reduction]([tally[0], float(value)]), tally[1] + 1) if tally else (float(value), 1)
                )

    def on_end(self, episode: Episode) -> None:
        for name, (reduced, count) in self._seen[episode.env_id].items():
            episode.custom_metrics[name] = reduced / count if self._reductions.get(name) == "mean" else reduced
