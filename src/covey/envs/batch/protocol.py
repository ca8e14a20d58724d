"""What a worker needs of its envs, whatever kind they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from covey.common.arrays import Doubles, Floats
from covey.common.global_random import GlobalRandom
from covey.envs.actions import Decode
from covey.envs.batch.episodes import EpisodeObserver
from covey.envs.observations import ObservationEncoder
from covey.envs.spaces import SpaceData
from covey.store.state import State

# How a step ends. After TRUNCATED (a time limit) and CUT (a fragment's end) the future still has value. BROKEN is for
# an env that raised. The worker then ends the episode with a penalty, or drops it, so no fragment holds BROKEN.
CONTINUES, TERMINATED, TRUNCATED, CUT, BROKEN = range(5)


@dataclass(frozen=True)
class EpisodeSummary:
    total_reward: float
    length: int
    extras: dict[str, Any] | None = None  # what observers recorded: custom metrics and the like
    agents: Sequence[tuple[str, str, float]] = ()  # where there are several: each one's name, policy and return
    crashed: bool = False  # the env raised or took its process down. The figures are then those up to the crash
    cut: bool = False  # by evaluation_max_episode_steps


class Ending(NamedTuple):
    slot: int
    how: int
    final_observation: Floats | None = None  # if TRUNCATED


class EnvBatch(Protocol):
    """One logical worker's envs, in slots. A slot whose episode ends begins the next at once."""

    name: str
    observations: Floats  # encoded, a row for each slot
    rewards: Doubles  # of each slot's last step

    def spaces(self) -> list[tuple[SpaceData, SpaceData]]:
        """Of each slot's observations and actions."""

    def connect(self, encoder: ObservationEncoder, decode: Decode, observers: Sequence[EpisodeObserver]) -> None:
        """Called once, before any of the methods below."""

    def reset(self, slot: int, seed: int) -> None: ...

    def step(self, first: int, last: int, actions: Floats) -> Sequence[Ending]:
        """Step slots `first` to `last` (exclusive), with a row of `actions` for each."""

    def progress(self, slot: int) -> tuple[int, float]:
        """The length and the return of its episode so far."""

    def take_finished(self) -> list[EpisodeSummary]:
        """The episodes that have ended since the last call, slot by slot."""

    def inspect(self, slot: int) -> None:
        """Raise or warn about its observation."""

    def save(self, slot: int) -> State:
        """With the actions of the episode so far, enough for `load`."""

    def load(self, slot: int, saved: State, global_random: GlobalRandom, before_step: Callable[[], None]) -> str:
        """Bring a new slot back to where `saved` was taken. Returns why that failed, or nothing."""

    def save_between_episodes(self, slot: int) -> Any:
        """Only what the env carries into its next episode."""

    def load_between_episodes(self, slot: int, saved: Any) -> None: ...
