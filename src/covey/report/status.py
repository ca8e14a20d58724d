"""A stored experiment at a glance, whether it is live, finished or was killed."""

from covey.report import summary
from covey.report.confirmation import FOLDER, OUTDATED, latest_confirmation, latest_evaluation
from covey.report.screen import PlainScreen
from covey.report.table import TableOptions, trial_table
from covey.search.constraints import constraints_of
from covey.store.experiment import StoredExperiment

_RL_COLUMNS = {"timesteps_total": "steps", "episode_reward_mean": "reward"}


def show_status(stored: StoredExperiment, screen: PlainScreen, most_rows: int) -> None:
    trials, total = list(stored.trials.values()), stored.settings["total"]
    ranking = stored.settings["ranking"] and tuple(stored.settings["ranking"])
    is_finished = stored.is_finished
    columns = _RL_COLUMNS if any("episode_reward_mean" in trial.latest for trial in trials) else {}
    table = trial_table(trials, {}, columns, TableOptions(ranking=ranking, most_rows=most_rows))
    screen.show(
        [(f"{stored.folder.name}: {summary.tally(trials, None if is_finished else total)}", table)], is_final=True
    )
    lines, confirmation = summary.error_lines(trials, 5), latest_confirmation(stored)
    if (evaluation := latest_evaluation(stored, confirmation)) and not (
        confirmation and confirmation.evaluation == evaluation
    ):
        lines.append(("Baseline", evaluation.verdict))
    if confirmation:
        lines += confirmation.lines()
    else:
        constraints = constraints_of(stored.settings.get("constraints"), ranking[0] if ranking else None)
        lines += summary.best_lines(trials, ranking, constraints, lambda trial, checkpoint: {})
        lines += [("Note", OUTDATED)] if (stored.folder / FOLDER).exists() else []
    if not (stored.is_live or is_finished):
        lines += summary.resume_lines(stored)
    screen.block("Running" if stored.is_live else "Finished" if is_finished else "Not running, and not finished", lines)
