"""What it takes to make a logical worker in any process, and to have it act."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from covey.common.arrays import Doubles
from covey.envs.agents.adapter import Cast
from covey.envs.batch.episodes import EpisodeObserver
from covey.envs.provenance import Provenance
from covey.envs.source import EnvSource
from covey.envs.spaces import FieldPath
from covey.rl.agents.lineup import Lineup
from covey.rl.data.fragment import Fragment
from covey.rl.policy.description import PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Exploration
from covey.rl.policy.network import NamedWeights
from covey.rl.settings import Settings
from covey.store.state import State

MOST_FAULTS_IN_A_ROW = 3


class Snapshot(NamedTuple):
    """A policy as workers are to act with it."""

    parameters: Any
    filter_moments: Doubles
    exploration: Exploration
    by_worker: Mapping[int, Exploration] | None = None  # where those that sample differ
    whole: tuple[PolicyDescription, NamedWeights] | None = None  # with its critic, if an observer wants that

    def for_worker(self, index: int) -> "Snapshot":
        return self._replace(exploration=self.by_worker[index]) if self.by_worker else self


class Seen(NamedTuple):
    """What a worker finds in its envs."""

    spaces: list[dict[str, PolicySpaces]]  # by policy, for one env or for each
    cast: Cast | None  # None for a Gymnasium env
    kind: str = "plain"  # or "vector", or "compiled"
    provenance: Provenance | None = None
    texts: tuple[tuple[FieldPath, Any], ...] = ()  # the first value of each text that must never change
    vector_size: int = 0  # the envs of a vector env


class Quota(NamedTuple):
    """An evaluation plays episodes until it has either count. It finishes the last, or short ones would be favoured."""

    episodes: float
    steps: float

    def is_met(self, episodes: int, steps: int) -> bool:
        return episodes >= self.episodes or steps >= self.steps


class UserObserver(EpisodeObserver, Protocol):
    """The user's callbacks in one worker. What they remember goes into checkpoints."""

    revises: bool

    def revised(self, fragments: dict[str, Fragment]) -> dict[str, Fragment]:
        """If it `revises`, it gets each round's fragments with their `origins`, and returns them without."""

    def save(self) -> State: ...

    def load(self, saved: State) -> None: ...


@dataclass(frozen=True)
class WorkerRecipe:
    settings: Settings
    describe: Callable[[Any, PolicySpaces], PolicyDescription]  # from a policy's settings and its spaces
    source: EnvSource
    explore: bool
    lineup: Lineup
    is_evaluation: bool = False
    observer: Callable[[Any], UserObserver] | None = None  # called with the worker
    steps_in_threads: bool = False  # whether a worker's envs wait side by side

    @property
    def num_workers(self) -> int:
        return self.settings.evaluation_num_workers if self.is_evaluation else self.settings.num_workers

    @property
    def indices(self) -> range:
        return self.settings.evaluation_worker_indices if self.is_evaluation else self.settings.worker_indices

    @property
    def plays_same_episodes(self) -> bool:
        return self.is_evaluation and self.settings.evaluation_same_episodes

    def why_not_restart(self, faults: int, faults_in_a_row: int) -> str:
        if not self.settings.recreate_failed_workers:
            return "Restarts are switched off."
        if faults_in_a_row > MOST_FAULTS_IN_A_ROW:
            return f"It failed {faults_in_a_row} times in a row, so restarting does not help."
        if faults > self.settings.max_num_worker_restarts:
            return f"It has used up its {faults - 1} restarts (max_num_worker_restarts)."
        return ""
