"""An experiment as the user described it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from covey.common.nested import Config
from covey.experiment.protocol import Description, TrialKind
from covey.search.stopping import StopRules
from covey.search.variants import Variant, Variants
from covey.store import values
from covey.store.records import TrialRecord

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
)


@dataclass(frozen=True)
class CheckpointRules:
    frequency: int = 0
    keep: int | None = None
    score_key: str | None = None  # without one, the newest are kept
    score_mode: str = "max"
    recovery_seconds: float | None = 30.0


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
    max_failures: int = 0
    fail_fast: bool = False
    reuse_processes: bool = True
    start_from: Path | None = None
    name_trial: Callable[[TrialRecord], str] | None = None
    name_folder: Callable[[TrialRecord], str] | None = None
    notices: tuple[str, ...] = ()

    @functools.cached_property
    def variants(self) -> Variants:
        return Variants(self.space, self.num_samples, self.search_seed)

    @property
    def ranking(self) -> tuple[str, str] | None:
        """The metric and mode that the best trial is picked by, if they are known."""
        metric = self.metric or self.kind.default_metric
        mode = self.mode or ("max" if metric == self.kind.default_metric else None)
        return (metric, mode) if metric and mode else None

    def variant(self, number: int) -> Variant:
        variant = self.variants[number]
        seed = int(np.random.SeedSequence(self.search_seed, spawn_key=(number, 0)).generate_state(1)[0] >> 1)
        return dataclasses.replace(variant, config=self.kind.complete(variant.config, seed))

    def describe(self, config: Config) -> Description:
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
            "space": values.encode(self.space),
            "total": self.variants.total,
            "ranking": self.ranking,
            "thresholds": self.stop.thresholds,
            "stoppers": [str(stopper) for stopper in self.stop.stoppers],
            "resources": values.encode(self.resources),
            "checkpoints": dataclasses.asdict(self.checkpoints),
            "start_from": self.start_from and str(self.start_from),
        }
