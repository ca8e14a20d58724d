"""The `metrics_logger` that hooks get, in workers and beside the algorithm."""

import contextlib
import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Metrics, merged, unflatten
from covey.common.wording import listed
from covey.compat.ray.rllib.workers import summarize_episodes
from covey.envs.batch.episodes import REDUCTIONS, Episode
from covey.envs.batch.protocol import EpisodeSummary
from covey.store.values import plain

Key = str | tuple[Any, ...]
KINDS = (*REDUCTIONS, "ema", "lifetime_sum", "item", "item_series")
LONGEST_SERIES = 10_000


@dataclass
class _Series:
    """With a `window`, it reduces that many of the latest values. Else it reduces those since the last result."""

    reduce: str
    window: int | None = None
    ema_coeff: float = 0.01
    clears: bool = False  # with each result, whatever its kind
    values: list[Any] = field(default_factory=list)
    is_reported: bool = False

    def add(self, value: Any) -> None:
        is_lasting = not self.clears and (self.window or self.reduce in ("ema", "lifetime_sum"))
        earlier = self.values if is_lasting or not self.is_reported else []
        if earlier and self.reduce == "ema":
            earlier, value = [], earlier[0] + self.ema_coeff * (value - earlier[0])
        elif earlier and self.reduce == "lifetime_sum":
            earlier, value = [], earlier[0] + value
        earlier.append(value)
        del earlier[: -(self.window or (len(earlier) if self.reduce == "sum" else LONGEST_SERIES))]
        self.values, self.is_reported = earlier, False

    def reduced(self) -> Any:
        if self.reduce == "sum" and self.is_reported and not self.window:
            return 0
        return (
            list(self.values)
            if self.reduce == "item_series"
            else REDUCTIONS.get(self.reduce, REDUCTIONS["last"])(self.values)
        )


def _path(key: Key) -> str:
    return key if isinstance(key, str) else "/".join(map(str, key))


class MetricsLogger:
    """What is logged here appears in each result from then on. A tuple of keys nests."""

    def __init__(self) -> None:
        self._series: dict[str, _Series] = {}

    def log_value(
        self,
        key: Key,
        value: Any,
        *,
        reduce: str | None = "mean",
        window: float | None = None,
        ema_coeff: float | None = None,
        clear_on_reduce: bool | None = None,
    ) -> None:
        reduce = "item_series" if reduce is None else "ema" if ema_coeff and reduce == "mean" else reduce
        if reduce not in KINDS:
            raise ConfigError(f"log_value's reduce must be {listed(KINDS, 'or', len(KINDS))}; got {reduce!r}.")
        if reduce == "sum" and clear_on_reduce is False and not window:
            reduce = "lifetime_sum"
        window = int(window) if window and window < math.inf else None
        options = _Series(reduce, window, ema_coeff or _Series.ema_coeff, bool(clear_on_reduce))
        self._add(_path(key), options, plain(value) if reduce.startswith("item") else float(value))

    def _add(self, path: str, options: _Series, value: Any) -> None:
        self._series.setdefault(path, options).add(value)

    def log_dict(self, stats_dict: Mapping[str, Any], *, key: Key = (), **options: Any) -> None:
        for name, value in stats_dict.items():
            path = (*((key,) if isinstance(key, str) else key), name)
            if isinstance(value, Mapping):
                self.log_dict(value, key=path, **options)
            else:
                self.log_value(path, value, **options)

    @contextlib.contextmanager
    def log_time(self, key: Key, **options: Any) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.log_value(key, time.perf_counter() - started, **options)

    def set_value(self, key: Key, value: Any, **options: Any) -> None:
        self._series.pop(_path(key), None)
        self.log_value(key, value, **options)

    def delete(self, *key: Any, key_error: bool = True) -> None:
        prefix = f"{_path(key[0] if len(key) == 1 else key)}/"
        if key_error and prefix[:-1] not in self:
            raise KeyError(key)
        self._series = {path: own for path, own in self._series.items() if not f"{path}/".startswith(prefix)}

    def peek(self, key: Key = (), default: Any = None, **options: Any) -> Any:
        """The reduced value, or a dict of all under `key`."""
        if (path := _path(key)) in self._series:
            return self._series[path].reduced()
        prefix = f"{path}/" if path else ""
        below = {
            name.removeprefix(prefix): own.reduced() for name, own in self._series.items() if name.startswith(prefix)
        }
        if not below and default is None and path:
            raise ConfigError(f"Nothing has been logged under {path!r}. Give peek a default, or read the result.")
        return unflatten(below) if below or not path else default

    def __contains__(self, key: Key) -> bool:
        return any(f"{name}/".startswith(f"{_path(key)}/") for name in self._series)

    def aggregate(self, stats_dicts: Sequence[Sequence[EpisodeSummary]], *, key: Key = ()) -> None:
        """For a custom evaluation: what each worker's `get_metrics` returned."""
        metrics = summarize_episodes([episode for own in stats_dicts for episode in own])["env_runners"]
        self.log_dict(metrics, key=key, reduce="item")

    merge_and_log_n_dicts = aggregate

    def take_from(self, episodes: Sequence[EpisodeSummary], key: tuple[str, ...]) -> None:
        """What workers have logged with options that outlast the episodes of one result."""
        for episode in episodes:
            for name, (options, values) in episode.extras["logged"].items() if episode.extras else ():
                for value in () if options in REDUCTIONS else values:
                    self._add(_path((*key, name)), _Series(*json.loads(options)), value)

    def add_to(self, result: Metrics) -> None:
        if self._series:
            logged = {name: own for name, own in self.peek().items() if name != "evaluation" or name in result}
            result.update(merged({name: result[name] for name in logged if name in result}, logged))
        for series in self._series.values():
            series.is_reported = True

    def save(self) -> list[Any]:
        return [[path, asdict(series)] for path, series in self._series.items()]

    def load(self, saved: list[Any]) -> None:
        self._series = {path: _Series(**fields) for path, fields in saved}


class WorkerLogger(MetricsLogger):
    """Its values travel with the episode, and appear under env_runners/. `peek` knows this worker's own."""

    def __init__(self) -> None:
        super().__init__()
        self._logged: dict[str, tuple[str, list[Any]]] = {}
        self._has_episode = False

    def follow(self, episode: Episode) -> None:
        """What was logged before any episode goes with the first."""
        if not self._has_episode:
            episode.logged |= self._logged
        self._logged, self._has_episode = episode.logged, True

    def _add(self, path: str, options: _Series, value: Any) -> None:
        is_plain = (
            options.reduce in REDUCTIONS and not options.window and (options.reduce == "sum" or not options.clears)
        )
        how = (
            options.reduce
            if is_plain
            else json.dumps([options.reduce, options.window, options.ema_coeff, options.clears])
        )
        self._logged.setdefault(path, (how, []))[1].append(value)
        options.reduce = "lifetime_sum" if how == "sum" else options.reduce  # a worker sees no result
        super()._add(path, options, value)
