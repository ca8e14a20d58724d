"""Ray's methods that save a searcher, and that tell it of results from elsewhere."""

import dataclasses
import json
import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from covey.common.errors import ConfigError, StorageError
from covey.common.nested import Config, as_number, flatten
from covey.common.notices import notify
from covey.experiment.events import Subscriber
from covey.search.paths import label, overlaid
from covey.search.searchers import base
from covey.search.searchers.earlier import Evaluated
from covey.search.variants import variables
from covey.store import files, values
from covey.store.experiment import StoredExperiment, is_experiment
from covey.store.records import TrialRecord

if TYPE_CHECKING:
    from covey.experiment.run import ExperimentRun

AnyPath = str | os.PathLike[str]
SECONDS_BETWEEN_SAVES = 10.0


class Searcher(base.Searcher):
    """Override `suggest` and `on_trial_complete`. Results are flat: their keys are slash paths.

    If it also has `save` and `restore`, a run saves it in its folder, where `restore_from_dir` finds it.
    """

    CKPT_FILE_TMPL = "searcher-state-{}.pkl"

    def save(self, checkpoint_path: AnyPath) -> None:
        raise self._lacks("save(checkpoint_path)")

    def restore(self, checkpoint_path: AnyPath) -> None:
        raise self._lacks("restore(checkpoint_path)")

    def get_state(self) -> Config:
        raise self._lacks("get_state()")

    def set_state(self, state: Config) -> None:
        raise self._lacks("set_state(state)")

    def add_evaluated_point(
        self,
        parameters: Config,
        value: float,
        error: bool = False,
        pruned: bool = False,
        intermediate_values: Sequence[float] | None = None,
    ) -> None:
        raise self._lacks("add_evaluated_point(parameters, value)")

    def _lacks(self, method: str) -> ConfigError:
        return ConfigError(f"{type(self).__name__} does not define {method}. Add that method to the class.")

    def save_to_dir(self, checkpoint_dir: AnyPath, session_str: str = "default") -> None:
        target = Path(checkpoint_dir, self.CKPT_FILE_TMPL.format(session_str)).expanduser()
        partial = target.with_name(f".partial-{target.name}")
        self.save(str(partial))
        if partial.exists():  # many a `save` is there only because Ray asks for one, and writes nothing
            files.move(partial, target)

    def restore_from_dir(self, checkpoint_dir: AnyPath) -> None:
        """From an experiment's folder, or from one that `save_to_dir` was given."""
        pattern = self.CKPT_FILE_TMPL.format("*")
        saved = list(Path(checkpoint_dir).expanduser().glob(pattern))
        if not saved:
            raise StorageError(f"{checkpoint_dir} holds no {pattern}. Give the folder of a run that had this searcher.")
        self.restore(str(max(saved, key=lambda path: (path.stat().st_mtime, path))))

    def add_evaluated_trials(self, trials_or_analysis: Any, metric: str) -> None:
        """The last value of `metric` in a trial, in a list of them, or in all of a run's."""
        trials = getattr(trials_or_analysis, "trials", trials_or_analysis)
        trials = [trials] if hasattr(trials, "last_result") else list(trials)
        scores = [flatten(trial.last_result, skip="config").get(metric) for trial in trials]
        if trials and all(score is None for score in scores):
            raise ConfigError(f"None of these trials reported {metric}.")
        for trial, score in zip(trials, scores, strict=True):
            if score is not None:
                self.add_evaluated_point(trial.config, score, error=trial.status == "ERROR")


class SavedResults(Searcher):
    """A built-in searcher is saved as what it has tried and how each point scored, in JSON."""

    CKPT_FILE_TMPL = "searcher-state-{}.json"
    _space: Any
    _searched: Mapping[str, Any] = {}  # the config's search spaces, by slash path
    _restored_goal: tuple[str | None, str | None] = None, None

    def set_search_properties(self, metric: str | None, mode: str | None, config: Config, **spec: Any) -> bool:
        self._searched = {label(path): domain for path, domain in variables(config)}
        return super().set_search_properties(metric, mode, config, **spec)

    def get_state(self) -> Config:
        metric, mode = self._restored_goal
        state = {
            "library": self.stored_as,
            "metric": self.metric or metric,
            "mode": self.mode or mode,
            "searched": dict(self._searched),
            "evaluated": [vars(point) for point in self._evaluated or self._earlier],
        }
        return dict(values.encode(state))

    def set_state(self, state: Config) -> None:
        state = values.decode(state)
        earlier = [Evaluated(**point) for point in state["evaluated"]]
        if state["library"] != self.stored_as:
            earlier = [dataclasses.replace(point, terms=None) for point in earlier]
        self._earlier, self._evaluated = earlier, []
        self._searched, self._restored_goal = state["searched"], (state["metric"], state["mode"])

    def save(self, checkpoint_path: AnyPath) -> None:
        with files.replacing(Path(checkpoint_path).expanduser()) as file:
            json.dump(self.get_state(), file)

    def restore(self, checkpoint_path: AnyPath) -> None:
        """The next run starts from the saved results. This searcher's own settings stay."""
        content = Path(checkpoint_path).expanduser().read_bytes()
        try:
            self.set_state(json.loads(content))
        except (ValueError, LookupError, TypeError):
            raise StorageError(
                f"{checkpoint_path} was not written by a covey searcher's save(). Ray's files are pickles, which covey "
                "does not load: give their points and scores to add_evaluated_point."
            ) from None

    def restore_from_dir(self, checkpoint_dir: AnyPath) -> None:
        """After a kill or a `covey resume`, the experiment's journal has results that the searcher's file lacks."""
        super().restore_from_dir(checkpoint_dir)
        folder = Path(checkpoint_dir).expanduser()
        if not is_experiment(folder):
            return
        in_file = [values.encode(point.values) for point in self._earlier]
        suggested = {}
        for entry in StoredExperiment(folder).entries():
            if entry["event"] == "suggested":
                suggested[entry["group"]] = entry["values"]
            elif entry["event"] == "searcher_told":
                point = suggested[entry["group"]]
                if point in in_file:
                    in_file.remove(point)
                else:
                    self.add_evaluated_point(values.decode(point), as_number(entry["value"]))

    def add_evaluated_point(
        self,
        parameters: Config,
        value: float,
        error: bool = False,
        pruned: bool = False,
        intermediate_values: Sequence[float] | None = None,
    ) -> None:
        """As in a run, only the last value counts, also of a trial that was stopped early."""
        score = None if error or not math.isfinite(as_number(value)) else float(value)
        self._earlier = [*(self._evaluated or self._earlier), Evaluated(dict(parameters), score)]
        self._evaluated = []

    def _with_restored_space(self, config: Config) -> Config:
        """In Ray a restored searcher brings its space, so scripts do not give it again."""
        if not self._earlier or self._space is not None or next(variables(config), None):
            return config
        code = values.code_in(values.encode(dict(self._searched)))
        if code:
            raise ConfigError(f"The saved search space holds {code[0]}, which is not stored. Give the space again.")
        return overlaid(config, self._searched)

    def _require_restored_metric(self, metric: str) -> None:
        saved = self._restored_goal[0]
        if self._earlier and saved not in (None, metric):
            raise ConfigError(
                f"The restored searcher's scores are of {saved}, but this run searches by {metric}. "
                "Give it the earlier run with add_evaluated_trials(results, metric) instead."
            )


class Wrapping:
    """Passes the methods above on to the searcher inside."""

    searcher: Any

    def __getattr__(self, name: str) -> Any:
        if name in vars(Searcher) and not name.startswith("_"):
            return getattr(self.searcher, name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")


class SearcherSaver(Subscriber):
    """Keeps a searcher's file in the experiment's folder. A resume has no need of it: that reads the journal."""

    def __init__(self, searcher: Searcher) -> None:
        self._searcher = searcher
        self._folder: Path | None = None
        self._saved_at = time.monotonic()

    def on_start(self, runs: Sequence["ExperimentRun"]) -> None:
        self._folder = runs[0].store.folder

    def on_trial_end(self, trial: TrialRecord) -> None:
        if time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:
            self.on_end()

    def on_end(self) -> None:
        if self._folder is None:
            return
        try:
            self._searcher.save_to_dir(self._folder)
        except Exception as error:  # a searcher of the user's that cannot be saved must not cost the run
            notify(f"Saving {self._searcher} raised {type(error).__name__}: {error}")
        self._saved_at = time.monotonic()
