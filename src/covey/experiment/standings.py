"""Configurations in order of merit. The trials of one differ only in their seed."""

import collections
import math
import statistics
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from covey.common.nested import as_number
from covey.search.ranking import ranked, require_mode
from covey.store.records import Status, TrialRecord


@dataclass(frozen=True)
class Standing:
    trials: list[TrialRecord]  # those that have a score, best first
    score: float  # their mean

    @property
    def parameters(self) -> dict[str, object]:
        shared = self.trials[0].parameters
        return {name: value for name, value in shared.items() if name != "seed" or len(self.trials) == 1}

    @property
    def written_parameters(self) -> dict[str, object]:
        return {self.trials[0].spellings.as_written(name): value for name, value in self.parameters.items()}


def last_value(metric: str) -> Callable[[TrialRecord], float]:
    return lambda trial: as_number(trial.latest.get(metric))


def standings(
    trials: Sequence[TrialRecord],
    score_of: Callable[[TrialRecord], float],
    mode: str,
    group_of: Callable[[TrialRecord], Hashable] = lambda trial: trial.group,
) -> list[Standing]:
    """A trial that failed is no winner, unless all did. A group that lost seeds comes after those that have more."""
    sign, groups = require_mode(mode), collections.defaultdict(list)
    healthy = [trial for trial in trials if trial.status is not Status.ERROR] or trials
    scores = {trial: score_of(trial) for trial in sorted(healthy, key=lambda trial: trial.number)}
    for trial in ranked(scores, scores.__getitem__, mode):
        groups[group_of(trial)].append(trial)
    found = [Standing(group, _mean([scores[trial] for trial in group])) for group in groups.values()]
    return sorted((s for s in found if not math.isnan(s.score)), key=lambda s: (-len(s.trials), -sign * s.score))


def _mean(scores: list[float]) -> float:
    return statistics.fmean(scores) if all(map(math.isfinite, scores)) else sum(scores)
