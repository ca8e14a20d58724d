"""Ray's arguments for going on with a stored experiment."""

import dataclasses
from typing import Any

from covey.common.errors import ConfigError
from covey.compat.ray.tune.kinds import adapted_space, trial_kind, wrapped
from covey.compat.ray.tune.own_scheduler import SchedulerRule, is_users_own
from covey.compat.ray.tune.search_settings import search_settings
from covey.compat.ray.tune.translate import as_budget, as_space
from covey.compat.ray.tune.tune_config import TuneConfig
from covey.experiment.launch import Launch
from covey.experiment.reopening import Resumption
from covey.experiment.spec import ExperimentSpec
from covey.store.experiment import StoredExperiment
from covey.trials import resuming
from covey.trials.stored_specs import Supplied, plain_kind, stored_launch, stored_spec

_ERRORED = {
    "": Resumption(),
    "ERRORED": Resumption(errored=True),
    "RESTART_ERRORED": Resumption(errored_from_scratch=True),
    "ERRORED_ONLY": Resumption(unfinished=False, errored=True),
    "RESTART_ERRORED_ONLY": Resumption(unfinished=False, errored_from_scratch=True),
}


def launch_for(spec: ExperimentSpec, resume: bool | str) -> Launch:
    """A new run, or under `resume` the newest stored one that the same script started."""
    if not resume:
        return Launch(spec)
    when, _, errored = ("LOCAL" if resume is True else str(resume)).partition("+")
    if when in _ERRORED and not errored:
        when, errored = "LOCAL", when
    if when not in ("AUTO", "LOCAL") or errored not in _ERRORED:
        raise ConfigError(f"resume must be True, 'AUTO', 'AUTO+ERRORED' or 'AUTO+RESTART_ERRORED'; got {resume!r}.")
    return resuming.resumed(spec, _ERRORED[errored], may_start_anew=when == "AUTO")


@dataclasses.dataclass(frozen=True)
class Brought:
    """What the caller passes again, since code is never stored."""

    trainable: Any = None
    space: Any = None
    stop: Any = None
    scheduler: Any = None
    search_alg: Any = None
    time_budget_s: Any = None

    def spec(self, stored: StoredExperiment) -> ExperimentSpec:
        return stored_spec(stored, self.supplied(stored), {})

    def launch(self, stored: StoredExperiment, resumption: Resumption) -> Launch:
        supplied = self.supplied(stored)
        search = search_settings(TuneConfig(scheduler=self.scheduler, search_alg=self.search_alg))
        choosers = {}
        if self.scheduler:
            choosers["scheduler"] = search["scheduler"]
        if self.search_alg:
            choosers["searcher"] = search["searcher"]
        return stored_launch(stored, dataclasses.replace(supplied, choosers=choosers), resumption)

    def supplied(self, stored: StoredExperiment) -> Supplied:
        kind, resources, space = plain_kind(stored), None, self.space
        if kind is None or self.trainable is not None:
            if self.trainable is None and not stored.algorithm:
                name = stored.settings["trainable"]
                raise ConfigError(
                    f"{stored.folder} tuned {name}, which is your code and is not stored. "
                    f"Pass it: Tuner.restore(path, {name})."
                )
            trainable = wrapped(stored.algorithm if self.trainable is None else self.trainable)
            kind, resources = kind or trial_kind(trainable, stored.spellings), trainable.resources
            space = None if space is None else adapted_space(trainable, space)
        return Supplied(
            kind,
            space=None if space is None else as_space(space),
            stop=self.stop,
            stoppers=(SchedulerRule(self.scheduler),) if is_users_own(self.scheduler) else (),
            resources=resources,
            time_budget_seconds=None if self.time_budget_s is None else as_budget(self.time_budget_s),
        )
