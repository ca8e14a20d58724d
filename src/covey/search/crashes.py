"""Which trials crash so often that their scores cannot be trusted.

A score already counts each crashed episode as a bad one. But it cannot know how bad: a trial whose env raises early in
every hard episode never shows what those cost. Such a trial therefore ranks behind the others, whatever its score.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from covey.common.nested import Metrics, as_number
from covey.search.constraints import EVALUATION, stage_of

CRASHED, SCORED, CUT = "num_crashed_episodes", "num_scored_episodes", "num_cut_episodes"
CRASHED_IN_ALL = "num_crashed_episodes_lifetime"
MISSING = "num_episodes_without"  # under it, by custom metric: the scored episodes that have no value for it
SIGNIFICANCE = 0.05


class Crashes(NamedTuple):
    crashed: int
    episodes: int


def count_in(flat: Metrics, key: str) -> int:
    """The count under `key` in a flattened result, or 0 if there is none."""
    value = as_number(flat.get(key))
    if not math.isfinite(value):
        return 0
    return max(0, int(value))


def crashes_in(results: Iterable[Metrics], metric: str) -> Crashes:
    """Of the latest training and evaluation episodes of one config, given as a flattened result for each seed.

    Both kinds count as evidence, but only if some of the episodes behind `metric` itself have crashed.
    """
    stage = stage_of(metric)
    crashed = episodes = crashed_in_stage = 0
    for flat in results:
        crashed += count_in(flat, CRASHED) + count_in(flat, EVALUATION + CRASHED)
        episodes += count_in(flat, SCORED) + count_in(flat, EVALUATION + SCORED)
        crashed_in_stage += count_in(flat, stage + CRASHED)
    if not crashed_in_stage:
        return Crashes(0, episodes)
    return Crashes(min(crashed, episodes), episodes)


def crash_prone(configs: Sequence[Crashes]) -> list[bool]:
    """For each config, whether it crashes clearly more often than the one that crashes least.

    An env that fails now and then under every config must not decide the ranking by luck. So this is Fisher's exact
    test, corrected for the number of configs.
    """
    known = [config for config in configs if config.episodes]
    if len(known) < 2:
        return [False] * len(configs)
    cleanest = min(known, key=lambda config: (config.crashed + 1) / (config.episodes + 2))
    level = SIGNIFICANCE / (len(known) - 1)
    return [config.crashed > 0 and chance_of_as_many(config, cleanest) < level for config in configs]


def chance_of_as_many(first: Crashes, second: Crashes) -> float:
    """The chance that `first` gets at least its number of all the crashes, if both crash at the same rate."""
    crashed = first.crashed + second.crashed
    log_total = _log_choose(first.episodes + second.episodes, crashed)
    chance = 0.0
    for count in range(first.crashed, min(crashed, first.episodes) + 1):
        log_ways = _log_choose(first.episodes, count) + _log_choose(second.episodes, crashed - count)
        chance += math.exp(log_ways - log_total)
    return chance


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
