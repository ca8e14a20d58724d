"""Which of a trial's checkpoints may go."""

import heapq
import math
from collections.abc import Iterable

from covey.experiment.spec import CheckpointRules
from covey.search.ranking import require_mode
from covey.store.records import SavedCheckpoint


class Retention:
    """It is told of each checkpoint once, so that a save costs the same however many are kept."""

    def __init__(self, rules: CheckpointRules, checkpoints: Iterable[SavedCheckpoint]) -> None:
        self._rules = rules
        self._wanted: list[tuple[bool, float, int, SavedCheckpoint]] = []  # a heap, with the first to go on top
        self._unwanted: list[SavedCheckpoint] = []
        self.best: SavedCheckpoint | None = None  # of those that were evaluated
        for saved in checkpoints:
            self.add(saved)

    def add(self, saved: SavedCheckpoint) -> None:
        rules = self._rules
        if saved.merit and not (self.best and self.best.merit > saved.merit):
            self.best = saved
        if saved.is_recovery:
            self._unwanted.append(saved)
        elif rules.keep:
            has_score = bool(rules.score_key) and not math.isnan(saved.score)
            score = require_mode(rules.score_mode) * saved.score if has_score else 0.0
            heapq.heappush(self._wanted, (has_score, score, saved.iteration, saved))
            if len(self._wanted) > rules.keep:
                self._unwanted.append(heapq.heappop(self._wanted)[-1])

    def take_expendable(self, checkpoints: list[SavedCheckpoint], is_finished: bool) -> list[SavedCheckpoint]:
        """The newest and the best evaluated stay. While it runs, so does the last but one, in case of damage."""
        spared = {saved.path for saved in (*checkpoints[-1 if is_finished else -2 :], self.best) if saved}
        expendable = [saved for saved in self._unwanted if saved.path not in spared]
        self._unwanted = [saved for saved in self._unwanted if saved.path in spared]
        return expendable
