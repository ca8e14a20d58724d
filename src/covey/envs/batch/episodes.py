"""An episode as callbacks see it. None of this exists unless something observes episodes."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from covey.common.errors import ConfigError
from covey.common.nested import flatten
from covey.common.notices import notify
from covey.common.wording import suggestion
from covey.envs.info_tallies import InfoTallies, WantedInfo
from covey.store.values import LARGEST_ARRAY, plain

REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "last": lambda values: values[-1],
    "mean": statistics.fmean,
    "sum": sum,
    "min": lambda values: float(np.min(values)),  # Python's own pass over NaN, unless it comes first
    "max": lambda values: float(np.max(values)),
}


KEPT_BYTES, LEAST_KEPT_STEPS = 2**27, 10_000  # of an episode's observations, infos and actions: it may never end
STEP_BYTES = 600  # a guess, besides the observation's own


class _History:
    """The items of one episode, of which the oldest may have been dropped. Asking for those is an error."""

    def __init__(self, what: str, items: list[Any], kept: float) -> None:
        self._what, self.items, self._kept, self._dropped = what, items, kept, 0

    def add(self, item: Any) -> None:
        self.items.append(item)
        if len(self.items) > 2 * self._kept:
            del self.items[: int(self._kept)]
            self._dropped += int(self._kept)

    def pick(self, indices: Any) -> Any:
        if isinstance(indices, list):
            return [self.pick(index) for index in indices]
        places = range(self._dropped + len(self.items))[slice(None) if indices is None else indices]
        asked = [places] if isinstance(places, int) else places
        if asked and min(asked[0], asked[-1]) < self._dropped:
            raise ConfigError(
                f"This episode is so long that its first {self._dropped:,} {self._what} are no longer kept. Ask for "
                "the latest, as with slice(-100, None), or collect what you need in on_episode_step."
            )
        picked = [self.items[place - self._dropped] for place in asked]
        return picked[0] if isinstance(places, int) else picked


class Episode:
    """It answers to the method names of both generations of RLlib's episode classes."""

    def __init__(self, episode_id: int, env_id: int, observation: Any, info: Any, row_bytes: int | None) -> None:
        """Without `row_bytes`, the size of an observation, nobody asks for more than the last step."""
        self.episode_id, self.id_, self.env_id = episode_id, str(episode_id), env_id
        self.user_data: dict[str, Any] = {}
        self.custom_data = self.user_data
        self.custom_metrics: dict[str, Any] = {}
        self.metrics_from_info: set[str] = set()  # the names in custom_metrics that no callback has put there
        self.hist_data: dict[str, list[float]] = {}
        self.media: dict[str, Any] = {}
        self.logged: dict[str, tuple[str, list[float]]] = {}  # by key: the reduction and the values
        self.is_terminated = self.is_truncated = False
        self.total_reward, self.length = 0.0, 0
        kept = max(LEAST_KEPT_STEPS, KEPT_BYTES // (row_bytes + STEP_BYTES)) if row_bytes else 1
        self._keep: Callable[[Any], Any] = _copied if row_bytes else lambda value: value
        self._observations = _History("observations", [self._keep(observation)], kept)
        self._infos, self._actions = _History("infos", [self._keep(info)], kept), _History("actions", [], kept)
        self._rewards = _History("rewards", [], math.inf if row_bytes else 1)

    def add_step(self, action: Any, observation: Any, reward: float, info: Any) -> None:
        self.length += 1
        self.total_reward += reward
        self._observations.add(self._keep(observation))
        self._infos.add(self._keep(info))
        self._actions.add(action)
        self._rewards.add(reward)

    def last_step(self) -> tuple[Any, Any, float, Any, Any]:
        """Its observation, action and reward, and the observation and the info that followed."""
        before, after = self._observations.items[-2:]
        return before, self._actions.items[-1], self._rewards.items[-1], after, self._infos.items[-1]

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
        return self._observations.pick(indices)

    def get_infos(self, indices: Any = None) -> Any:
        return self._infos.pick(indices)

    def get_actions(self, indices: Any = None) -> Any:
        return self._actions.pick(indices)

    def get_rewards(self, indices: Any = None) -> Any:
        return self._rewards.pick(indices)

    def add_temporary_timestep_data(self, key: str, data: Any) -> None:
        self.user_data.setdefault(key, []).append(data)

    def get_temporary_timestep_data(self, key: str) -> Any:
        return self.user_data[key]

    def last_observation_for(self, agent_id: Any = None) -> Any:
        return self._observations.items[-1]

    last_raw_obs_for = last_observation_for

    def last_info_for(self, agent_id: Any = None) -> Any:
        return self._infos.items[-1]

    def last_action_for(self, agent_id: Any = None) -> Any:
        return self._actions.items[-1] if self.length else None

    def last_reward_for(self, agent_id: Any = None) -> float:
        return self._rewards.items[-1] if self.length else 0.0

    def _latest_infos(self) -> list[tuple[str, Any]]:
        """Each with the prefix for the names of its numbers."""
        return [("", self._infos.items[-1])]

    def extras(self) -> dict[str, Any]:
        metrics = {}
        for name, value in flatten(self.custom_metrics).items():
            try:
                metrics[name] = float(np.mean(value))
            except (TypeError, ValueError):
                raise ConfigError(f"episode.custom_metrics[{name!r}] must be a number; got {value!r}.") from None
        # As in RLlib, a callback gives NaN for a metric that does not apply. An env's NaN stays, and spoils the mean.
        undefined = [name for name in metrics if math.isnan(metrics[name]) and name not in self.metrics_from_info]
        for name in undefined:
            del metrics[name]
        extras = {"custom_metrics": metrics, "hist_data": plain(self.hist_data), "logged": plain(self.logged)}
        if undefined:
            extras["undefined"] = undefined
        return extras | ({"media": self._plain_media()} if self.media else {})

    def _plain_media(self) -> dict[str, Any]:
        media: dict[str, Any] = plain(self.media)
        for (name, stored), given in zip(media.items(), self.media.values(), strict=True):
            if isinstance(stored, str) and not isinstance(given, str):
                notify(
                    f"episode.media[{name!r}] is left out of results, which hold text, numbers and arrays of up to "
                    f"{LARGEST_ARRAY:,} values. Save it from the callback, and put its path there."
                )
        return media


def _copied(value: Any) -> Any:
    """Many envs fill the same array or dict at every step."""
    if type(value) is np.ndarray:
        return value.copy()
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return type(value)(map(_copied, value)) if type(value) in (list, tuple) else value


class EpisodeObserver(Protocol):
    """Each worker has observers of its own."""

    def on_env_created(self, env: Any, env_index: int) -> None: ...

    def on_start(self, episode: Episode) -> None: ...

    def on_step(self, episode: Episode) -> None: ...

    def on_end(self, episode: Episode) -> None: ...


class InfoMetrics:
    """Turns numbers in the env's `info` into custom metrics: all of them, or those named."""

    def __init__(self, wanted: Mapping[str, str] | Sequence[str] | bool) -> None:
        self.wanted = WantedInfo(wanted)
        self._tallies: dict[int, InfoTallies] = {}  # by env
        self._is_checked = self.wanted.takes_all

    def point_out_lacking(self, found: Sequence[str], offered: Sequence[str]) -> None:
        self._is_checked = True
        for name in sorted(self.wanted.keys):
            if not any(f"/{own}".endswith(f"/{name}") for own in found):
                notify(
                    f"info_metrics names {name!r}, but the first episode's info had no such number."
                    f"{suggestion(name, offered)}",
                    f"info {name}",
                )

    def on_env_created(self, env: Any, env_index: int) -> None:
        pass

    def on_start(self, episode: Episode) -> None:
        self._tallies[episode.env_id] = InfoTallies(self.wanted)

    def on_step(self, episode: Episode) -> None:
        self._tallies[episode.env_id].add(episode._latest_infos())

    def on_end(self, episode: Episode) -> None:
        tallies = self._tallies[episode.env_id]
        if not self._is_checked:
            offered = [name for _, info in episode._latest_infos() for name in flatten(info or {})]
            self.point_out_lacking([prefix + key for prefix, key in tallies.tallies], offered)
        metrics = tallies.metrics()
        episode.custom_metrics.update(metrics)
        episode.metrics_from_info = set(metrics)
