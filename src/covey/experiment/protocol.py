"""What the loop knows about the thing that it tunes: an algorithm, a function or a class."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from covey.common import identity
from covey.common.nested import Config, Metrics
from covey.common.notices import Notice
from covey.common.spelled import Spellings
from covey.experiment.result_keys import ResultKeys
from covey.placement.demand import Demand, Grant
from covey.search.constraints import Constraint
from covey.store import pickles
from covey.store.names import MANIFEST
from covey.store.records import TrialRecord


@dataclass(frozen=True)
class Description:
    """What can be known about a trial before it runs."""

    demand: Demand = field(default_factory=Demand)
    subject: str = ""  # what it trains on, for names
    notices: tuple[Notice, ...] = ()
    suspicion: str = ""  # a notice that holds only if every trial has one
    facts: Callable[[Demand], Mapping[str, str]] = lambda demand: {}  # lines of the plan, by heading
    explain_grant: Callable[[Grant], str] = lambda grant: ""
    result_keys: ResultKeys = field(default_factory=ResultKeys)
    steps_per_iteration: int | None = None
    steps_are_exact: bool = True  # else they are a lower bound
    steps_before_learning: int = 0
    longest_file: int = len(MANIFEST)  # of its checkpoints, in characters
    periodic: Mapping[str, int] = field(default_factory=dict)  # things done every so many iterations
    scored_every: int = 0  # iterations, after which the weights as they then are have been evaluated
    unseen_keys: tuple[str, ...] = ()  # that constraints need in the env's info, and that it is not yet known to have
    why_alone: str = ""  # the error, if its experiment may have no other trial
    can_be_guarded: bool = False  # it has a safer way to run, should it take its process down


@dataclass(frozen=True)
class TrialContext:
    trial_id: str
    name: str
    folder: Path
    grant: Grant
    restore_from: Path | None = None
    is_guarded: bool = False
    spellings: Spellings = field(default_factory=Spellings)
    changes_folder: bool = False
    key: bytes = field(default_factory=identity.key, repr=False)  # the driver's
    is_trusted: bool = False  # whether it may load any pickle in `restore_from`

    def __post_init__(self) -> None:
        if pickles.is_trusted(self.folder):
            object.__setattr__(self, "is_trusted", True)


@dataclass(frozen=True)
class Step:
    result: Metrics | None  # None if the trial ended without one more
    offers_checkpoint: bool = False
    saves_if_last: bool = False  # it can be saved now, which is worth it only if the trial ends here


class Trainee(Protocol):
    """A trial in its own process."""

    def step(self) -> Step: ...

    def save(self, folder: Path) -> None:
        """Write the checkpoint `folder`. Called between steps."""

    def close(self) -> None: ...


class StayingTrainee(Trainee, Protocol):
    """One that can stay in its process while it is paused."""

    def go_on(self, config: Config, context: TrialContext) -> None:
        """Be what a new one with this config and context would be."""


def _copy_donor(own: Path, donor: Path, folder: Path, trial: int) -> None:
    shutil.copytree(donor, folder, dirs_exist_ok=True)


class Defaults:
    """How a resumed run keeps the defaults that it began with. A function or a class has none."""

    def kept_by(self, settings: Config) -> Config:
        """By slash path, the defaults of a stored experiment that have changed since it began."""
        return {}

    def keep_in_space(self, space: Config, kept: Config) -> Config:
        """The space with `kept` in the place of today's defaults."""
        return space

    def fill_in(self, config: Config, kept: Config) -> Config:
        """One trial's config with those of `kept` that it lacks."""
        return config

    def tell(self, space: Config, kept: Config) -> None:
        """Say in what the run differs from a new one with this space."""


@dataclass(frozen=True)
class TrialKind:
    name: str
    create: Callable[[Config, TrialContext], Trainee]  # sent to the workers
    describe: Callable[[Config], Description] = lambda config: Description()  # raises on a config that cannot run
    complete: Callable[[Config, int], Config] = lambda config, seed: config  # fills in what is left to chance
    prepare: Callable[[], None] = lambda: None  # runs once, before any worker starts
    saves_on_request: bool = False  # else only when a step offers a checkpoint
    ends_by_itself: bool = False
    parameters: Mapping[str, Any] = field(default_factory=dict)  # from `with_parameters`, or of a partial
    is_built_in: bool = False  # its name is enough to find it again
    default_metric: str | None = None  # higher is better
    columns: Mapping[str, str] = field(default_factory=dict)  # for the table: headings by result key
    closing_lines: Callable[[TrialRecord, Path | None], Mapping[str, str]] = lambda trial, checkpoint: {}
    imports: Callable[[Config], list[str] | None] = lambda space: None  # that a command needs; None if none will do
    essentials: Callable[[Config], Config] = lambda space: space  # the form in which two search spaces are compared
    adjustable: frozenset[str] = frozenset()  # config keys that a resumed run may change
    # Further ones, each for as long as no result has a key that begins like this.
    adjustable_until: Mapping[str, str] = field(default_factory=dict)
    immutable: frozenset[str] = frozenset()  # config keys that cannot change under a checkpoint
    spellings: Spellings = field(default_factory=Spellings)
    inherit: Callable[[Path, Path, Path, int], object] = _copy_donor  # (own checkpoint, donor's, folder to fill, trial)
    # A trial's config, set to report these result keys and what these constraints need.
    measure: Callable[[Config, Iterable[str], Iterable[Constraint]], Config] = lambda config, keys, constraints: config
    defaults: Defaults = field(default_factory=Defaults)

    algorithm_class: type | None = None  # of `covey.algorithms`, if the config has its names
    reworded: Callable[[str], str] = lambda text: text  # a message, with the user's names for settings and results

    # This kind as it suits a search space, and the space in the form to store.
    for_space: Callable[["TrialKind", Config], tuple["TrialKind", Config]] = lambda kind, space: (kind, space)

    def spelling(self, name: Any) -> str:
        return self.spellings.key_of(name)
