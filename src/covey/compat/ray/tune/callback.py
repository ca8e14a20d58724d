"""Hooks into a run, called in the driver."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from covey.common.nested import Metrics
from covey.compat.ray import ray_names
from covey.compat.ray.air.checkpoint import Checkpoint
from covey.compat.ray.air.result import Result
from covey.experiment.events import Subscriber
from covey.experiment.run import ExperimentRun
from covey.store import live_state
from covey.store.checkpoints import checkpoint_name, checkpoints_after, read_manifest, write_checkpoint
from covey.store.files import safe_name
from covey.store.records import SavedCheckpoint, Status, TrialRecord
from covey.store.state import read_state, write_state

STATES = "callback_states"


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

    def get_state(self) -> Any:
        """What `set_state` gets when the run is resumed. It is saved with each checkpoint and at each trial's end."""

    def set_state(self, state: Any) -> None:
        pass


class CallbackSubscriber(Subscriber):
    """Turns the loop's events into calls of a user's hooks."""

    def __init__(self, callback: Callback, place: int = 0) -> None:
        """`place` counts the run's earlier callbacks of the same class."""
        self._callback, self._place, self._turn = callback, place, 0
        self._state_folder: Path | None = None
        self._saves = 0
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
        if type(self._callback).get_state is not Callback.get_state:
            self._load_state(runs[0].store.folder)
        self._callback.setup(stop=spec.stop.thresholds, num_samples=spec.num_samples, total_num_samples=spec.total)
        self._call("on_step_begin")

    def _load_state(self, experiment: Path) -> None:
        name = safe_name(type(self._callback).__name__)
        self._state_folder = experiment / STATES / f"{self._place}_{name}"
        for saved in checkpoints_after(self._state_folder, 0)[-1:]:
            self._saves = read_manifest(saved)["iteration"]
            live_state.restore(self._callback, read_state(saved))

    def _save_state(self) -> None:
        """Each goes into a new folder, so that a remote store never holds parts of two."""
        if self._state_folder:
            state, self._saves = live_state.capture(self._callback), self._saves + 1
            folder, facts = self._state_folder / checkpoint_name(self._saves), {"iteration": self._saves, "seconds": 0}
            write_checkpoint(folder, lambda partial: write_state(partial, state), facts)
            for older in checkpoints_after(self._state_folder, 0)[:-1]:
                shutil.rmtree(older, ignore_errors=True)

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
        self._save_state()

    def on_trial_end(self, trial: TrialRecord) -> None:
        if trial.status is not Status.INTERRUPTED:
            self._call("on_trial_error" if trial.failure else "on_trial_complete", trial=self._trial(trial))
        self._save_state()

    def on_end(self) -> None:
        self._call("on_step_end")
        self._callback.on_experiment_end(trials=self._trials)
        self._save_state()


def callback_subscribers(callbacks: Sequence[Callback]) -> list[Subscriber]:
    classes = [type(callback) for callback in callbacks]
    return [CallbackSubscriber(callback, classes[:at].count(classes[at])) for at, callback in enumerate(callbacks)]


__getattr__ = ray_names.fallback(__name__)
