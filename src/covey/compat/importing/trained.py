"""What a reader finds in another library's checkpoint, in covey's terms."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from covey.common.arrays import Array, Doubles
from covey.common.errors import StorageError
from covey.common.nested import Config
from covey.envs.spaces import SpaceData


class RefusedError(StorageError):
    """The checkpoint has something that covey cannot reproduce. The message says what, and starts with "it"."""


class Network(NamedTuple):
    options: Config  # the settings that give it this shape
    weights: dict[str, Array]
    has_critic: bool = True  # else its critic's layers have no counterpart, and are not among the weights


class Filter(NamedTuple):
    """An observation's numbers become (x - mean) / divisor, within `clip`."""

    counts: Doubles
    mean: Doubles
    divisor: Doubles  # infinite for a number that is to read 0
    clip: float | None


@dataclass(frozen=True)
class TrainedPolicy:
    observation_space: SpaceData
    action_space: SpaceData
    network: Network
    normalize_actions: bool
    clip_actions: bool
    filter: Filter | None = None


@dataclass(frozen=True)
class Trained:
    library: str  # with its version
    algorithm: str
    policies: dict[str, TrainedPolicy]
    learning: Config  # options that only matter to further training
    env: Any = None
    env_config: Config = field(default_factory=dict)
    agents: Config = field(default_factory=dict)  # the mapping, and the policies that learn
    env_steps: int = 0
    agent_steps: int = 0
    iterations: int = 0
    remarks: tuple[str, ...] = ()
