"""Carrying out an EXPLOIT verdict on a paused trial."""

import contextlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from covey.common.errors import ConfigError, CoveyError
from covey.common.global_random import GlobalRandom
from covey.common.nested import Config, as_number, copy_containers, flatten
from covey.common.notices import notify
from covey.common.wording import brief
from covey.experiment.spec import ExperimentSpec
from covey.search import mutation
from covey.search.paths import MISSING, overlaid, path_in, replaced, value_at
from covey.search.ranking import require_mode
from covey.search.schedulers.base import Verdict
from covey.search.schedulers.pb2 import PB2, Interval
from covey.search.schedulers.pbt import PopulationBasedTraining
from covey.store import values
from covey.store.checkpoints import read_facts, read_manifest, write_checkpoint
from covey.store.experiment import ExperimentWriter
from covey.store.files import DamagedError
from covey.store.records import TrialRecord

MOST_DRAWS = 10  # of a mutation, while those before it gave a config that cannot run


def mutated_config(
    spec: ExperimentSpec, config: Config, seed: np.random.SeedSequence, past: Sequence[Interval] = ()
) -> Config:
    """PB2 chooses from `past`, whose last interval is the one that begins now."""
    pbt, rng = spec.scheduler, np.random.default_rng(seed)
    assert isinstance(pbt, PopulationBasedTraining)
    with GlobalRandom(seed):
        if isinstance(pbt, PB2):
            config = overlaid(config, pbt.choose(past[:-1], past[-1], rng), spec.kind.spelling)
        for name, domain in mutation.domains({} if isinstance(pbt, PB2) else pbt.hyperparam_mutations or {}).items():
            path = path_in(config, name, spec.kind.spelling)
            value = value_at(config, path)
            value = mutation.mutated(value, domain, pbt.resample_probability, pbt.perturbation_factors, rng)
            config = replaced(config, path, value)
        spellings = spec.kind.spellings
        explored = (pbt.custom_explore_fn or dict)(spellings.applied_to(copy_containers(config)))
    if not isinstance(explored, dict):
        raise ConfigError(f"custom_explore_fn must return the new config; got {brief(explored)}.")
    once = spellings.applied_to({})
    once.update(explored)  # a value that was added under another name takes the place of the old one
    return dict(once)


def exploit(
    spec: ExperimentSpec,
    store: ExperimentWriter,
    record: TrialRecord,
    verdict: Verdict,
    time: float,
    require_runnable: Callable[[Config], object],
) -> None:
    """The trial keeps its own iteration count, clocks and seed, so its curves and its budget stay whole."""
    facts: dict[str, Any] = {"iteration": record.iteration, "at": time}
    source = record
    if verdict.donor is None:
        config = overlaid(record.config, verdict.changes or {}, spec.kind.spelling)
    else:
        source = store.trials[verdict.donor]
        try:
            facts |= _copy_state(spec, record, source, verdict.donor_iteration)
        except DamagedError as error:
            notify(f"{record.name} goes on as it is, since its donor cannot be copied: {error}")
            store.write("exploit_skipped", record)
            return
        if verdict.changes is None:
            config = _runnable_mutation(spec, record, source, require_runnable, _past(spec, store, record, source))
        else:
            config = record.config | verdict.changes  # whole values, since the donor may have another network
    before, after = flatten(source.config), flatten(config)
    changed = [name for name, value in after.items() if values.encode(value) != values.encode(before.get(name))]
    found = {name: value_at(config, path_in(config, name)) for name in (*source.parameters, *changed)}
    parameters = {
        name: v for name, v in found.items() if v is not MISSING and (name != "seed" or name in record.parameters)
    }
    stored = {"config": values.encode(config), "parameters": values.encode(parameters), "origin": source.origin}
    store.write("trial_exploited", record, **facts, **stored)
    record.set_config(config, parameters)  # with the code that the journal lacks


def _past(spec: ExperimentSpec, store: ExperimentWriter, record: TrialRecord, donor: TrialRecord) -> list[Interval]:
    """For PB2, from the journal, so that a resumed run chooses the same."""
    if not isinstance(spec.scheduler, PB2):
        return []
    sign, names = require_mode(spec.goal_of(spec.scheduler)[1]), spec.scheduler.ranges
    ended, current = list[Interval](), dict[int, Interval]()
    for entry in store.entries():
        trial = entry.get("trial", -1)
        if entry["event"] in ("trial_created", "trial_exploited"):
            config = values.decode(entry["config"])
            own = [as_number(value_at(config, path_in(config, name, spec.kind.spelling))) for name in names]
            score = current[entry["donor"]].score if "donor" in entry else math.nan
            current[trial] = Interval(entry.get("at", 0), score, own)
        elif entry["event"] == "trial_judged":
            before, score = current[trial], sign * as_number(entry["value"])
            if entry["at"] > before.start and math.isfinite(
                gain := (score - before.score) / (entry["at"] - before.start)
            ):
                ended.append(before._replace(gain=gain))
            current[trial] = Interval(entry["at"], score, before.values)
    now = current.pop(record.number)._replace(score=current[donor.number].score)
    return [one for one in (*ended, *current.values()) if all(map(math.isfinite, one.values))] + [now]


def _copy_state(spec: ExperimentSpec, record: TrialRecord, donor: TrialRecord, iteration: int | None) -> dict[str, Any]:
    """A copy of its own, since the donor moves on and drops its checkpoints."""
    offered = [saved for saved in donor.checkpoints if iteration in (None, saved.iteration)]
    if not (record.checkpoints and offered):
        raise DamagedError("a checkpoint is missing.")
    own, donated = record.checkpoints[-1], offered[-1]
    folder = record.folder / f"inherited_{own.iteration:06d}"
    _write_copy(spec, record, donated.path, folder)
    return {"donor": donor.number, "donor_iteration": donated.iteration, "folder": folder.name}


def renew_copy(spec: ExperimentSpec, record: TrialRecord, copy: Path) -> None:
    """One in format version 1 has its donor's random streams."""
    _write_copy(spec, record, copy, copy)


def _write_copy(spec: ExperimentSpec, record: TrialRecord, donated: Path, folder: Path) -> None:
    own = record.checkpoints[-1].path
    facts = {key: value for key, value in read_facts(own).items() if key != "returned"}
    facts |= {key: value for key, value in read_manifest(donated).items() if key == "returned"}
    write_checkpoint(folder, lambda partial: spec.kind.inherit(own, donated, partial, record.number), facts)


def _runnable_mutation(
    spec: ExperimentSpec,
    record: TrialRecord,
    donor: TrialRecord,
    require_runnable: Callable[[Config], object],
    past: Sequence[Interval],
) -> Config:
    start = dict(donor.config) | {key: value for key, value in record.config.items() if key == "seed"}
    for draw in range(MOST_DRAWS):
        seed = np.random.SeedSequence(spec.search_seed, spawn_key=(record.number, 2, record.iteration, draw))
        config = mutated_config(spec, start, seed, past)
        with contextlib.suppress(CoveyError):
            require_runnable(config)
            return config
    notify(f"{MOST_DRAWS} mutations in a row could not run, so a donor's config is taken unchanged. Narrow the ranges.")
    return start
