"""Where a run's trials come from: those that an earlier run left unfinished, then new ones."""

from collections.abc import Mapping

from covey.common.errors import ConfigError
from covey.common.nested import Config, flatten
from covey.experiment.proposals import Proposals
from covey.experiment.reopening import Reopening, Resumption
from covey.experiment.rewinding import Rewinder
from covey.experiment.spec import ExperimentSpec
from covey.search.paths import MISSING
from covey.store import values
from covey.store.experiment import ExperimentWriter, StoredExperiment
from covey.store.files import safe_name
from covey.store.records import Status, TrialRecord


def restore_code(spec: ExperimentSpec, store: StoredExperiment, suggestions: Mapping[int, Config]) -> None:
    """What was stored has only the names of classes and functions. Take them from the caller's search space."""
    for record in store.trials.values():
        if record.number in store.holds_code:
            variant = spec.variant(record.origin, suggestions.get(spec.group_of(record.origin)))
            config = values.with_code_from(record.config, variant.config)
            record.set_config(config, values.with_code_from(record.parameters, variant.parameters))


class TrialSource:
    def __init__(self, spec: ExperimentSpec, store: ExperimentWriter, resumption: Resumption) -> None:
        self._spec, self._store = spec, store
        self.proposals = Proposals(spec, spec.searcher, store) if spec.searcher else None
        self._suggestions = self.proposals.suggestions if self.proposals else {}
        self._folder_names = {record.folder.name.lower() for record in store.trials.values()}
        self._next_number = 0
        restore_code(spec, store, self._suggestions)
        self.reopened: set[TrialRecord] = set()  # those that had finished, until they start
        self.replayed: set[TrialRecord] = set()  # those whose results the stoppers have seen
        self.unfinished = self._reopen(resumption)

    def _reopen(self, resumption: Resumption) -> list[TrialRecord]:
        spec, store, unfinished = self._spec, self._store, []
        for record in store.trials.values():
            record.use_spellings(spec.kind.spellings)
            if record.status is Status.TERMINATED:
                Rewinder(spec, store, record).inspect_ended()
            config = record.config | resumption.config_changes
            config = {key: value for key, value in config.items() if value is not MISSING}  # back at its default
            record.set_config(spec.kind.defaults.fill_in(config, spec.kept_defaults), record.parameters)
        reopening = Reopening(spec, store, resumption)
        self.replayed = set(reopening.stopper_verdicts)
        for record in filter(reopening.goes_on, store.trials.values()):
            if record.status is Status.TERMINATED:
                self.reopened.add(record)
                store.write("trial_reopened", record)
            elif record.status is Status.ERROR:
                if resumption.errored_from_scratch:
                    store.drop_checkpoints(record, record.checkpoints)
                is_asked_for = resumption.errored or resumption.errored_from_scratch
                store.write("trial_reopened", record, failures=0 if is_asked_for else record.failures + 1)
            if record.status is not Status.PAUSED or not Rewinder(spec, store, record).is_where_it_paused():
                record.status = Status.PENDING
            unfinished.append(record)
        reopening.tell_of_those_held_back()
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
        record = TrialRecord(
            number, trial_id, trial_id, self._store.folder / trial_id, {}, {}, group, number, self._spec.kind.name
        )
        record.use_spellings(self._spec.kind.spellings)
        record.shows_newest = self._spec.kind.algorithm_class is not None
        record.stands_by_best = self._spec.judges_checkpoints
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
        record.set_config(variant.config, variant.parameters)

    def name(self, record: TrialRecord, subject: str) -> None:
        spec, home = self._spec, self._store.folder
        stem = "_".join(filter(None, (spec.kind.name, subject)))
        record.name = f"{stem}_{record.trial_id}"
        record.name = str(spec.name_trial(record)) if spec.name_trial else record.name
        folder = f"{safe_name(stem, 40)}_{record.trial_id}"
        if spec.name_folder:
            folder = safe_name(str(spec.name_folder(record)), 100)
            is_taken = folder.lower() in self._folder_names or (home / folder).is_file()
            folder += f"_{record.trial_id}" if is_taken or folder.lower().startswith("confirmation") else ""
            self._folder_names.add(folder.lower())
        record.folder = home / folder
