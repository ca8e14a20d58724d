"""The ranking behind ExperimentAnalysis and ResultGrid, so that the two always agree."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

from covey.common.errors import ConfigError, TuneError
from covey.common.nested import as_number, flatten
from covey.common.notices import notify
from covey.compat.ray.air.checkpoint import Checkpoint
from covey.compat.ray.air.result import Result
from covey.compat.ray.tune.resuming import Brought
from covey.evaluation.confirming import confirm
from covey.experiment.spec import ExperimentSpec
from covey.experiment.standings import checkpoint_to_show, standings
from covey.report.confirmation import Confirmation, latest_confirmation
from covey.report.summary import stopped_early, why_none_meets, why_unranked
from covey.search.constraints import constraints_of
from covey.search.ranking import no_direction, ranked, require_mode, score
from covey.store.experiment import StoredExperiment
from covey.store.records import TrialRecord

if TYPE_CHECKING:
    import pandas


class Leaderboard:
    def __init__(self, store: StoredExperiment) -> None:
        self.folder, self._store = store.folder, store
        self.spec: ExperimentSpec | None = None  # if this process ran the experiment, and so has its code
        self.brought = Brought()
        self._records = [store.trials[number] for number in sorted(store.trials)]
        if store.algorithm and not store.spellings.keys:  # format version 1 stored none
            from covey.compat.ray.rllib.names import options_of

            for record in self._records:
                record.use_spellings(options_of(store.algorithm).spellings)
        self.results = [Result(record) for record in self._records]
        self.metric, self.mode = store.settings["ranking"] or (store.settings["metric"], store.settings["mode"])
        self._constraints = constraints_of(store.settings.get("constraints"), self.metric)

    def ranking(self, metric: str | None, mode: str | None) -> tuple[str, str]:
        metric, mode = metric or self.metric, mode or self.mode
        if metric and not mode:
            raise ConfigError(f"{no_direction(metric)} Pass mode='max' or mode='min' here, or give it to the run.")
        if not (metric and mode):
            raise ConfigError(
                "Say what is best: pass metric and mode here, as in metric='loss', mode='min', or give them to the run."
            )
        require_mode(mode)
        return metric, mode

    def best(self, metric: str | None, mode: str | None, scope: str, finite_only: bool) -> Result:
        return Result(self._best_record(metric, mode, scope, finite_only))

    def _best_record(self, metric: str | None, mode: str | None, scope: str, finite_only: bool) -> TrialRecord:
        metric, mode = self.ranking(metric, mode)

        def score_of(record: TrialRecord) -> float:
            values = [as_number(record.latest.get(metric))] if scope == "last" else [*record.values(metric).values()]
            value = score(values, mode, scope)
            return math.nan if finite_only and math.isinf(value) else value

        order = standings(self._records, score_of, mode, constraints=self._constraints, metric=metric)
        if not order:
            raise TuneError(f"There is no best trial: {why_unranked(self._records, metric)}")
        if order[0].unmet:
            raise TuneError(f"There is no best trial: {why_none_meets(order[0])}")
        if remark := stopped_early(order[0].trials[0], self._records):
            notify(remark)
        return order[0].trials[0]

    def best_checkpoint(self) -> Checkpoint | None:
        """The one that `evaluate` and `load_policy` take for the experiment's folder, unless the ranking is another."""
        metric, mode = self.ranking(None, None)
        if (metric, mode) == tuple(self._store.settings["ranking"] or ()):
            confirmation = latest_confirmation(self._store)
            if confirmation and confirmation.best.checkpoint:
                return Checkpoint(confirmation.best.checkpoint)
        best = self._best_record(metric, mode, "last", finite_only=True)
        shown = checkpoint_to_show(best, metric, mode, self._constraints)
        if not shown:
            notify(f"{best.name} has no checkpoint.")
            return None
        return Checkpoint(shown.saved.path)

    def confirm(
        self,
        top: int,
        num_seeds: int,
        metric: str | None,
        mode: str | None,
        stop: Any,
        verbose: int | None,
        baseline: Any,
    ) -> Confirmation:
        brought = dataclasses.replace(self.brought, stop=stop or self.brought.stop)
        spec = self.spec or brought.spec(StoredExperiment(self.folder))
        metric, mode = self.ranking(metric, mode)
        return confirm(
            self.folder, dataclasses.replace(spec, metric=metric, mode=mode), top, num_seeds, stop, verbose, baseline
        )

    def dataframe(self, metric: str | None, mode: str | None) -> "pandas.DataFrame":
        """A row per trial: its last values, or with `metric` or `mode` its best iteration."""
        import pandas

        ranking = self.ranking(metric, mode) if metric or mode else None
        rows = []
        for record in self._records:
            row = record.latest
            if ranking:
                key, history = ranking[0], (flatten(result, skip="config") for result in record.history())
                row = next(iter(ranked(history, lambda flat: as_number(flat.get(key)), ranking[1])), row)  # noqa: B023
            about = {"trial_id": record.trial_id, "status": record.status.value, "logdir": str(record.folder)}
            config = flatten(record.config)
            config |= {record.spellings.as_written(path): value for path, value in config.items()}
            rows.append(row | {f"config/{path}": value for path, value in config.items()} | about)
        return pandas.DataFrame(rows)
