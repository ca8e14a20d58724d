"""What `Tuner.fit` returns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from covey.common.errors import TuneError
from covey.compat.ray import ray_names
from covey.compat.ray.air.result import Result
from covey.compat.ray.tune.analysis import ExperimentAnalysis
from covey.compat.ray.tune.leaderboard import Leaderboard
from covey.report.confirmation import Confirmation
from covey.store.experiment import StoredExperiment

if TYPE_CHECKING:
    import pandas


class ResultGrid(Sequence[Result]):
    """The trials that started, in order."""

    def __init__(self, store: StoredExperiment) -> None:
        self._store, self._board = store, Leaderboard(store)

    def __len__(self) -> int:
        return len(self._board.results)

    def __getitem__(self, index: Any) -> Any:
        return self._board.results[index]

    @property
    def _experiment_analysis(self) -> ExperimentAnalysis:
        """Private in Ray too, but its own examples use it."""
        analysis = ExperimentAnalysis(self._store)
        analysis._board, analysis.trials = self._board, self._board.results
        return analysis

    def get_best_result(
        self, metric: str | None = None, mode: str | None = None, scope: str = "last", filter_nan_and_inf: bool = True
    ) -> Result:
        """`scope` is "last", "all" (the best value ever), "avg", "last-5-avg" or "last-10-avg". NaN never wins."""
        return self._board.best(metric, mode, scope, filter_nan_and_inf)

    def get_dataframe(self, filter_metric: str | None = None, filter_mode: str | None = None) -> "pandas.DataFrame":
        """A row per trial: its last values, or those of its best iteration by `filter_metric`."""
        return self._board.dataframe(filter_metric, filter_mode)

    def confirm(
        self,
        top: int = 3,
        num_seeds: int = 5,
        *,
        metric: str | None = None,
        mode: str | None = None,
        stop: Any = None,
        verbose: int | None = None,
        baseline: Any = None,
    ) -> Confirmation:
        """Train the `top` best configs on `num_seeds` seeds that the search never saw, and compare them.

        Trials stop as they did in the search, unless `stop` is given. What an earlier call trained is reused.
        The best checkpoint is then compared with `baseline`, as `covey.evaluate` does.
        """
        return self._board.confirm(top, num_seeds, metric, mode, stop, verbose, baseline)

    @property
    def experiment_path(self) -> str:
        return str(self._board.folder)

    @property
    def errors(self) -> list[TuneError]:
        return [result.error for result in self if result.error]

    @property
    def num_errors(self) -> int:
        return len(self.errors)

    @property
    def num_terminated(self) -> int:
        return sum(result.status == Result.TERMINATED for result in self)

    def __repr__(self) -> str:
        return f"ResultGrid({len(self)} trials, {self.num_errors} failed, path={self.experiment_path!r})"


__getattr__ = ray_names.fallback(__name__)
