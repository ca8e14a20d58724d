"""Remembers answers that may depend on each other in a circle, as the origins of `x` in `x = x.copy()` do."""

import collections
from collections.abc import Callable, Hashable
from typing import Any

_DEEPEST = 45  # questions within each other, so that Python's stack holds
_MOST_TRIES = 2  # for each question, so that the time stays linear in the size of a project


class Memo:
    """A question that is still open has the answer []. What was worked out from that is asked afresh later."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, list[Any]] = {}
        self._open: set[Hashable] = set()
        self._partial: dict[Hashable, list[Any]] = {}  # kept until the outermost question has its answer
        self._partial_uses = 0
        self._tries: collections.Counter[Hashable] = collections.Counter()

    def get(self, question: Hashable, work_out: Callable[[], list[Any]]) -> list[Any]:
        if question in self._answers:
            return self._answers[question]
        if question in self._open or question in self._partial or len(self._open) >= _DEEPEST:
            self._partial_uses += 1
            return self._partial.get(question, [])
        uses_before = self._partial_uses
        self._open.add(question)
        answer = work_out()
        self._open.remove(question)
        self._tries[question] += 1
        if self._open and self._partial_uses > uses_before and self._tries[question] < _MOST_TRIES:
            self._partial[question] = answer
        else:
            self._answers[question] = answer
        if not self._open:
            self._partial.clear()
        return answer
