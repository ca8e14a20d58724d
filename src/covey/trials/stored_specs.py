"""An experiment's description, rebuilt from its folder and from the code that the caller has at hand."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from covey.algorithms import Algorithm
from covey.common.errors import ConfigError, StorageError
from covey.common.nested import Config
from covey.common.wording import listed
from covey.experiment.launch import Launch
from covey.experiment.protocol import TrialKind
from covey.experiment.reopening import Resumption
from covey.experiment.spec import PLAIN_SETTINGS, CheckpointRules, ExperimentSpec, UploadRules
from covey.search import catalogue
from covey.search.stoppers import Stopper
from covey.search.stopping import StopRules, stop_rules
from covey.store import values
from covey.store.experiment import StoredExperiment
from covey.trials import stored_code
from covey.trials.plain_dialect import kind_of
from covey.trials.resuming import continuation


@dataclasses.dataclass(frozen=True)
class Supplied:
    """What the caller passes again, since code is never stored. The folder gives whatever is None."""

    kind: TrialKind
    space: Config | None = None
    stop: Any = None
    stoppers: tuple[Stopper, ...] = ()  # besides those in `stop`
    resources: Any = None
    time_budget_seconds: float | None = None
    choosers: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # its "scheduler" and its "searcher"


def plain_kind(stored: StoredExperiment) -> TrialKind | None:
    """The kind of its trials, if it was written with the names of `covey.algorithms`."""
    code = stored.settings.get("algorithm_class")
    if code is None:
        return None
    found = stored_code.restored_config({"algorithm": code}, {})["algorithm"]
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise StorageError(f"{stored.folder} is damaged: its algorithm_class names no algorithm.")
    return kind_of(found)


def stored_launch(stored: StoredExperiment, supplied: Supplied, resumption: Resumption) -> Launch:
    spec, choosers = stored_spec(stored, supplied, resumption.config_changes), dict(supplied.choosers)
    if "scheduler" not in choosers:
        choosers["scheduler"] = _chooser(stored.settings.get("scheduler"), "scheduler", catalogue.create_scheduler)
    if "searcher" not in choosers:
        choosers["searcher"] = _chooser(stored.settings.get("searcher"), "search_alg", catalogue.create_searcher)
    return continuation(dataclasses.replace(spec, **choosers), stored, resumption)


def _chooser(stored: Any, argument: str, create: Callable[..., Any]) -> Any:
    if code := values.code_in(stored):
        raise ConfigError(
            f"This experiment's {argument} holds {code[0]}, which is code and is not stored. Run its script again with "
            f"resume='AUTO', or pass Tuner.restore(path, {argument}=...)."
        )
    return stored and create(stored["type"], **values.decode({k: v for k, v in stored.items() if k != "type"}))


def _fields_of(rules: type, stored: Config) -> Config:
    return {field.name: stored[field.name] for field in dataclasses.fields(rules) if field.name in stored}


def _stored_space(stored: StoredExperiment, kind: TrialKind, changes: Config) -> Config:
    settings = stored.settings
    space = stored_code.restored_config(settings["space"], changes)
    if kind.default_metric:
        stored_code.require_loaded(space, changes)
        suggested = [entry["values"] for entry in stored.entries() if entry["event"] == "suggested"]
        others = values.decode([*suggested, *map(settings.get, ("points", "scheduler", "searcher"))])
        for part in (*(record.config for record in stored.trials.values()), {"others": others}):
            stored_code.require_loaded(part, changes)
    return space


def stored_spec(stored: StoredExperiment, supplied: Supplied, changes: Config) -> ExperimentSpec:
    """Without its searcher and scheduler. Code comes from `supplied`, or from what the caller has loaded."""
    settings, kind, space = stored.settings, supplied.kind, supplied.space
    if supplied.stop is None and set(settings["stoppers"]) - set(map(str, supplied.stoppers)):
        raise ConfigError(
            f"This experiment stopped by {listed(settings['stoppers'])}, which is not stored. Pass stop=."
        )
    kind, space = kind.for_space(kind, _stored_space(stored, kind, changes) if space is None else space)
    resources = supplied.resources or values.decode(settings["resources"])
    if isinstance(resources, values.Code):
        raise ConfigError(
            "A function gave each trial's resources, and is not stored. Pass it with tune.with_resources."
        )
    plain = {name: settings[name] for name in PLAIN_SETTINGS if name in settings}
    plain["kept_defaults"] = kind.defaults.kept_by(settings)
    if supplied.time_budget_seconds is not None:
        plain["time_budget_seconds"] = supplied.time_budget_seconds
    rules = StopRules(settings["thresholds"]) if supplied.stop is None else stop_rules(supplied.stop)
    return ExperimentSpec(
        kind=kind,
        space=kind.defaults.keep_in_space(space, plain["kept_defaults"]),
        storage=stored.folder.parent,
        stop=StopRules(rules.thresholds, (*rules.stoppers, *supplied.stoppers)),
        resources=resources,
        checkpoints=CheckpointRules(**_fields_of(CheckpointRules, settings["checkpoints"])),
        uploads=UploadRules(**_fields_of(UploadRules, settings.get("uploads", {}))),
        start_from=settings["start_from"] and Path(settings["start_from"]),
        points=[stored_code.restored_config(point, {}) for point in settings.get("points", ())],
        **plain,
    )
