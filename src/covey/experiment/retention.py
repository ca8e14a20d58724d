"""Which of a trial's checkpoints may go."""

import dataclasses
import heapq
import math
import re
from collections.abc import Iterable

from covey.common.errors import ConfigError
from covey.experiment.spec import CheckpointRules, ExperimentSpec
from covey.search.catalogue import own_goal
from covey.search.constraints import is_evaluated
from covey.search.ranking import require_mode
from covey.store.experiment import ExperimentWriter, StoredExperiment
from covey.store.records import SavedCheckpoint

_LOWER_IS_BETTER = frozenset(
    {"loss", "error", "err", "cost", "regret", "mse", "rmse", "mae", "mape", "nll", "logloss", "perplexity", "ppl"}
)


def following_goal(spec: ExperimentSpec) -> CheckpointRules:
    """The spec's checkpoint rules, with what the user left open taken from the metric and the mode."""
    rules = spec.checkpoints
    if rules.score_key and rules.order_is_open:
        return dataclasses.replace(rules, score_mode=_mode_for(rules.score_key, spec) or "max")
    # The best evaluated checkpoint stays in any case.
    if rules.keep and not rules.score_key and spec.metric and spec.ranking and not is_evaluated(spec.metric):
        metric, mode = spec.ranking
        return dataclasses.replace(rules, score_key=metric, score_mode=mode, order_is_open=True, by_age=True)
    return rules


def _mode_for(key: str, spec: ExperimentSpec) -> str | None:
    """Which way `key` is better, if the run, its scheduler or its searcher says so."""
    if spec.ranking and spec.ranking[0] in (key, "_metric"):  # the second is a mode that came without a metric
        return spec.ranking[1]
    for chooser in (spec.scheduler, spec.searcher):
        if chooser and own_goal(chooser)[0] == key:
            return spec.goal_of(chooser)[1]
    return None


def require_clear_order(spec: ExperimentSpec) -> None:
    """Refuse to keep the highest values of what looks like a loss, unless the user has asked for that."""
    rules, key = spec.checkpoints, spec.checkpoints.score_key
    if not (key and rules.keep and rules.order_is_open) or rules.score_mode == "min" or _mode_for(key, spec):
        return
    words = set(re.findall("[a-z]+", key.lower()))
    if words & _LOWER_IS_BETTER and not words & {"neg", "negative"}:
        raise ConfigError(
            f"Nothing says whether a lower or a higher {key} is better, so the best checkpoints might be deleted. Give "
            f"checkpoint_score_order='min' or 'max' in the checkpoint config, or write the score as 'min-{key}'."
        )


def as_stored(spec: ExperimentSpec, stored: StoredExperiment) -> CheckpointRules:
    """A stored run keeps checkpoints by the order that it stored, unless the user now says something else."""
    rules, before = spec.checkpoints, stored.settings["checkpoints"]
    was_by_age = before.get("by_age", False)
    named_before = None if was_by_age else before["score_key"]
    named_now = None if rules.by_age else rules.score_key
    has_same_goal = tuple(stored.settings.get("ranking") or ()) == tuple(spec.ranking or ())
    if rules.order_is_open and before["keep"] and named_now == named_before and has_same_goal:
        order = {"score_key": before["score_key"], "score_mode": before["score_mode"], "by_age": was_by_age}
        return dataclasses.replace(rules, **order, order_is_open=False)
    return rules


def rescore(store: ExperimentWriter, key: str) -> None:
    """Give the stored checkpoints their scores by a new key, so that they can be compared with those to come."""
    for record in store.trials.values():
        scores = record.values(key)
        for saved in list(record.checkpoints):
            score = scores.get(saved.iteration, math.nan)
            facts = saved.is_recovery, saved.is_complete, saved.merit
            store.add_checkpoint(record, saved.path, saved.iteration, score, *facts)


class Retention:
    """It is told of each checkpoint once, so that a save costs the same however many are kept."""

    def __init__(self, rules: CheckpointRules, checkpoints: Iterable[SavedCheckpoint]) -> None:
        self._rules = rules
        self._wanted: list[tuple[bool, float, int, SavedCheckpoint]] = []  # a heap, with the first to go on top
        self._unwanted: list[SavedCheckpoint] = []
        self.best: SavedCheckpoint | None = None  # of those that were evaluated
        self._best_scored: SavedCheckpoint | None = None  # under `by_age`
        for saved in checkpoints:
            self.add(saved)

    def add(self, saved: SavedCheckpoint) -> None:
        rules, sign = self._rules, require_mode(self._rules.score_mode)
        if saved.merit and not (self.best and self.best.merit > saved.merit):
            self.best = saved
        if saved.is_recovery:
            self._unwanted.append(saved)
        elif rules.keep:
            has_score = bool(rules.score_key) and not math.isnan(saved.score)
            if has_score and not rules.by_age:
                heapq.heappush(self._wanted, (True, sign * saved.score, saved.iteration, saved))
            else:
                heapq.heappush(self._wanted, (False, 0.0, saved.iteration, saved))
                if has_score and not (self._best_scored and sign * self._best_scored.score > sign * saved.score):
                    self._best_scored = saved
            if len(self._wanted) > rules.keep:
                self._unwanted.append(heapq.heappop(self._wanted)[-1])

    def take_expendable(self, checkpoints: list[SavedCheckpoint], is_finished: bool) -> list[SavedCheckpoint]:
        """The newest and the best stay. While the trial runs, so does the last but one, in case of damage."""
        newest = checkpoints[-1 if is_finished else -2 :]
        spared = {saved.path for saved in (*newest, self.best, self._best_scored) if saved}
        expendable = [saved for saved in self._unwanted if saved.path not in spared]
        self._unwanted = [saved for saved in self._unwanted if saved.path in spared]
        return expendable
