"""A run's searcher. What it suggested and was told is in the journal, and is told again on a resume."""

import inspect
import math
import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np

from covey.common.errors import ConfigError
from covey.common.global_random import GlobalRandom
from covey.common.nested import Config, Metrics, as_number, copy_containers
from covey.common.notices import notify
from covey.common.wording import brief
from covey.experiment.spec import ExperimentSpec
from covey.experiment.standings import is_crash_prone, unmet_by
from covey.search.paths import label, leaves, value_at
from covey.search.ranking import require_mode
from covey.search.searchers.base import Searcher
from covey.search.searchers.earlier import Evaluated
from covey.search.spaces import Choice
from covey.store import values
from covey.store.experiment import ExperimentWriter
from covey.store.records import Status, TrialRecord


def stored_suggestion(spec: ExperimentSpec, entry: Mapping[str, Any]) -> Config:
    """Code among a choice's options is stored by its position there."""
    suggestion: Config = values.decode(entry["values"])
    for path, _ in list(leaves(spec.space, entry["options"], spec.kind.spelling)):
        suggestion[label(path)] = value_at(spec.space, path).categories[entry["options"][label(path)]]
    return suggestion


class Proposals:
    """One suggestion serves a group: the `num_seeds` trials that differ only in their seed."""

    def __init__(self, spec: ExperimentSpec, searcher: Searcher, store: ExperimentWriter) -> None:
        self._spec, self._searcher, self._store = spec, searcher, store
        self._metric, mode = spec.goal_of(searcher)
        self._sign = require_mode(mode)
        self.suggestions: dict[int, Config] = {}  # by group
        self.is_finished = False
        self._open: set[int] = set()
        self._disowned: set[int] = set()  # the searcher suggested something else when it was asked again
        self._in_batch = 0
        searcher._goal = self._metric, mode
        self._prime()
        extras = {"num_samples": spec.num_samples, "seed": spec.search_seed}
        takes_extras = len(inspect.signature(searcher.set_search_properties).parameters) > 3
        space = spec.kind.spellings.applied_to(copy_containers(spec.space))
        searcher.set_search_properties(self._metric, mode, space, **extras if takes_extras else {})
        for entry in store.entries():
            if entry["event"] == "suggested":
                self._restore(entry)
            elif entry["event"] == "searcher_told":
                self._tell(entry["group"], as_number(entry["value"]))
        for group in sorted(self._open):  # a kill may have come before the searcher was told
            self.complete(group)

    def _prime(self) -> None:
        """A resumed search starts from the earlier results that it began with, whatever its searcher now holds."""
        events = ("searcher_primed", "suggested")
        first = next((entry for entry in self._store.entries() if entry["event"] in events), None)
        if first:
            self._searcher._earlier = [Evaluated(**point) for point in values.decode(first.get("earlier", []))]
        elif self._searcher._earlier:
            earlier = [vars(point) for point in self._searcher._earlier]
            self._store.write("searcher_primed", earlier=values.encode(earlier))

    def _id(self, group: int) -> str:
        return self._store.trial_id(group * self._spec.num_seeds)

    def _seeded(self, group: int) -> GlobalRandom:
        return GlobalRandom(np.random.SeedSequence(self._spec.search_seed, spawn_key=(group, 1)))

    def _restore(self, entry: Mapping[str, Any]) -> None:
        group, suggestion = entry["group"], stored_suggestion(self._spec, entry)
        with self._seeded(group):
            if not self._searcher.restore_suggestion(self._id(group), suggestion):
                self._disowned.add(group)
                notify(
                    f"{self._searcher} does not repeat its earlier suggestions, so it goes on without their results. "
                    "Seed it, or give it a restore_suggestion method."
                )
        self._take(group, suggestion)

    def _take(self, group: int, suggestion: Config) -> None:
        self.suggestions[group] = suggestion
        self._in_batch = self._in_batch + 1 if self._open else 1
        self._open.add(group)

    def obtain(self, group: int) -> bool:
        """Whether there is a suggestion for `group`. The searcher is asked if need be."""
        spec = self._spec
        if group in self.suggestions:
            return True
        held = self._in_batch if spec.opens_in_batches and self._open else len(self._open)
        if self.is_finished or held >= (spec.most_open or math.inf):
            return False
        with self._seeded(group):
            suggestion = self._searcher.suggest(self._id(group))
        if not isinstance(suggestion, Mapping):
            if suggestion not in (None, Searcher.FINISHED):
                raise ConfigError(f"suggest() must return a dict, None or Searcher.FINISHED; got {brief(suggestion)}.")
            self.is_finished = suggestion is not None
            return False
        options = {}
        for path, value in leaves(spec.space, suggestion, spec.kind.spelling):
            domain = value_at(spec.space, path)
            if isinstance(domain, Choice) and values.code_in(values.encode(value)) and value in domain.categories:
                options[label(path)] = domain.categories.index(value)
        self._store.write("suggested", group=group, values=values.encode(dict(suggestion)), options=options)
        self._take(group, dict(suggestion))
        return True

    def note(self, record: TrialRecord, flat: Metrics) -> None:
        if self._spec.num_seeds == 1 and record.group in self._open - self._disowned:
            self._searcher.on_trial_result(record.trial_id, flat | {"config": record.config})

    def _members(self, group: int) -> list[TrialRecord | None]:
        seeds = self._spec.num_seeds
        return [self._store.trials.get(number) for number in range(group * seeds, (group + 1) * seeds)]

    def complete(self, group: int) -> None:
        """Tell the searcher of `group` if all of its trials have ended."""
        ended = [m for m in self._members(group) if m and m.status in (Status.TERMINATED, Status.ERROR)]
        if group in self._open and len(ended) == self._spec.num_seeds:
            scores = [math.nan if member.failure else as_number(member.judged.get(self._metric)) for member in ended]
            value = statistics.fmean(scores) if all(map(math.isfinite, scores)) else math.nan
            if math.isfinite(value):
                value = self._value_after_faults(value, ended)
            self._store.write("searcher_told", group=group, value=value)
            self._tell(group, value)

    def _value_after_faults(self, value: float, members: list[TrialRecord]) -> float:
        """The worst score so far, for a config that is prone to crash or that training left beyond its constraints.

        Told of a failure, a searcher learns nothing.
        """
        trials = self._store.trials.values()
        others = (trial for trial in trials if trial not in members)
        misses = self._spec.judges_checkpoints and unmet_by(members, self._spec.conditions)
        if not (misses or is_crash_prone([member.latest for member in members], others, self._metric)):
            return value
        scores = [as_number(trial.judged.get(self._metric)) for trial in trials]
        return min(filter(math.isfinite, scores), key=lambda score: self._sign * score)

    def _tell(self, group: int, value: float) -> None:
        self._open.remove(group)
        first, result = self._members(group)[0], None
        if first and math.isfinite(value) and group not in self._disowned:
            result = first.latest | {self._metric: value, "config": first.config}
        self._searcher.on_trial_complete(self._id(group), result=result, error=result is None)
