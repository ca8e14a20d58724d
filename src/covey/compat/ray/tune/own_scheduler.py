"""A scheduler of the user's, with Ray's hooks, as a stop rule that also hears of each trial's start and end."""

import inspect
from collections.abc import Sequence
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Metrics, flatten
from covey.common.notices import notify
from covey.common.wording import brief
from covey.compat.ray.air.result import Result
from covey.experiment.events import Subscriber
from covey.experiment.run import ExperimentRun
from covey.search.schedulers.base import TrialScheduler
from covey.search.stoppers import Stopper
from covey.store.records import Status, TrialRecord


def is_users_own(scheduler: Any) -> bool:
    return (
        isinstance(scheduler, TrialScheduler) and type(scheduler).on_trial_result is not TrialScheduler.on_trial_result
    )


class _Controller:
    """What the hooks get in the place of Ray's."""

    def __init__(self) -> None:
        self.trials: dict[str, Result] = {}
        self.to_stop: set[str] = set()

    def get_trials(self) -> list[Result]:
        return list(self.trials.values())

    def get_live_trials(self) -> list[Result]:
        return [trial for trial in self.trials.values() if not trial.is_finished()]

    def get_trial(self, tid: str) -> Result | None:
        return self.trials.get(tid)

    def stop_trial(self, trial: Result) -> None:
        """At its next result."""
        self.to_stop.add(trial.trial_id)

    def __getattr__(self, name: str) -> Any:
        raise ConfigError(
            f"A scheduler's controller has no {name}. It has get_trials, get_live_trials, get_trial and stop_trial."
        )


class SchedulerRule(Stopper, Subscriber):
    """On a resume, the scheduler hears the stored results again, trial by trial."""

    def __init__(self, scheduler: TrialScheduler) -> None:
        if type(scheduler).judge is not TrialScheduler.judge:
            raise ConfigError(
                f"{type(scheduler).__name__} overrides on_trial_result of a built-in scheduler, which has no such "
                "hook here. Subclass FIFOScheduler, or use the built-in one with a tune.Stopper."
            )
        self._scheduler, self._controller = scheduler, _Controller()

    def __str__(self) -> str:
        return type(self._scheduler).__name__

    def on_start(self, runs: Sequence[ExperimentRun]) -> None:
        scheduler, spec = self._scheduler, runs[0].spec
        if hasattr(scheduler, "choose_trial_to_run"):
            notify(f"{self}.choose_trial_to_run has no effect: trials start in their order.")
        metric, mode = spec.ranking or (spec.metric, spec.mode)
        for name, value in (("metric", metric), ("mode", mode)):
            setattr(scheduler, name, getattr(scheduler, f"_{name}", None) or getattr(scheduler, name) or value)
        takes_spec = len(inspect.signature(scheduler.set_search_properties).parameters) > 2
        scheduler.set_search_properties(metric, mode, **{"num_samples": spec.num_samples} if takes_spec else {})
        for record in runs[0].store.trials.values():
            self.on_trial_start(record, False)
            if record.status in (Status.TERMINATED, Status.ERROR):
                for result in record.history():
                    self(record.trial_id, result | {"config": record.config})
                self.on_trial_end(record)

    def on_trial_start(self, trial: TrialRecord, is_restored: bool) -> None:
        if trial.trial_id not in self._controller.trials:
            self._controller.trials[trial.trial_id] = added = Result(trial)
            self._scheduler.on_trial_add(self._controller, added)

    def __call__(self, trial_id: str, result: Metrics) -> bool:
        scheduler, controller = self._scheduler, self._controller
        decision = scheduler.on_trial_result(controller, controller.trials[trial_id], result | flatten(result))
        if decision not in (scheduler.CONTINUE, scheduler.STOP, scheduler.NOOP):
            raise ConfigError(
                f"{self}.on_trial_result must return CONTINUE or STOP; got {brief(decision)}. Of the schedulers that "
                "pause trials, covey has HyperBandScheduler, PopulationBasedTraining and PB2."
            )
        return decision == scheduler.STOP or trial_id in controller.to_stop

    def on_trial_end(self, trial: TrialRecord) -> None:
        if ended := self._controller.trials.get(trial.trial_id):
            if trial.failure:
                self._scheduler.on_trial_error(self._controller, ended)
            elif trial.status is Status.TERMINATED:
                self._scheduler.on_trial_complete(self._controller, ended, ended.metrics | flatten(ended.metrics))
