"""Going on with a stored experiment."""

import dataclasses
import json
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
from covey.experiment.spec import ExperimentSpec
from covey.search.paths import MISSING
from covey.store import pickles, remote, values
from covey.store.experiment import StoredExperiment, earlier_runs
from covey.store.files import safe_name


def resumed(spec: ExperimentSpec, resumption: Resumption, may_start_anew: bool) -> Launch:
    """The newest stored run that the same script started."""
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
            if spec.name or not may_start_anew:
                raise ConfigError(
                    f"{text} Start a new experiment under another name. To go on all the same, use Tuner.restore or "
                    "covey resume."
                )
            notify(f"{text} It is not resumed.")
        else:
            pickles.trusted_folders.add(folder)  # the script has found it in its own storage
            return continuation(spec, stored, resumption)
    if may_start_anew:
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


def continuation(spec: ExperimentSpec, stored: StoredExperiment, resumption: Resumption) -> Launch:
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
