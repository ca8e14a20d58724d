"""Where a run's trials come from: those that an earlier run left unfinished, then new ones."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from covey.common.errors import ConfigError
from covey.common.nested import Config, flatten
from covey.experiment.proposals import Proposals
from covey.experiment.spec import ExperimentSpec
from covey.store import values
from covey.store.experiment import ExperimentWriter, StoredExperiment
from covey.store.files import safe_name
from covey.store.records import Status, TrialRecord


@dataclass(frozen=True)
class Resumption:
    unfinished: bool = True
    errored: bool = False
    errored_from_scratch: bool = False
    config_changes: Config = dataclasses.field(default_factory=dict)


def restore_code(spec: ExperimentSpec, store: StoredExperiment, suggestions: Mapping[int, Config]) -> None:
    """What was stored has only the names of classes and functions. Take them from the caller's search space."""
    for record in store.trials.values():
        if record.number in store.holds_code:
            variant = spec.variant(record.origin, suggestions.get(spec.group_of(record.origin)))
            record.config = values.with_code_from(record.config, variant.config)
            record.parameters = values.with_code_from(record.parameters, variant.parameters)


class Roster:
    def __init__(self, spec: ExperimentSpec, store: ExperimentWriter, resumption: Resumption) -> None:
        self._spec, self._store = spec, store
        self.proposals = Proposals(spec, spec.searcher, store) if spec.searcher else None
        self._suggestions = self.proposals.suggestions if self.proposals else {}
        self._folder_names = {record.folder.name.lower() for record in store.trials.values()}
        self._next_number = 0
        restore_code(spec, store, self._suggestions)
        self.unfinished = self._reopen(resumption)

    def _reopen(self, resumption: Resumption) -> list[TrialRecord]:
        store, before, stop = self._store, self._store.settings, self._spec.stop
        has_new_rules = (before["thresholds"], before["stoppers"]) != (stop.thresholds, list(map(str, stop.stoppers)))
        unfinished = []
        for record in store.trials.values():
            record.config |= resumption.config_changes
            if record.status is Status.ERROR:
                goes_on = resumption.errored or resumption.errored_from_scratch
                if resumption.errored_from_scratch:
                    store.drop_checkpoints(record, record.checkpoints)
            elif record.status is Status.TERMINATED:
                can_go_on = has_new_rules and not record.is_complete and bool(record.checkpoints)
                goes_on = can_go_on and not self._spec.rules.threshold_reached(flatten(record.last_result))
            else:
                goes_on = resumption.unfinished
            if goes_on:
                if record.status in (Status.ERROR, Status.TERMINATED):
                    store.write("trial_reopened", record)
                if record.status is not Status.PAUSED:
                    record.status = Status.PENDING
                unfinished.append(record)
        return unfinished

    def new_trial(self, may_ask: bool) -> TrialRecord | None:
        """None if there is none for now. It has no config until `fill_in`, which may raise."""
        while self._next_number in self._store.trials:
            self._next_number += 1
        number, group = self._next_number, self._spec.group_of(self._next_number)
        if not self.has_more:
            return None
        if self.proposals and not (group in self._suggestions or (may_ask and self.proposals.obtain(group))):
            return None
        self._next_number += 1
        trial_id = self._store.trial_id(number)
        record = TrialRecord(number, trial_id, trial_id, self._store.folder / trial_id, {}, {}, group, number)
        record.forget_results(has_none=True)
        return record

    @property
    def has_more(self) -> bool:
        return self._spec.total is None or self._next_number < self._spec.total

    def fill_in(self, record: TrialRecord) -> None:
        suggestion = self._suggestions.get(record.group)
        if lost := [value for value in flatten(suggestion or {}).values() if isinstance(value, values.Code)]:
            raise ConfigError(f"The searcher had suggested {lost[0]}, which is not stored. Offer it as a tune.choice.")
        variant = self._spec.variant(record.number, suggestion)
        record.config, record.parameters = variant.config, variant.parameters

    def name(self, record: TrialRecord, subject: str) -> None:
        spec, home = self._spec, self._store.folder
        stem = "_".join(filter(None, (spec.kind.name, subject)))
        record.name = f"{stem}_{record.trial_id}"
        record.name = str(spec.name_trial(record)) if spec.name_trial else record.name
        folder = f"{safe_name(stem, 40)}_{record.trial_id}"
        if spec.name_folder:
            folder = safe_name(str(spec.name_folder(record)), 100)
            is_taken = folder.lower() in self._folder_names or (home / folder).is_file()
            folder += f"_{record.trial_id}" * (is_taken or folder.lower().startswith("confirmation"))
            self._folder_names.add(folder.lower())
        record.folder = home / folder
