"""Which of a trial's checkpoints may go."""

from covey.experiment.spec import CheckpointRules
from covey.search.ranking import ranked
from covey.store.records import SavedCheckpoint


def expendable(checkpoints: list[SavedCheckpoint], rules: CheckpointRules, is_finished: bool) -> list[SavedCheckpoint]:
    """The newest always stays. So does the one before it while the trial runs, in case the newest is damaged."""
    wanted = [saved for saved in checkpoints if not saved.is_recovery][::-1]
    if rules.keep:
        best = ranked(wanted, lambda saved: saved.score, rules.score_mode) if rules.score_key else []
        wanted = (best + [saved for saved in wanted if saved not in best])[: rules.keep]
    kept = {saved.path for saved in (*wanted, *checkpoints[-1 if is_finished else -2 :])}
    return [saved for saved in checkpoints if saved.path not in kept]
