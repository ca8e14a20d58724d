"""From played episodes to rows of figures: the return, the length, and a number for each KPI."""

import math
from collections.abc import Iterable, Mapping, Sequence

from covey.common.errors import ConfigError
from covey.common.measures import Measure, doubt_about, last_may_not_be_total, parse_measure
from covey.common.wording import listed, suggestion
from covey.envs.durations import STEP_DURATION
from covey.envs.info_tallies import WantedInfo
from covey.evaluation.playing import PlayedEpisode
from covey.report.evaluation import ERROR, LABELS, LENGTH, RETURN, Row


class Figures:
    """Every number in `info` is a KPI, by the reduction that `wanted` states, or else by its last value.

    The measures among `names` are KPIs too, if any episode has had their key, or if that is among `known_keys`.
    """

    def __init__(
        self,
        episodes: Sequence[PlayedEpisode],
        wanted: WantedInfo,
        names: Iterable[str] = (),
        known_keys: Iterable[str] = (),
    ) -> None:
        self.measures: dict[str, Measure] = {}  # by the KPI's name
        self.keys = set(known_keys)  # of info, with and without an agent's name
        self._episodes, self._places = episodes, dict[str, tuple[str, str]]()
        self._stated: set[str] = set()
        for prefix, key in dict.fromkeys(place for episode in episodes for place in episode.info.tallies):
            name = prefix + key
            self.keys |= {key, prefix + key}
            if key == episodes[0].duration_key == STEP_DURATION and key not in wanted.keys:
                continue  # the user has not put it there
            if name in (*LABELS, ERROR, RETURN, LENGTH):
                name = f"info/{name}"
            self.measures[name] = Measure(wanted.reduction_of(key, prefix) or "last", prefix + key)
            self._places[name] = prefix, key
            if {key, prefix + key} & wanted.stated.keys():
                self._stated.add(name)
            elif key == episodes[0].duration_key:
                self.measures[name] = Measure("sum", prefix + key)
                self._stated.add(name)
        for name in (*wanted.measures, *names):
            measure = parse_measure(name)
            if measure is None and name in wanted.stated and name not in self.measures:
                measure = Measure(wanted.stated[name], name)  # of all agents together
            if measure and measure.key in self.keys:
                self.measures[name] = measure

    def _value(self, episode: PlayedEpisode, name: str) -> float | None:
        measure = self.measures[name]
        if name not in self._places:
            return episode.info.value(measure)
        tally = episode.info.tallies.get(self._places[name])
        if tally is None:
            return 0.0 if measure.reduction == "sum" else None
        return tally.reduced(measure.reduction)

    def row(self, player: str, episode: PlayedEpisode) -> Row:
        """It lacks the KPIs that have no finite value in this episode."""
        row: Row = {"player": player, "episode": episode.number, "seed": episode.seed}
        row |= {RETURN: episode.score, LENGTH: episode.summary.length}
        for name in self.measures:
            value = self._value(episode, name)
            if value is not None and math.isfinite(value):
                row[name] = value
        if episode.error:
            row[ERROR] = episode.error
        return row

    def doubts(self) -> dict[str, str]:
        """By name, why a KPI's last value may not stand for its episode."""
        found = {}
        for name, place in self._places.items():
            traces = [episode.info.tallies[place].trace for episode in self._episodes if place in episode.info.tallies]
            if name not in self._stated and last_may_not_be_total(traces):
                found[name] = doubt_about(self.measures[name].key, traces)
        return found

    def running_totals(self) -> list[str]:
        """The KPIs that these episodes have shown to be running totals."""
        doubts, found = self.doubts(), []
        for name, place in self._places.items():
            tallies = (episode.info.tallies.get(place) for episode in self._episodes)
            if name not in doubts and any(tally and not tally.trace.is_given_once for tally in tallies):
                found.append(name)
        return found

    def require_usable(self, names: Iterable[str], has_seen_an_end: bool = True) -> None:
        """Refuse a name that is ambiguous, or that no episode has had. One may yet come with an episode's end."""
        doubts, offered = self.doubts(), [RETURN, LENGTH, *self.measures]
        for name in names:
            if name in doubts:
                raise ConfigError(doubts[name])
            if name not in offered and has_seen_an_end:
                key = measure.key if (measure := parse_measure(name)) else name
                if name in self.keys:
                    raise ConfigError(f"Each agent has its own {name!r}. Write sum({name}), or AGENT/{name} for one's.")
                hint = f" Write {key} alone." if key in (RETURN, LENGTH) else suggestion(key, offered)
                raise ConfigError(
                    f"The env's info has no number {key!r}.{hint} There are {listed(map(repr, offered), most=20)}."
                )


def wanted_info(*options: Mapping[str, str] | Sequence[str] | bool) -> WantedInfo:
    """What several values of `info_metrics` ask for together. A later one's reduction replaces an earlier one's."""
    joined: dict[str, str] = {}
    for option in options:
        wanted = WantedInfo(option)
        joined |= {name: measure.reduction for name, measure in wanted.measures.items()} | wanted.stated
    return WantedInfo(joined)
