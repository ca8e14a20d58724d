"""Hooks into a run, called in the driver."""

from collections.abc import Sequence
from typing import Any

from covey import ray_names
from covey.air.checkpoint import Checkpoint
from covey.air.result import Result
from covey.common.nested import Metrics
from covey.experiment.events import Subscriber
from covey.experiment.run import ExperimentRun
from covey.store.records import SavedCheckpoint, Status, TrialRecord


class Callback:
    """Override any hook. `iteration` counts turns of the event loop, and `trials` lists those that have started."""

    def setup(self, **info: Any) -> None:
        pass

    def on_step_begin(self, iteration: int, trials: list[Result], **info: Any) -> None:
        pass

    def on_step_end(self, iteration: int, trials: list[Result], **info: Any) -> None:
        pass

    def on_trial_start(self, iteration: int, trials: list[Result], trial: Result, **info: Any) -> None:
        pass

    def on_trial_restore(self, iteration: int, trials: list[Result], trial: Result, **info: Any) -> None:
        pass

    def on_trial_result(
        self, iteration: int, trials: list[Result], trial: Result, result: Metrics, **info: Any
    ) -> None:
        pass

    def on_trial_save(self, iteration: int, trials: list[Result], trial: Result, **info: Any) -> None:
        pass

    def on_checkpoint(
        self, iteration: int, trials: list[Result], trial: Result, checkpoint: Checkpoint, **info: Any
    ) -> None:
        pass

    def on_trial_complete(self, iteration: int, trials: list[Result], trial: Result, **info: Any) -> None:
        pass

    def on_trial_error(self, iteration: int, trials: list[Result], trial: Result, **info: Any) -> None:
        pass

    def on_experiment_end(self, trials: list[Result], **info: Any) -> None:
        pass


class CallbackSubscriber(Subscriber):
    """Turns the loop's events into calls of a user's hooks."""

    def __init__(self, callback: Callback) -> None:
        self._callback, self._turn = callback, 0
        self._trials: list[Result] = []
        self._by_record: dict[TrialRecord, Result] = {}

    def _trial(self, record: TrialRecord) -> Result:
        if record not in self._by_record:
            self._by_record[record] = Result(record)
            self._trials.append(self._by_record[record])
        return self._by_record[record]

    def _call(self, hook: str, **arguments: Any) -> None:
        getattr(self._callback, hook)(iteration=self._turn, trials=self._trials, **arguments)

    def on_start(self, runs: Sequence[ExperimentRun]) -> None:
        for record in runs[0].store.trials.values():
            self._trial(record)
        spec = runs[0].spec
        self._callback.setup(stop=spec.stop.thresholds, num_samples=spec.num_samples, total_num_samples=spec.total)
        self._call("on_step_begin")

    def on_tick(self) -> None:
        self._call("on_step_end")
        self._turn += 1
        self._call("on_step_begin")

    def on_trial_start(self, trial: TrialRecord, is_restored: bool) -> None:
        self._call("on_trial_start", trial=self._trial(trial))
        if is_restored:
            self._call("on_trial_restore", trial=self._trial(trial))

    def on_result(self, trial: TrialRecord, result: Metrics) -> None:
        self._call("on_trial_result", trial=self._trial(trial), result=result)

    def on_checkpoint(self, trial: TrialRecord, checkpoint: SavedCheckpoint) -> None:
        self._call("on_trial_save", trial=self._trial(trial))
        self._call("on_checkpoint", trial=self._trial(trial), checkpoint=Checkpoint(checkpoint.path))

    def on_trial_end(self, trial: TrialRecord) -> None:
        if trial.status is not Status.INTERRUPTED:
            self._call("on_trial_error" if trial.failure else "on_trial_complete", trial=self._trial(trial))

    def on_end(self) -> None:
        self._call("on_step_end")
        self._callback.on_experiment_end(trials=self._trials)


__getattr__ = ray_names.fallback(__name__)
