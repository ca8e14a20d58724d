"""What the loop tells those who watch it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from covey.common.nested import Metrics
from covey.common.notices import Notice
from covey.store.records import SavedCheckpoint, TrialRecord

if TYPE_CHECKING:
    from covey.experiment.run import ExperimentRun


class Subscriber:
    """Every method is called in the driver's main thread. One that raises ends the run, after saving it."""

    def on_start(self, runs: Sequence["ExperimentRun"]) -> None:
        pass

    def on_tick(self) -> None:
        """After every event, and a few times a second without one."""

    def on_notice(self, notice: Notice, trial: TrialRecord | None) -> None:
        pass

    def on_output(self, trial: TrialRecord, line: str) -> None:
        pass

    def on_trial_start(self, trial: TrialRecord, is_restored: bool) -> None:
        pass

    def on_result(self, trial: TrialRecord, result: Metrics) -> None:
        pass

    def on_checkpoint(self, trial: TrialRecord, checkpoint: SavedCheckpoint) -> None:
        pass

    def on_trial_end(self, trial: TrialRecord) -> None:
        pass

    def on_end(self) -> None:
        pass
