"""From the numbers in each step's `info` to a cost for each limit.

Over an episode, the costs add up to the limit's figure, less a constant, and with the sign that makes less better.
So a step is charged what it adds to a sum, or by how much it moves a last value or an extreme. A mean is the exception:
each value is charged its distance from the bound, so the costs add up to 0 just where the mean is at the bound.
"""

import math
from collections.abc import Sequence

from covey.common.errors import EnvError
from covey.envs.batch.episodes import Episode
from covey.envs.info_tallies import InfoTallies, WantedInfo
from covey.rl.limits.limit import Limit


class CostMeter:
    """It follows the episodes of one worker. With several agents, a step's cost is that of all of them together."""

    def __init__(self, limits: Sequence[Limit]) -> None:
        self._limits = [(limit, limit.measure) for limit in limits]
        self._wanted = WantedInfo([limit.name for limit in limits if limit.measure])
        self._tallies: dict[int, InfoTallies] = {}  # by env
        self._totals: dict[int, list[float]] = {}

    def begin(self, episode: Episode) -> None:
        self._tallies[episode.env_id] = InfoTallies(self._wanted)
        self._totals[episode.env_id] = [0.0] * len(self._limits)

    def costs_of_step(self, episode: Episode) -> list[float]:
        """Call it once after each step."""
        tallies, before = self._tallies[episode.env_id], self._totals[episode.env_id]
        tallies.add(episode._latest_infos())
        totals = []
        for limit, measure in self._limits:
            if measure is None:
                total = float(episode.length)
            elif measure.reduction == "sum":
                total = sum(tally.sum for tally in tallies.of(measure.key))
            elif measure.reduction == "mean":
                total = sum(tally.sum - tally.count * limit.bound for tally in tallies.of(measure.key))
            else:
                # Counted from the bound, a value that comes only at the end gives no reason to put the end off.
                value = tallies.value(measure)
                total = 0.0 if value is None else value - limit.bound
            if not math.isfinite(total):
                raise EnvError(f"The constraint {limit} needs finite numbers, and the env's info has given {total}.")
            totals.append(limit.sign * total)
        self._totals[episode.env_id] = totals
        return [now - earlier for now, earlier in zip(totals, before, strict=True)]

    def end(self, episode: Episode) -> None:
        """Put the figures among the episode's metrics, where the multipliers and the results find them."""
        metrics = self._tallies[episode.env_id].metrics()
        episode.custom_metrics.update(metrics)
        episode.metrics_from_info |= set(metrics)
