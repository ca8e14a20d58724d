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
        for saved in checkpoints:
            self.add(saved)

    def add(self, saved: SavedCheckpoint) -> None:
        rules = self._rules
        if saved.is_recovery:
            self._unwanted.append(saved)
        elif rules.keep:
            has_score = bool(rules.score_key) and not math.isnan(saved.score)
            score = require_mode(rules.score_mode) * saved.score if has_score else 0.0
            heapq.heappush(self._wanted, (has_score, score, saved.iteration, saved))
            if len(self._wanted) > rules.keep:
                self._unwanted.append(heapq.heappop(self._wanted)[-1])

    def take_expendable(self, checkpoints: list[SavedCheckpoint], is_finished: bool) -> list[SavedCheckpoint]:
        """The newest always stays. So does the one before it while the trial runs, in case the newest is damaged."""
        spared = {saved.path for saved in checkpoints[-1 if is_finished else -2 :]}
        expendable = [saved for saved in self._unwanted if saved.path not in spared]
        self._unwanted = [saved for saved in self._unwanted if saved.path in spared]
        return expendable
