"""Which checkpoint leads, allowing for the luck in its episodes, and where it came from."""

import math
import statistics
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from covey.autotune.course import EPISODE_STEPS
from covey.common.nested import Metrics, as_number, flatten
from covey.experiment.episode_values import episode_count, episode_values, spread_of
from covey.search.constraints import EVALUATION
from covey.search.crashes import CUT
from covey.search.ranking import require_mode
from covey.search.statistics import unseen_share
from covey.store.experiment import StoredExperiment
from covey.store.records import SavedCheckpoint, TrialRecord

CLEARLY, PROBABLY = 2.0, 1.0  # standard errors
Ranking = tuple[str, str]  # a result key and a mode


class Candidate(NamedTuple):
    trial: TrialRecord
    saved: SavedCheckpoint

    def result(self) -> Metrics:
        return next(row for row in self.trial.history() if row["training_iteration"] == self.saved.iteration)

    @property
    def score(self) -> float:
        """By the metric alone, with its sign such that higher is better."""
        return self.saved.merit[-1]


def best_checkpoint(trials: Iterable[TrialRecord], iteration: int | None = None) -> Candidate | None:
    """Of all that were evaluated, or of one round's. Among equals the newest, and then the better in training."""

    def order(one: Candidate) -> tuple[Any, ...]:
        training = one.trial.latest.get("episode_reward_mean")
        return one.saved.merit, one.saved.iteration, training if training == training else -math.inf

    found = (Candidate(trial, saved) for trial in trials for saved in trial.checkpoints if saved.merit)
    return max((one for one in found if iteration in (None, one.saved.iteration)), key=order, default=None)


def _gaps(first: Metrics, second: Metrics, metric: str) -> list[float]:
    """The first evaluation's values less the second's, in the episodes that both have played."""
    flats = [flatten(result, skip="config") for result in (first, second)]
    ours, theirs = (episode_values(flat, EVALUATION, metric) for flat in flats)
    if [len(ours), len(theirs)] != [episode_count(flat, EVALUATION) for flat in flats]:
        return []  # some lack a value, so the two do not line up
    return [one - other for one, other in zip(ours, theirs, strict=False)]


def noise_between(first: Metrics, second: Metrics, metric: str) -> float:
    """The standard error of the difference between two evaluations on the same episodes."""
    gaps = _gaps(first, second, metric)
    if len(gaps) > 1:
        return float(np.std(gaps, ddof=1)) / math.sqrt(len(gaps))
    if gaps:
        return math.inf
    if not metric.startswith(EVALUATION):
        return 50.0  # of a rating, in Elo points
    flats = [flatten(result, skip="config") for result in (first, second)]
    spreads = [spread for flat in flats if (spread := spread_of(flat, metric))]
    deviation = max((most - least for _, least, most in spreads), default=0.0) / 4
    return deviation * math.sqrt(2 / max(1, min(episode_count(flat, EVALUATION) for flat in flats)))


def _unseen_loss(result: Metrics, episodes: int) -> float:
    """How much of an evaluation's mean may be the luck of not meeting the worst episode of its round's training."""
    flat = flatten(result, skip="config")
    depth = as_number(flat.get(f"{EVALUATION}episode_reward_min")) - as_number(flat.get("episode_reward_min"))
    # The worst of many more episodes always lies somewhat lower, also where there is no rare loss.
    depth -= CLEARLY * float(np.std(episode_values(flat, EVALUATION, f"{EVALUATION}episode_reward_mean")))
    if not depth > 0:
        return 0.0
    return depth * unseen_share(episodes)


def _was_cut_sooner(first: Metrics, second: Metrics) -> bool:
    """Whether the first evaluation cut episodes sooner than the second would, which hides part of their cost."""
    limit, other_limit = (result.get("config", {}).get(EPISODE_STEPS, math.inf) for result in (first, second))
    return bool(first.get("evaluation", {}).get(CUT) and limit < other_limit)


def unless_beaten(
    favoured: Candidate | None, other: Candidate | None, ranking: Ranking, margin: float = CLEARLY
) -> Candidate | None:
    """`favoured`, unless the other leads by `margin` standard errors, and misses no constraint by more."""
    if not (favoured and other) or favoured == other:
        return favoured or other
    (metric, mode), results = ranking, (other.result(), favoured.result())
    if _was_cut_sooner(*results) or other.saved.merit[0] < favoured.saved.merit[0]:
        return favoured
    lead = other.score - favoured.score
    gaps = _gaps(*results, metric)
    if gaps:  # one may have played more episodes than the other
        lead = require_mode(mode) * statistics.fmean(gaps)
    if gaps and ranking == (f"{EVALUATION}episode_reward_mean", "max"):
        lead -= _unseen_loss(results[0], len(gaps))
    return other if lead > margin * noise_between(*results, metric) else favoured


def leader_of(trials: list[TrialRecord], iteration: int, ranking: Ranking) -> Candidate | None:
    """The round's best, unless an earlier one is better beyond doubt. Going back on noise would stall learning."""
    return unless_beaten(best_checkpoint(trials, iteration), best_checkpoint(trials), ranking)


def winner_of(trials: list[TrialRecord], ranking: Ranking) -> Candidate | None:
    """The last round's best, since the highest of many noisy scores is partly luck. But constraints come first.

    An earlier one needs a smaller lead than between rounds, since no learning is lost by going back now.
    """
    last = max((saved.iteration for trial in trials for saved in trial.checkpoints if saved.merit), default=0)
    best = best_checkpoint(trials)
    leader = unless_beaten(best_checkpoint(trials, last), best, ranking, PROBABLY)
    if not (leader and best):
        return best
    if leader.saved.merit[:-1] >= best.saved.merit[:-1] or _was_cut_sooner(best.result(), leader.result()):
        return leader
    return best


def is_catching_up(behind: Candidate, ahead: Candidate, interval: int, ranking: Ranking) -> bool:
    """Whether two more rounds like its last would close the gap. A slow starter may go furthest in the end."""
    (metric, mode), gains = ranking, []
    for candidate in (behind, ahead):
        rows = {row["training_iteration"]: row for row in candidate.trial.history()}
        last, before = rows[max(rows)], rows.get(max(rows) - interval)
        if before is None:
            return False
        gain = as_number(flatten(last, skip="config").get(metric)) - as_number(
            flatten(before, skip="config").get(metric)
        )
        is_clear = require_mode(mode) * gain > CLEARLY * noise_between(last, before, metric)
        gains.append(abs(gain) if is_clear else 0.0)
    return gains[0] > 0 and 2 * (gains[0] - gains[1]) > ahead.score - behind.score


def ancestry(stored: StoredExperiment, candidate: Candidate) -> Iterator[tuple[TrialRecord, int]]:
    """The trial and the number of each iteration that made its weights, from the last to the first."""
    trial, iteration = candidate.trial, candidate.saved.iteration
    while iteration:
        yield trial, iteration
        iteration -= 1
        for step in reversed(trial.lineage):
            if step.iteration == iteration and step.donor is not None:
                trial, iteration = stored.trials[step.donor], step.donor_iteration
                break


def origin_of(stored: StoredExperiment, candidate: Candidate) -> int:
    """The number of the trial in which its weights began, and whose recipe it therefore has."""
    *_, (first, _) = ancestry(stored, candidate)
    return first.number
