"""The ranking behind ExperimentAnalysis and ResultGrid, so that the two always agree."""

import math
from typing import TYPE_CHECKING

from covey.air.result import Result
from covey.common.errors import ConfigError, TuneError
from covey.common.nested import as_number, flatten
from covey.report.summary import rankable, why_unranked
from covey.search.ranking import ranked, require_mode, score
from covey.store.experiment import StoredExperiment
from covey.store.records import TrialRecord

if TYPE_CHECKING:
    import pandas


class Leaderboard:
    def __init__(self, store: StoredExperiment) -> None:
        self.folder = store.folder
        self._records = [store.trials[number] for number in sorted(store.trials)]
        self.results = [Result(record) for record in self._records]
        self.metric, self.mode = store.settings["ranking"] or (store.settings["metric"], store.settings["mode"])

    def ranking(self, metric: str | None, mode: str | None) -> tuple[str, str]:
        metric, mode = metric or self.metric, mode or self.mode
        if not (metric and mode):
            raise ConfigError(
                "Say what is best: pass metric and mode here, as in metric='loss', mode='min', or give them to the run."
            )
        require_mode(mode)
        return metric, mode

    def best(self, metric: str | None, mode: str | None, scope: str, finite_only: bool) -> Result:
        metric, mode = self.ranking(metric, mode)

        def score_of(record: TrialRecord) -> float:
            values = [as_number(record.latest.get(metric))] if scope == "last" else [*record.values(metric).values()]
            value = score(values, mode, scope)
            return math.nan if finite_only and math.isinf(value) else value

        if not (order := ranked(rankable(self._records), score_of, mode)):
            raise TuneError(f"There is no best trial: {why_unranked(self._records, metric)}")
        return Result(order[0])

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
            rows.append(row | flatten(record.config, "config/") | about)
        return pandas.DataFrame(rows)
