"""A stored experiment at a glance, whether it is live, finished or was killed."""

from covey.report import summary
from covey.report.confirmation import latest_confirmation
from covey.report.screen import PlainScreen
from covey.report.table import TableOptions, trial_table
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
    lines = summary.error_lines(trials, 5) + summary.best_lines(trials, ranking, lambda latest, checkpoint: {})
    if confirmation := latest_confirmation(stored):
        lines = [*summary.error_lines(trials, 5), *confirmation.lines()]
    if not (stored.is_live or is_finished):
        in_script = "run its script again with resume='AUTO', or use Tuner.restore"
        lines.append(("Resume", f"covey resume {summary.quoted(stored.folder)}" if stored.algorithm else in_script))
    screen.block("Running" if stored.is_live else "Finished" if is_finished else "Not running, and not finished", lines)
