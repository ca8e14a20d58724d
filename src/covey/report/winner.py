"""The checkpoint that stands for a whole experiment, or for one of its trials."""

import os
from pathlib import Path

from covey.common.errors import TuneError
from covey.common.notices import notify
from covey.experiment.standings import Shown, checkpoint_to_show, last_value, standings
from covey.report import summary
from covey.report.confirmation import latest_confirmation
from covey.report.text import key_label, value_text
from covey.search.constraints import constraints_of
from covey.store.experiment import StoredExperiment, earlier_runs, is_experiment
from covey.store.records import RESULTS, TrialRecord
from covey.store.remote import local_copy


def winning_checkpoint(given: str | os.PathLike[str]) -> tuple[Path, str]:
    """The checkpoint for an experiment's or a trial's folder, and why it was chosen. Any other path is kept."""
    folder = Path(local_copy(given)).expanduser()
    if is_experiment(folder):
        stored = StoredExperiment(folder)
        _point_out_later_run(stored)
        return _of_experiment(stored)
    parent = folder.resolve().parent
    if is_experiment(parent) and (folder / RESULTS).exists():
        stored = StoredExperiment(parent)
        for trial in stored.trials.values():
            if trial.folder.name == folder.resolve().name:
                return _of_lone_trial(stored, trial)
    return folder, ""


def _point_out_later_run(stored: StoredExperiment) -> None:
    runs = earlier_runs(stored.folder.parent, stored.header["name"], is_dated=False)
    if stored.folder in runs[1:]:
        notify(f"A later run of this name is in {runs[0]}.")


def _of_experiment(stored: StoredExperiment) -> tuple[Path, str]:
    confirmation = latest_confirmation(stored)
    if confirmation and confirmation.best.checkpoint:
        path = confirmation.best.checkpoint
        return path, f"{path}, of {confirmation.best.name}, the confirmed winner"
    trials = list(stored.trials.values())
    if not stored.settings["ranking"]:
        if len(trials) == 1:
            return _of_lone_trial(stored, trials[0])
        lacking = "mode" if stored.settings["metric"] else "metric"
        raise TuneError(f"{stored.folder} has no winner, since it was given no {lacking}. Give one trial's folder.")
    metric, mode = stored.settings["ranking"]
    constraints = constraints_of(stored.settings.get("constraints"), metric)
    order = standings(trials, last_value(metric), mode, constraints=constraints, metric=metric)
    if not order and len(trials) == 1:
        return _of_lone_trial(stored, trials[0])
    if not order or order[0].unmet:
        why = summary.why_none_meets(order[0]) if order else summary.why_unranked(trials, metric)
        advice = "" if order and order[0].trials[0].stands_by_best else " Give one trial's folder."
        raise TuneError(f"{stored.folder} has no winner: {why}{advice}")
    best = order[0].trials[0]
    shown = checkpoint_to_show(best, metric, mode, constraints)
    if not shown:
        raise TuneError(f"{best.name} leads, but has no checkpoint yet.")
    why = f"{shown.saved.path}, of the best trial by {key_label(metric, stored.settings)}{_earned(shown)}."
    return shown.saved.path, f"{why} {summary.stopped_early(best, trials)}".strip()


def _of_lone_trial(stored: StoredExperiment, trial: TrialRecord) -> tuple[Path, str]:
    """Its folder stands for its newest checkpoint, where there is nothing to choose by."""
    if not stored.settings["ranking"]:
        return trial.folder, ""
    metric, mode = stored.settings["ranking"]
    shown = checkpoint_to_show(trial, metric, mode, constraints_of(stored.settings.get("constraints"), metric))
    if not shown or not shown.saved.path.exists():
        return trial.folder, ""
    return (
        shown.saved.path,
        f"{shown.saved.path}, which stands for {trial.name} by {key_label(metric, stored.settings)}{_earned(shown)}.",
    )


def _earned(shown: Shown) -> str:
    return "" if shown.score is None else f"; this checkpoint scored {value_text(shown.score)}"
