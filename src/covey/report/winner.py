"""The checkpoint that stands for a whole experiment."""

import os
from pathlib import Path

from covey.common.errors import TuneError
from covey.experiment.standings import checkpoint_to_show, last_value, standings
from covey.report import summary
from covey.report.confirmation import latest_confirmation
from covey.report.text import value_text
from covey.search.constraints import constraints_of
from covey.store.experiment import StoredExperiment, is_experiment
from covey.store.remote import local_copy


def winning_checkpoint(given: str | os.PathLike[str]) -> tuple[Path, str]:
    """With why it was chosen. Anything but an experiment's folder comes back as it is."""
    if not is_experiment(folder := Path(local_copy(given)).expanduser()):
        return folder, ""
    stored = StoredExperiment(folder)
    if (confirmation := latest_confirmation(stored)) and (path := confirmation.best.checkpoint):
        return path, f"{path}, of {confirmation.best.name}, the confirmed winner"
    trials = list(stored.trials.values())
    if not (ranking := stored.settings["ranking"]):
        raise TuneError(f"{folder} has no winner, since it was given no metric. Give one trial's folder.")
    constraints = constraints_of(stored.settings.get("constraints"), ranking[0])
    order = standings(trials, last_value(ranking[0]), ranking[1], constraints=constraints, metric=ranking[0])
    if not order and len(trials) == 1:
        return trials[0].folder, ""
    if not order or order[0].unmet:
        why = summary.why_none_meets(order[0]) if order else summary.why_unranked(trials, ranking[0])
        raise TuneError(f"{folder} has no winner: {why} Give one trial's folder.")
    best = order[0].trials[0]
    if not (shown := checkpoint_to_show(best, ranking[0])):
        raise TuneError(f"{best.name} leads, but has no checkpoint yet.")
    earned = "" if shown.score is None else f"; this checkpoint scored {value_text(shown.score)}"
    return (
        shown.saved.path,
        f"{shown.saved.path}, of the best trial by {ranking[0]}{earned}. {summary.stopped_early(best, trials)}".strip(),
    )
