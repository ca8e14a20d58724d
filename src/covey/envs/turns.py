"""Episodes that someone else drives. Any number may be open, and each asks for its actions at its own pace."""

import abc
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from covey.common import limits
from covey.common.arrays import Floats
from covey.common.errors import ConfigError, EnvError
from covey.envs.observations import BadValueError, ObservationEncoder


class Reply(NamedTuple):
    action: Any = None
    is_done: bool = False  # the episode has ended, so there is no action
    error: str = ""  # what was wrong with the turn's values. That costs the episode


@dataclass(frozen=True)
class Turn:
    """What an env's `reset` or `step` would return. An episode sends no further one until this has its reply."""

    episode: str
    reply: Callable[[Reply], None]
    observation: Any  # which may be None once it is terminated
    is_first: bool = False
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    info: dict[str, Any] = field(default_factory=dict)
    duration: float | None = None  # of the step, in the simulator's time. All of an episode's steps have one, or none
    taken_action: Any = None  # that its sender has chosen for this observation, in the policy's place


class Lost(NamedTuple):
    """An open episode that will send no further turn."""

    episode: str
    why: str


class Inbox(Protocol):
    def take(self, most: int, seconds: float) -> list[Turn | Lost]:
        """Up to `most` of those that wait, oldest first. If none does, it waits `seconds` for one."""

    def close(self) -> None:
        """Tell whoever drives the episodes that there will be no more replies."""


class TurnEnv(abc.ABC):
    """It stands where an env would, and has its spaces. Making one starts nothing."""

    observation_space: Any
    action_space: Any
    why_not_played: str  # the error for whoever tries to step it

    @abc.abstractmethod
    def open(self) -> Inbox: ...

    def reset(self, *, seed: int | None = None) -> Any:
        raise ConfigError(self.why_not_played)

    def step(self, action: Any) -> Any:
        raise ConfigError(self.why_not_played)


class TurnPlayer:
    """Gives `reset` and `step` to episodes that come one after another. It opens their inbox at the first reset."""

    def __init__(self, open_inbox: Callable[[], Inbox], name: str) -> None:
        self._open_inbox, self._name = open_inbox, name
        self._asking: Turn | None = None

    def reset(self) -> tuple[Any, dict[str, Any]]:
        if self._asking:
            self._asking.reply(Reply(is_done=True))
        turn = self._next(None)
        return turn.observation, turn.info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._asking:
            raise EnvError(f"{self._name} has no episode in progress. Call reset() first.")
        self._asking.reply(Reply(action))
        turn = self._next(self._asking.episode)
        return turn.observation, turn.reward, turn.terminated, turn.truncated, turn.info

    def _next(self, episode: str | None) -> Turn:
        """Of this episode, or with None the first of a new one."""
        inbox, self._asking = self._open_inbox(), None
        while not (turns := inbox.take(1, 0.2)):  # Windows delivers Ctrl-C only between waits
            pass
        (turn,) = turns
        if isinstance(turn, Lost) or (None if turn.is_first else turn.episode) != episode:
            raise ConfigError(
                f"{self._name} has several episodes open at once. It can be trained, but evaluation, check and a "
                "warm start's teacher play one at a time. Give those an env that ends each before it starts the next."
            )
        if turn.taken_action is not None:
            raise ConfigError(
                f"{self._name} takes actions of its own (log_action), so playing it would not show what a policy "
                "does. It can be trained, but evaluation and check need an env that asks for every action."
            )
        if not (turn.terminated or turn.truncated):
            self._asking = turn
        return turn


@contextlib.contextmanager
def as_bad_values() -> Iterator[None]:
    """Around the encoding of an observation, whose numbers may be of any size where they come from JSON."""
    try:
        with np.errstate(over="ignore"):  # which gives infinity, and the encoder refuses that
            yield
    except OverflowError:
        raise BadValueError("observation holds a whole number that is too large for a float") from None


def require_no_stray_mask(turn: Turn, key: str | None, reads_mask: bool) -> None:
    """Actions that ignore a mask would look like sound ones."""
    if key in turn.info and not reads_mask:
        raise BadValueError(f"info has an {key!r}, but a mask counts only as a field of the observation")


def encoded(encoder: ObservationEncoder, observation: Any, is_acted_on: bool) -> Floats:
    """The observation as a row. One sender's absurd number must not spoil the statistics that all episodes share."""
    with as_bad_values():
        row = encoder.encode(observation)
    if is_acted_on:
        encoder.require_usable(row)
    else:
        encoder.require_finite(row)
    if np.abs(row[: encoder.size]).max(initial=0) > limits.CLIENT_NUMBER:
        raise BadValueError(f"observation holds a number whose size is over the limit of {limits.CLIENT_NUMBER:g}")
    return row
