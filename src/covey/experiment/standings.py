"""Configurations in order of merit. The trials of one differ only in their seed."""

import collections
import math
import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from covey.common.nested import Metrics, as_number
from covey.search.constraints import Constraint, is_evaluated
from covey.search.crashes import Crashes, crash_prone, crashes_in
from covey.search.ranking import ranked, require_mode
from covey.store.records import SavedCheckpoint, Status, TrialRecord


@dataclass(frozen=True)
class Standing:
    trials: list[TrialRecord]  # those that have a score, best first
    score: float  # their mean
    unmet: tuple[tuple[Constraint, float], ...] = ()  # each with the mean that misses it
    is_crash_prone: bool = False  # its env crashes clearly more often than under another config
    missing: int = 0  # where trials stand by their best checkpoints: how many have none that meets the constraints

    @property
    def shortfall(self) -> float:
        return _shortfall(self.unmet)

    @property
    def parameters(self) -> dict[str, object]:
        shared = self.trials[0].parameters
        return {name: value for name, value in shared.items() if name != "seed" or len(self.trials) == 1}

    @property
    def written_parameters(self) -> dict[str, object]:
        return {self.trials[0].spellings.as_written(name): value for name, value in self.parameters.items()}


def last_value(metric: str) -> Callable[[TrialRecord], float]:
    """For a trial that stands by its best checkpoint, it gives that one's value."""
    return lambda trial: as_number(trial.judged.get(metric))


def standings(
    trials: Sequence[TrialRecord],
    score_of: Callable[[TrialRecord], float],
    mode: str,
    group_of: Callable[[TrialRecord], Hashable] = lambda trial: trial.group,
    constraints: Sequence[Constraint] = (),
    metric: str = "",
) -> list[Standing]:
    """A trial that failed is no winner, unless all did. A group that lost seeds comes after those that have more.

    Those that miss a constraint come last, the nearest first. Before them come those that are prone to crash in the
    episodes behind `metric`, which `score_of` reads.
    """
    sign, groups = require_mode(mode), collections.defaultdict(list)
    healthy = [trial for trial in trials if trial.status is not Status.ERROR] or trials
    scores = {trial: score_of(trial) for trial in sorted(healthy, key=lambda trial: trial.number)}
    for trial in ranked(scores, scores.__getitem__, mode):
        groups[group_of(trial)].append(trial)
    prone = crash_prone([crashes_in((trial.judged for trial in own), metric) for own in groups.values()])
    found = []
    for own, is_prone in zip(groups.values(), prone, strict=True):
        score = _mean([scores[trial] for trial in own])
        if math.isnan(score):
            continue
        if own[0].stands_by_best:  # the winner is one checkpoint, which must itself meet the constraints
            shortfalls = {trial: _shortfall(unmet_by([trial], constraints)) for trial in own}
            own.sort(key=shortfalls.__getitem__)
            missing = sum(map(bool, shortfalls.values()))
            found.append(Standing(own, score, unmet_by(own[:1], constraints), is_prone, missing))
        else:
            found.append(Standing(own, score, unmet_by(own, constraints), is_prone))
    return sorted(
        found, key=lambda one: (one.shortfall, one.missing, one.is_crash_prone, -len(one.trials), -sign * one.score)
    )


def _shortfall(unmet: Iterable[tuple[Constraint, float]]) -> float:
    return sum(constraint.shortfall(value) for constraint, value in unmet)


def is_crash_prone(results: Sequence[Metrics], others: Iterable[TrialRecord], metric: str) -> bool:
    """Whether the config with these latest results crashes clearly more often than one of the trials so far.

    While no other has a result, it is compared with one that never crashes. Else its score would set the bar for them.
    """
    own = crashes_in(results, metric)
    if not own.crashed:
        return False
    rivals = [crashes_in([trial.latest], metric) for trial in others]
    rivals = [rival for rival in rivals if rival.episodes] or [Crashes(0, own.episodes)]
    return crash_prone([own, *rivals])[0]


def unmet_by(trials: list[TrialRecord], constraints: Sequence[Constraint]) -> tuple[tuple[Constraint, float], ...]:
    means = ((one, _mean([one.value_in(trial.judged) for trial in trials])) for one in constraints)
    return tuple((constraint, value) for constraint, value in means if constraint.shortfall(value))


class Shown(NamedTuple):
    saved: SavedCheckpoint
    score: float | None  # None unless it is known to be this checkpoint's own


def checkpoint_to_show(
    trial: TrialRecord, metric: str, mode: str | None = None, constraints: Sequence[Constraint] = ()
) -> Shown | None:
    """The checkpoint that stands for a trial: of those that were kept, the best by `metric`. Among equals, the newest.

    It is also the newest without a `mode`, and under constraints, which only the last result is held to. So it is in a
    run of `covey.fit`, whose policy must not depend on where it was stopped and resumed.
    """
    if not trial.checkpoints:
        return None
    newest, values = trial.checkpoints[-1], trial.values(metric)
    if is_evaluated(metric):
        if trial.best_evaluated is None:
            return Shown(newest, None)
        return Shown(trial.best_evaluated, values.get(trial.best_evaluated.iteration))
    chosen = newest
    if mode and not constraints and not trial.shows_newest:
        order = ranked(reversed(trial.checkpoints), lambda saved: values.get(saved.iteration, math.nan), mode)
        chosen = order[0] if order else newest
    return Shown(chosen, values.get(chosen.iteration))


def _mean(scores: list[float]) -> float:
    return statistics.fmean(scores) if all(map(math.isfinite, scores)) else sum(scores)
