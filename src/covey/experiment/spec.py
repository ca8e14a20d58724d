"""An experiment as the user described it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from covey.common import secrets
from covey.common.errors import ConfigError
from covey.common.measures import margin_of
from covey.common.nested import Config, Metrics, flatten
from covey.envs import provenance
from covey.experiment.episode_values import episode_values
from covey.experiment.fingerprints import fingerprint
from covey.experiment.protocol import Description, TrialKind
from covey.search import catalogue, mutation
from covey.search.constraints import Constraint, constraints_of, evaluated_goal, merit
from covey.search.paths import MISSING, path_in, replaced, value_at
from covey.search.ranking import no_direction
from covey.search.schedulers.base import TrialScheduler, Verdict
from covey.search.schedulers.pbt import PopulationBasedTraining
from covey.search.searchers.base import Searcher
from covey.search.stopping import StopRules
from covey.search.variants import Variant, Variants
from covey.store import values
from covey.store.experiment import StoredExperiment
from covey.store.files import on_disk
from covey.store.records import TrialRecord
from covey.store.secrets_file import take_secrets

# The fields of a spec that are stored as they are.
PLAIN_SETTINGS = (
    "search_seed",
    "num_samples",
    "metric",
    "mode",
    "time_budget_seconds",
    "most_at_once",
    "max_failures",
    "fail_fast",
    "reuse_processes",
    "num_seeds",
    "constant_grid",
    "most_open",
    "opens_in_batches",
    "leaders",
    "kept_defaults",
    "changes_folder",
    "repeat_key",
    "constraints",
    "judges_checkpoints",
)


@dataclass(frozen=True)
class CheckpointRules:
    frequency: int = 0
    keep: int | None = None
    score_key: str | None = None  # without one, the newest are kept
    score_mode: str = "max"
    recovery_seconds: float | None = 30.0
    order_is_open: bool = False  # the user did not say which way the score is better
    by_age: bool = False  # the newest are kept, and beyond them only the one best by `score_key`


@dataclass(frozen=True)
class UploadRules:
    """For a remote store."""

    period_seconds: float = 30.0
    on_checkpoint: bool = True
    patience_seconds: float = 60.0  # at the end, with nothing getting through
    with_artifacts: bool = True  # the files that a trial writes itself


@dataclass(frozen=True)
class ExperimentSpec:
    kind: TrialKind
    space: Config
    storage: Path
    search_seed: int
    name: str | None = None
    num_samples: int = 1
    metric: str | None = None
    mode: str | None = None
    stop: StopRules = field(default_factory=StopRules)
    time_budget_seconds: float | None = None
    resources: Mapping[str, Any] | Callable[[Config], Mapping[str, Any]] | None = None
    resources_origin: str = "resources_per_trial"
    most_at_once: int | None = None
    checkpoints: CheckpointRules = CheckpointRules()
    uploads: UploadRules = UploadRules()
    changes_folder: bool = False  # whether a trial's own folder is its working directory
    repeat_key: str | None = None  # under which a trial finds which of its group it is
    max_failures: int = 0
    fail_fast: bool = False
    reuse_processes: bool = True
    start_from: Path | None = None
    name_trial: Callable[[TrialRecord], str] | None = None
    name_folder: Callable[[TrialRecord], str] | None = None
    notices: tuple[str, ...] = ()
    num_seeds: int = 1
    points: Sequence[Config] = ()  # values to try first
    constant_grid: bool = False
    scheduler: TrialScheduler | None = None
    searcher: Searcher | None = None
    most_open: int | None = None  # of the searcher's suggestions
    opens_in_batches: bool = False
    leaders: Sequence[Mapping[str, Any]] = ()  # in a confirmation, the trials that it trains again, in turn
    kept_defaults: Config = field(default_factory=dict)  # of a resumed run: those that have changed since it began
    first_horizon: float | None = None  # of a resumed run, whose rungs stay where they were
    constraints: Sequence[str] = ()  # that a winner must meet
    judges_checkpoints: bool = False  # whether a trial is judged by its best evaluated checkpoint, and not by its end
    steer: Callable[[StoredExperiment, TrialRecord], Verdict] | None = None  # says how each paused trial goes on

    def __post_init__(self) -> None:
        object.__setattr__(self, "storage", Path(on_disk(str(self.storage))))
        take_secrets(self.space)
        secrets.note(list(self.points))

    @functools.cached_property
    def fingerprints(self) -> dict[str, str]:
        """By slash path, of each value that is not stored, and of what `with_parameters` passes."""
        found = {
            path: fingerprint(value)
            for path, value in flatten(self.space).items()
            if values.code_in(values.encode(value)) and not isinstance(value, values.Code)
        }
        return found | {f"with_parameters/{name}": fingerprint(value) for name, value in self.kind.parameters.items()}

    @functools.cached_property
    def variants(self) -> Variants:
        space, spelling = self.space, self.kind.spelling
        if isinstance(self.scheduler, PopulationBasedTraining):  # what the config leaves unset starts at random
            for name, domain in mutation.domains(self.scheduler.hyperparam_mutations or {}).items():
                if value_at(space, path := path_in(space, name, spelling)) is MISSING:
                    space = replaced(space, path, domain)
        return Variants(space, self.num_samples, self.search_seed, self.points, self.constant_grid, spelling)

    @property
    def total(self) -> int | None:
        return self.variants.total and self.variants.total * self.num_seeds

    def group_of(self, number: int) -> int:
        return number % len(self.leaders) if self.leaders else number // self.num_seeds

    @property
    def max_t(self) -> float | None:
        """Where the scheduler ends trials. Its default gives way to any stop rule on iterations, steps or time."""
        if not (self.scheduler and getattr(self.scheduler, "stop_last_trials", False)):
            return None
        clocks = ("training_iteration", "time_total_s", self.scheduler.time_attr)
        follows_rule = any(key in clocks or "steps" in key for key in self.stop.thresholds)
        return getattr(self.scheduler, "max_t", None) or (None if follows_rule else self.scheduler.default_max_t)

    @functools.cached_property
    def rules(self) -> StopRules:
        """`stop`, with the scheduler's limit."""
        if not (self.scheduler and self.max_t):
            return self.stop
        key, thresholds = self.scheduler.time_attr, self.stop.thresholds
        return StopRules(thresholds | {key: min(self.max_t, thresholds.get(key, self.max_t))}, self.stop.stoppers)

    def goal_of(self, chooser: TrialScheduler | Searcher) -> tuple[str, str]:
        """Its own metric and mode, or else the experiment's."""
        metric, mode = self.ranking or (self.metric, self.mode)
        own_metric, own_mode = catalogue.own_goal(chooser)
        if own_metric not in (None, metric):
            metric, mode = own_metric, "max" if own_metric == self.kind.default_metric else mode
        mode = own_mode or mode
        if metric and not mode:
            raise ConfigError(
                f"{type(chooser).__name__} must know what is better. {no_direction(metric)} Give mode='max' or "
                "mode='min' to it or to the run."
            )
        if not (metric and mode):
            raise ConfigError(
                f"{type(chooser).__name__} must know what is better. Give metric and mode, as in metric='loss', "
                "mode='min', to it or to the run."
            )
        return metric, mode

    @property
    def watched_keys(self) -> list[tuple[str, str]]:
        """The result keys, besides those of stop rules, that something depends on. Each with its role."""
        keys = [("checkpoint score", self.checkpoints.score_key), ("metric", self.metric)]
        keys += [("metric", self.goal_of(chooser)[0]) for chooser in (self.scheduler, self.searcher) if chooser]
        keys += [("time_attr", self.scheduler.time_attr)] if self.scheduler else []
        return [(role, key) for role, key in keys if key]

    @property
    def ranking(self) -> tuple[str, str] | None:
        """The metric and mode that the best trial is picked by, if they are known."""
        metric = self.metric or self.kind.default_metric
        mode = self.mode or ("max" if metric == self.kind.default_metric else None)
        return (metric, mode) if metric and mode else None

    @functools.cached_property
    def conditions(self) -> tuple[Constraint, ...]:
        return constraints_of(self.constraints, self.ranking and self.ranking[0])

    def merit_of(self, flat: Metrics) -> tuple[float, ...]:
        """Of weights that have just been evaluated."""
        metric, mode = evaluated_goal(self.ranking)
        constraints = constraints_of(self.constraints, metric)
        found = merit(flat, metric, mode, constraints)
        if not (found and self.judges_checkpoints):
            return found
        # The best return within a limit tends to lie right at it, where new episodes are as likely to miss it as not.
        by_constraints, by_metric = found
        return by_constraints, float(all(_is_clearly_met(one, flat) for one in constraints)), by_metric

    def variant(self, number: int, suggestion: Config | None = None) -> Variant:
        """Every group has the same seeds, which makes differences between groups less noisy."""
        group, repeat = divmod(number, self.num_seeds)
        variant = self.variants.make(group, suggestion or {})
        if self.num_seeds > 1:
            given = variant.config.get("seed")
            seed = {"seed": given + repeat if type(given) is int else self.seed_for(repeat, 3)}
            variant = Variant(
                variant.config | seed | ({self.repeat_key: repeat} if self.repeat_key else {}),
                variant.parameters | seed,
            )
        config = self.kind.complete(variant.config, self.seed_for(number, 0))
        keys = [*self.rules.thresholds, *(key for _, key in self.watched_keys)]
        config = self.kind.measure(config, keys, self.conditions)
        return dataclasses.replace(variant, config=self.kind.defaults.fill_in(config, self.kept_defaults))

    def seed_for(self, *place: int) -> int:
        return int(np.random.SeedSequence(self.search_seed, spawn_key=place).generate_state(1)[0] >> 1)

    def describe(self, config: Config) -> Description:
        config = self.kind.spellings.applied_to(config)
        description = self.kind.describe(config)
        if self.resources is None:
            return description
        resources = self.resources(config) if callable(self.resources) else self.resources
        return dataclasses.replace(
            description, demand=description.demand.with_explicit(resources, self.resources_origin)
        )

    def stored_settings(self) -> dict[str, Any]:
        """What a later run needs in order to go on. Code is stored by name only."""
        return {
            **{name: getattr(self, name) for name in PLAIN_SETTINGS},
            "trainable": self.kind.name,
            "is_built_in": self.kind.is_built_in,
            "algorithm_class": values.encode(self.kind.algorithm_class),
            "space": values.encode(self.space),
            "spellings": {"keys": dict(self.kind.spellings.keys), "written": dict(self.kind.spellings.written)},
            "fingerprints": self.fingerprints,
            "files": provenance.file_digests(self.space),
            "total": self.total,
            "imports": self.kind.imports(self.space),
            "points": values.encode(list(self.points)),
            "scheduler": values.encode(catalogue.as_data(self.scheduler)),
            "searcher": values.encode(catalogue.as_data(self.searcher)),
            "ranking": self.ranking,
            "thresholds": self.stop.thresholds,
            "limits": self.rules.thresholds,
            "stoppers": [str(stopper) for stopper in self.stop.stoppers],
            "resources": values.encode(self.resources),
            "checkpoints": dataclasses.asdict(self.checkpoints),
            "uploads": dataclasses.asdict(self.uploads),
            "start_from": self.start_from and str(self.start_from),
        }


def _is_clearly_met(constraint: Constraint, flat: Metrics) -> bool:
    mean = constraint.value_in(flat)
    margin = margin_of(episode_values(flat, constraint.stage, constraint.key_in(flat) or ""))
    return not (constraint.shortfall(mean - margin) or constraint.shortfall(mean + margin))


def search_seed_for(seed: object) -> int:
    """An algorithm's seed also fixes the search. Without one, `np.random.seed` does."""
    if type(seed) is int and seed >= 0:
        return seed
    return int(np.random.randint(2**31, dtype=np.int64))
