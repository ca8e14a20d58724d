"""What `covey.fit` returns."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from covey.algorithms import Algorithm
from covey.common.errors import ConfigError, StorageError, TuneError
from covey.common.measures import parse_measure
from covey.diagnosis.symptom import Symptom
from covey.evaluation import estimating
from covey.evaluation.confirming import confirm
from covey.evaluation.evaluate import VERDICT_SEED, Conditions, evaluated
from covey.experiment.spec import ExperimentSpec
from covey.experiment.standings import checkpoint_to_show, last_value, standings
from covey.fitting.progress import Progress, progress_of
from covey.fitting.request import checked_measures
from covey.report.confirmation import Confirmation, keep_for_report
from covey.report.estimate import LogEstimate
from covey.report.evaluation import Evaluation
from covey.report.html.page import write_report
from covey.report.symptoms import stored_diagnosis
from covey.report.winner import winning_checkpoint
from covey.rl.policy.policy import Policy
from covey.store.experiment import StoredExperiment
from covey.store.records import TrialRecord
from covey.store.values import with_code_from
from covey.trials.folders import load_policy
from covey.trials.plain_dialect import PlainDialect
from covey.trials.stored_specs import Supplied, plain_kind, stored_spec


@dataclass(frozen=True)
class Trial:
    """One training of one set of settings.

    Attributes:
        id: As the table of trials shows it.
        algorithm: With the values that it had at its end.
        seed: What decided its weights and its episodes.
        score: The last value of the run's metric.
        checkpoint: The folder of its best evaluated weights, or else of its last. None if it saved nothing.
        error: What it raised, if it failed.
    """

    id: str
    algorithm: Algorithm
    seed: int
    score: float
    checkpoint: Path | None
    error: str | None
    _record: TrialRecord = field(repr=False)

    @property
    def history(self) -> list[Progress]:
        """Where it stood after each iteration."""
        return [progress_of(result) for result in self._record.history()]


class Run:
    """A finished training or search. It is all stored in the folder `path`, which every `covey` command takes.

    Attributes:
        path: The run's folder.
        trials: All of them, the best first.
    """

    def __init__(self, spec: ExperimentSpec, stored: StoredExperiment) -> None:
        assert spec.ranking and spec.kind.algorithm_class
        self._spec, self._dialect, self._ranking = spec, PlainDialect(spec.kind.algorithm_class), spec.ranking
        self.path: Path = stored.folder
        records, (metric, mode) = list(stored.trials.values()), self._ranking
        order = standings(records, last_value(metric), mode, constraints=spec.conditions, metric=metric)
        ranked = [record for standing in order for record in standing.trials]
        self.trials: list[Trial] = [self._trial(record) for record in dict.fromkeys(ranked + records)]

    def _trial(self, record: TrialRecord) -> Trial:
        metric, mode = self._ranking
        shown = checkpoint_to_show(record, metric, mode, self._spec.conditions)
        config = with_code_from(dict(record.config), self._spec.variant(record.origin).config)
        return Trial(
            record.trial_id,
            self._dialect.algorithm(config),
            config["seed"],
            last_value(metric)(record),
            shown.saved.path if shown else None,
            str(record.failure) if record.failure else None,
            record,
        )

    def __repr__(self) -> str:
        return f"<Run of {self._spec.kind.name} in {self.path}>"

    @property
    def checkpoint(self) -> Path:
        """The folder of the winning weights. After `confirm`, they are those of the confirmed winner."""
        try:
            return winning_checkpoint(self.path)[0]
        except TuneError as error:
            raise TuneError(self._dialect.reworded(str(error))) from None

    @functools.cached_property
    def policy(self) -> Policy:
        """The winning policy. With `evaluate_every` it has the weights that scored best, and else the last."""
        return load_policy(self.checkpoint)

    def policy_named(self, name: str) -> Policy:
        """One of the winner's policies, where agents have several."""
        return load_policy(self.checkpoint, policy_id=name)

    @property
    def algorithm(self) -> Algorithm:
        """The best trial's settings."""
        return self.trials[0].algorithm

    @property
    def history(self) -> list[Progress]:
        """Where the best trial stood after each iteration."""
        return self.trials[0].history

    @property
    def symptoms(self) -> list[Symptom]:
        """What was found to be wrong with the best trial, the most basic cause first. A healthy run has none.

        Each has a `name`, its `evidence` and `advice`.
        """
        return stored_diagnosis(StoredExperiment(self.path)).symptoms

    def evaluate(
        self,
        baseline: Any = None,
        *,
        episodes: int = 100,
        env_config: Mapping[str, Any] | None = None,
        measures: Sequence[str] = (),
        seed: int = VERDICT_SEED,
    ) -> Evaluation:
        """Play the winning policy on episodes that had no part in choosing it. Print the result to read it.

        Args:
            baseline: A function from an observation to an action, a checkpoint or "random". It plays the same episodes.
            episodes: How many to play.
            env_config: Changes to the env's, such as held-out data.
            measures: Figures to show besides the run's own, such as "sum(cost)".
            seed: Of the first episode. Each further one has the next.
        """
        known = with_code_from(dict(self.trials[0]._record.config), self._spec.variant(0).config)
        known.pop("env_config")  # the checkpoint has the winner's
        reductions = {
            name: measure.reduction for name in checked_measures(measures) if (measure := parse_measure(name))
        }
        how = Conditions(env_config=env_config, episodes=episodes, seed=seed, known=known, info_metrics=reductions)
        evaluation = evaluated(self.path, baseline, how)
        keep_for_report(evaluation, StoredExperiment(self.path))
        return evaluation

    def estimate(
        self, data: str | os.PathLike[str] | None = None, *, columns: Mapping[str, str | list[str] | None] | None = None
    ) -> LogEstimate:
        """Estimate from a log what the winning policy would earn. Print the result to read it.

        Args:
            data: A data set with rewards. By default, the held-out episodes of the one that the run learned from.
            columns: A table's headings by their roles, where they are not those of the run's own log.
        """
        data = getattr(self.algorithm, "data", None) if data is None else data
        if data is None:
            raise ConfigError("This run has no log of its own. Give one, as in run.estimate('decisions.csv').")
        found = estimating.estimate(self.path, data, columns=columns)
        estimating.keep_for_report(found, self.path)
        return found

    def confirm(self, top: int = 3, seeds: int = 5, *, baseline: Any = None, verbose: int = 2) -> Confirmation:
        """Train the `top` best settings again on new seeds, and say how far to trust the winner.

        `policy` is afterwards the confirmed winner's.
        """
        confirmation = confirm(self.path, self._spec, top, seeds, None, verbose, baseline)
        vars(self).pop("policy", None)
        return confirmation

    def report(self) -> Path:
        """Write one HTML file with the curves, the settings and the verdict, and return its path."""
        return write_report(StoredExperiment(self.path))


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open what an earlier `covey.fit` has stored. Import the env, and any other code of yours that it used, first."""
    stored = StoredExperiment(path)
    kind = plain_kind(stored)
    if kind is None:
        raise StorageError(f"{stored.folder} was not made by covey.fit. Use covey.load_policy or Tuner.restore on it.")
    return Run(stored_spec(stored, Supplied(kind, stop=stored.settings["thresholds"]), {}), stored)


def require_a_result(records: Sequence[TrialRecord], spec: ExperimentSpec, folder: Path) -> None:
    """Raise if every trial has failed."""
    if records and all(record.failure for record in records):
        who = "Training" if len(records) == 1 else f"All {len(records):,} trials"
        raise TuneError(f"{who} failed. The run is in {folder}.\n{spec.kind.reworded(str(records[0].failure))}")
