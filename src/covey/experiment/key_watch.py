"""Keys that only user code can report are looked for in the first result that could hold them."""

import math
from collections.abc import Iterator

from covey.common.errors import ConfigError
from covey.common.measures import Measure, doubt_about, lacking_key, last_may_not_be_total
from covey.common.nested import Metrics, as_number
from covey.common.notices import Notice
from covey.common.wording import counted
from covey.experiment.episode_values import episode_count, traces_in
from covey.experiment.plan import can_stop_without
from covey.experiment.protocol import Description
from covey.experiment.result_keys import not_reported
from covey.experiment.spec import ExperimentSpec
from covey.search.constraints import EVALUATION, stage_of


class KeyWatch:
    def __init__(self, spec: ExperimentSpec, description: Description, is_new: bool) -> None:
        """Only a trial that `is_new` is refused for a bare name, so that a run which was under way can go on."""
        self._spec, self._keys = spec, description.result_keys
        self._unseen = description.unseen_keys if is_new else ()
        self._unchecked = dict.fromkeys(spec.rules.thresholds, "") | {key: role for role, key in spec.watched_keys}
        self._missing: set[str] = set()
        self._conditions = list(spec.conditions)
        self._undecided = list(spec.conditions) if is_new else []

    def _check_bare_names(self, flat: Metrics) -> Iterator[ConfigError]:
        """Each is decided by the first result with an episode in which its last value is not its sum."""
        for constraint in list(self._undecided):
            stage = stage_of(constraint.key_in(flat) or "")
            traces = traces_in(flat, stage, constraint.name)
            if all(trace.is_given_once for trace in traces):
                continue
            self._undecided.remove(constraint)
            if last_may_not_be_total(traces):
                yield ConfigError(f"In the constraint {constraint}, {doubt_about(constraint.name, traces)}")

    def _check_unseen_keys(self, flat: Metrics) -> Iterator[ConfigError]:
        """A sum is 0 even without its key, and would meet its limit for no better reason."""
        stage = stage_of(self._spec.ranking[0]) if self._spec.ranking else ""
        if not (self._unseen and self._spec.conditions and (episodes := episode_count(flat, stage))):
            return
        unseen, self._unseen = self._unseen, ()
        for key in unseen:
            if not any(f"{stage}{Measure(how, key)}" in flat for how in ("last", "mean", "max", "min")):
                role = "evaluation" if stage == EVALUATION else "training"
                yield lacking_key(key, f"the first {counted(episodes, 'episode')} of {role}")

    def check(self, flat: Metrics) -> Iterator[Notice | ConfigError]:
        spec, keys = self._spec, self._keys
        yield from self._check_bare_names(flat)
        yield from self._check_unseen_keys(flat)
        while self._conditions and spec.ranking and math.isfinite(as_number(flat.get(spec.ranking[0]))):
            if not flat.keys() & (constraint := self._conditions.pop()).keys:
                yield Notice(f"No trial may meet {constraint}: {not_reported(constraint.keys[1], flat)}")
        for key in [key for key in self._unchecked if keys.could_hold(key, flat)]:
            role = self._unchecked.pop(key)
            if key in flat or key in keys.known or keys.objection(key):
                continue
            if key not in spec.rules.thresholds and f"{key}_mean" in flat:
                yield ConfigError(f"The {role} {not_reported(key, flat)}")
                continue
            if key not in spec.rules.thresholds:
                yield Notice(f"The {role} {not_reported(key, flat)}", f"key {key}")
                continue
            self._missing.add(key)
            if can_stop_without(spec, self._missing | set(filter(keys.objection, spec.rules.thresholds))):
                yield Notice(f"The stop key {not_reported(key, flat)} The other rules still apply.", f"key {key}")
            else:
                yield ConfigError(f"The stop key {not_reported(key, flat)} No other rule would stop the trial.")
