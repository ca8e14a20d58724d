"""Going on with a stored experiment."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from covey.common.errors import ConfigError, StorageError
from covey.common.nested import Config, flatten
from covey.common.notices import notify
from covey.common.wording import brief, listed
from covey.envs import provenance
from covey.experiment.launch import Launch
from covey.experiment.reopening import Resumption
from covey.experiment.retention import as_stored
from covey.experiment.spec import PLAIN_SETTINGS, CheckpointRules, ExperimentSpec, UploadRules
from covey.search import catalogue
from covey.search.paths import MISSING
from covey.search.stopping import StopRules, stop_rules
from covey.store import pickles, remote, values
from covey.store.experiment import StoredExperiment, earlier_runs
from covey.store.files import safe_name
from covey.tune import stored_code
from covey.tune.kinds import trial_kind, wrapped
from covey.tune.own_scheduler import SchedulerRule, is_users_own
from covey.tune.search_settings import search_settings
from covey.tune.translate import as_budget, as_space
from covey.tune.tune_config import TuneConfig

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
    stem = safe_name(spec.name or spec.kind.name, 100)
    if root := remote.remote_of(spec.storage):
        remote.fetch_headers(root, stem)
    for folder in earlier_runs(spec.storage, stem, is_dated=not spec.name):
        if root:
            remote.fetch(root / folder.name, with_checkpoints=False)
        stored = StoredExperiment(folder)
        changed = _differences(spec, stored).keys() - spec.kind.adjustable
        if changed and not spec.name:
            if data := _about_data(spec, stored):
                notify(f"{folder} is not resumed. {data}".strip())
        elif edited := _edited_files(spec, stored):
            text = f"{listed(edited)} has changed since {folder} ran, so its scores are those of other data."
            if spec.name or when != "AUTO":
                raise ConfigError(
                    f"{text} Start a new experiment under another name. To go on all the same, use Tuner.restore or "
                    "covey resume."
                )
            notify(f"{text} It is not resumed.")
        else:
            pickles.trusted_folders.add(folder)  # the script has found it in its own storage
            return _continuation(spec, stored, _ERRORED[errored])
    if when == "AUTO":
        return Launch(spec)
    what = f"called {spec.name!r}" if spec.name else f"of {spec.kind.name} with this config"
    raise StorageError(
        f"{remote.shown(spec.storage)} holds no experiment {what}. With resume='AUTO' a new one would start."
    )


def _differences(spec: ExperimentSpec, stored: StoredExperiment) -> Config:
    """The top-level keys in which the search space is not the stored one, with their new values."""
    defaults, kept = spec.kind.defaults, spec.kind.defaults.kept_by(stored.settings)
    spaces = [defaults.keep_in_space(space, kept) for space in (values.decode(stored.settings["space"]), spec.space)]
    # A secret counts by its masked text, since passwords and tokens are renewed.
    old, new = (spec.kind.essentials(values.decode(values.with_secrets_masked(values.encode(one)))) for one in spaces)
    changed = {key for key in {*old, *new} if _text(old, key) != _text(new, key)}
    changed |= {spec.kind.spelling(path).partition("/")[0] for path in _other_data(spec, stored)}
    return {key: new.get(key) for key in changed}


def _other_data(spec: ExperimentSpec, stored: StoredExperiment) -> list[str]:
    """The slash paths of the arrays and objects that are not as the stored run had them."""
    earlier = stored.settings.get("fingerprints", {})
    return [path for path, fingerprint in spec.fingerprints.items() if earlier.get(path, fingerprint) != fingerprint]


def _edited_files(spec: ExperimentSpec, stored: StoredExperiment) -> list[str]:
    """Those that the config names, and that were changed after the run. What it wrote itself, such as a log, is not."""
    earlier, now = stored.settings.get("files", {}), provenance.file_digests(spec.space)
    changed = [name for name, digest in now.items() if earlier.get(name, digest) != digest]
    return [name for name in changed if Path(name).expanduser().stat().st_mtime > stored.last_heard]


def _text(space: Config, key: str) -> str:
    return repr(sorted(flatten({"": values.encode(space[key])}).items())) if key in space else ""


def _setting(settings: Config, name: str) -> Any:
    setting = json.loads(json.dumps(settings.get(name, getattr(ExperimentSpec, name))))
    return setting | {"max_t": None} if name == "scheduler" and setting else setting  # a limit, which may be raised


def _has_had_no_effect(spec: ExperimentSpec, stored: StoredExperiment, key: str) -> bool:
    """Then a slip in it may be mended."""
    prefix = {**spec.kind.adjustable_until, "with_parameters": ""}.get(key)
    reported = (name for trial in stored.trials.values() for name in trial.latest)
    return prefix is not None and not any(name.startswith(prefix) for name in reported)


def _about_data(spec: ExperimentSpec, stored: StoredExperiment) -> str:
    if not (paths := _other_data(spec, stored)):
        return ""
    return f"Other data is in {listed(paths)}. If that is made anew by chance in each run, give it a seed. "


def _continuation(spec: ExperimentSpec, stored: StoredExperiment, resumption: Resumption) -> Launch:
    if spec.kind.name != stored.settings["trainable"]:
        raise ConfigError(f"{stored.folder} tuned {stored.settings['trainable']}, not {spec.kind.name}.")
    changed = _differences(spec, stored).keys() - resumption.config_changes.keys()
    searched = {spec.kind.spelling(name).partition("/")[0] for name in spec.variants.parameter_names}
    mended = {key for key in changed - searched if _has_had_no_effect(spec, stored, key)}
    adjustable = spec.kind.adjustable | mended
    resumption = dataclasses.replace(resumption, errored=resumption.errored or bool(mended))
    if fixed := sorted(changed - adjustable, key=str):
        data = _about_data(spec, stored)
        raise ConfigError(
            f"The config differs from that of {stored.folder} in {listed(map(repr, fixed))}. {data}"
            "Resume with the config that it began with, or start a new experiment under another name."
        )
    for name in ("scheduler", "searcher", "num_seeds", "constant_grid"):
        if _setting(spec.stored_settings(), name) != _setting(stored.settings, name):
            raise ConfigError(
                f"The {name} differs from that of {stored.folder}, which has {brief(stored.settings.get(name))}. "
                "Resume with the one that it began with, or start a new experiment under another name."
            )
    kept = spec.kind.defaults.kept_by(stored.settings)
    spec.kind.defaults.tell(spec.space, kept)
    spec = dataclasses.replace(
        spec,
        space=spec.kind.defaults.keep_in_space(spec.space, kept),
        search_seed=stored.settings["search_seed"],
        kept_defaults=kept,
        checkpoints=as_stored(spec, stored),
        first_horizon=stored.header.get("horizon"),
    )
    current = spec.kind.essentials(spec.variant(0).config) if spec.kind.adjustable else {}
    changes = {key: current.get(key, MISSING) for key in adjustable & {*current, *changed} - searched}
    return Launch(
        spec, stored.folder, dataclasses.replace(resumption, config_changes=changes | resumption.config_changes)
    )


@dataclasses.dataclass(frozen=True)
class Brought:
    """What the caller passes again, since code is never stored."""

    trainable: Any = None
    space: Any = None
    stop: Any = None
    scheduler: Any = None
    search_alg: Any = None
    time_budget_s: Any = None


def stored_launch(stored: StoredExperiment, brought: Brought, resumption: Resumption) -> Launch:
    settings = stored.settings
    spec = stored_spec(stored, brought, resumption.config_changes)
    scheduler = brought.scheduler or _stored_chooser(settings.get("scheduler"), "scheduler", catalogue.create_scheduler)
    searcher = brought.search_alg or _stored_chooser(settings.get("searcher"), "search_alg", catalogue.create_searcher)
    search = search_settings(TuneConfig(scheduler=scheduler, search_alg=searcher))
    spec = dataclasses.replace(spec, scheduler=search["scheduler"], searcher=search["searcher"])
    return _continuation(spec, stored, resumption)


def _stored_chooser(stored: Any, argument: str, create: Callable[..., Any]) -> Any:
    if code := values.code_in(stored):
        raise ConfigError(
            f"This experiment's {argument} holds {code[0]}, which is code and is not stored. Run its script again with "
            f"resume='AUTO', or pass Tuner.restore(path, {argument}=...)."
        )
    return stored and create(stored["type"], **values.decode({k: v for k, v in stored.items() if k != "type"}))


def _fields_of(rules: type, stored: Config) -> Config:
    return {field.name: stored[field.name] for field in dataclasses.fields(rules) if field.name in stored}


def stored_spec(stored: StoredExperiment, brought: Brought, changes: Config) -> ExperimentSpec:
    """Without its searcher and scheduler. Code comes from `brought`, or from what the caller has loaded."""
    settings, trainable, space, stop = stored.settings, brought.trainable, brought.space, brought.stop
    if trainable is None and not stored.algorithm:
        raise ConfigError(
            f"{stored.folder} tuned {settings['trainable']}, which is your code and is not stored. "
            f"Pass it: Tuner.restore(path, {settings['trainable']})."
        )
    own = [SchedulerRule(brought.scheduler)] if is_users_own(brought.scheduler) else []
    if stop is None and set(settings["stoppers"]) - set(map(str, own)):
        raise ConfigError(
            f"This experiment stopped by {listed(settings['stoppers'])}, which is not stored. Pass stop=."
        )
    trainable = wrapped(stored.algorithm if trainable is None else trainable)
    kind = trial_kind(trainable, stored.spellings)
    if space is None:
        config = stored_code.restored_config(settings["space"], changes)
        if kind.default_metric:
            stored_code.require_loaded(config, changes)
            suggested = [entry["values"] for entry in stored.entries() if entry["event"] == "suggested"]
            others = values.decode([*suggested, *map(settings.get, ("points", "scheduler", "searcher"))])
            for part in (*(record.config for record in stored.trials.values()), {"others": others}):
                stored_code.require_loaded(part, changes)
    else:
        config = as_space(space)
    kind, config = kind.for_space(kind, config)
    resources = trainable.resources or values.decode(settings["resources"])
    if isinstance(resources, values.Code):
        raise ConfigError(
            "A function gave each trial's resources, and is not stored. Pass it with tune.with_resources."
        )
    plain = {name: settings[name] for name in PLAIN_SETTINGS if name in settings}
    plain["kept_defaults"] = kind.defaults.kept_by(settings)
    config = kind.defaults.keep_in_space(config, plain["kept_defaults"])
    if brought.time_budget_s is not None:
        plain["time_budget_seconds"] = as_budget(brought.time_budget_s)
    rules = StopRules(settings["thresholds"]) if stop is None else stop_rules(stop)
    return ExperimentSpec(
        kind=kind,
        space=config,
        storage=stored.folder.parent,
        stop=StopRules(rules.thresholds, (*rules.stoppers, *own)),
        resources=resources,
        checkpoints=CheckpointRules(**_fields_of(CheckpointRules, settings["checkpoints"])),
        uploads=UploadRules(**_fields_of(UploadRules, settings.get("uploads", {}))),
        start_from=settings["start_from"] and Path(settings["start_from"]),
        points=[stored_code.restored_config(point, {}) for point in settings.get("points", ())],
        **plain,
    )
