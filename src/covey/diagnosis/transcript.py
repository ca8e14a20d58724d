"""The steps of random play, kept for the checks that ask what an env is like."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from covey.common import notices
from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.diagnosis.columns import Field
from covey.diagnosis.recorder import Outcome, Recorder, Recording, Watch
from covey.envs.adapter import BaseAdapter
from covey.envs.batch.protocol import TERMINATED, TRUNCATED
from covey.envs.source import EnvSource

REPLAY_SHARE, MOST_REPLAY_STEPS = 0.25, 3000
FEWEST_EPISODES = 5  # for equal returns to be more than chance
HOLDS = (6, 32, 3, 24)  # for how many steps a replay keeps each action, by episode. Swings need a steady push


@dataclass(frozen=True)
class Replay:
    """The first episodes again, from the same seeds and with other actions, until a reward or an end differed."""

    steps: int = 0
    episodes: int = 0  # that ended as they had before
    changed_observations: bool = False
    changed_outcome: bool = False  # a reward, or when or how an episode ended


@dataclass(frozen=True, eq=False)
class Transcript:
    """The arrays have a row for each action, and each episode's rows follow each other.

    With several agents, an episode is one agent's part in a game. The rows are those of the kind of agent that observes
    most, and `other_kinds` has the rest.
    """

    observations: Floats  # on which the actions were chosen. Of a very large field, only some columns are kept
    fields: tuple[Field, ...]
    actions: Floats  # an index for each choice, and then continuous values from -1 to 1
    choices: tuple[int, ...]  # the number of options of each
    rewards: Doubles
    terminated: Array
    truncated: Array
    bounds: Ints  # episode i has the rows from bounds[i] up to bounds[i + 1]. One that was broken off has neither flag
    steps: int = 0  # all that the env was asked for, also in the replay and where it raised
    replay: Replay = Replay()
    agents: tuple[str, ...] = ()  # whose rows these are, if the env has several
    other_kinds: tuple["Transcript", ...] = ()
    error: str = ""  # the first that the env raised

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def columns(self) -> list[str]:
        """A name for each column of `observations`, such as "observation['stock'][2]"."""
        return [name for field in self.fields for name in field.column_names]

    @property
    def is_complete(self) -> bool:
        """Whether `observations` hold all that a policy would see."""
        return all(field.is_complete for field in self.fields)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.bounds)

    @property
    def ages(self) -> Ints:
        """For each row, how many rows of its episode came before it."""
        return np.arange(len(self)) - np.repeat(self.bounds[:-1], self.lengths)

    @functools.cached_property
    def returns(self) -> Doubles:
        """Of the episodes that were played to their end."""
        episodes = zip(self.bounds[:-1], self.bounds[1:], strict=True)
        has_ended = self.terminated | self.truncated
        return np.array([math.fsum(self.rewards[start:stop]) for start, stop in episodes if has_ended[stop - 1]])

    @property
    def rewarded_share(self) -> float:
        """The share of episodes whose return differs from the usual one. It is 1 if no return is usual."""
        if len(self.returns) < 2:
            return float(self.has_seen_reward)
        usual = count_of_commonest(self.returns)
        if usual == 1:
            return 1.0
        return 1 - usual / len(self.returns)

    @property
    def has_seen_reward(self) -> bool:
        """False if all episodes earned the same. Where few have ended, the rewards of single steps decide."""
        if any(other.has_seen_reward for other in self.other_kinds):
            return True
        if count_of_commonest(self.returns) < len(self.returns):
            return True
        if len(self.returns) >= FEWEST_EPISODES:
            return False
        is_paid_for_time = len(self.returns) == 1 and self.terminated.any() and self.rewards.all()
        return bool(is_paid_for_time) or count_of_commonest(self.rewards) < len(self)


def count_of_commonest(values: Doubles) -> int:
    """Values that differ only by rounding count as one."""
    if not values.any():
        return len(values)
    rounded = np.round(values / np.abs(values).max(), 9)
    return int(np.unique(rounded, return_counts=True)[1].max())


def random_transcript(
    source: EnvSource,
    steps: int,
    seconds: float | None,
    prepare: Callable[[BaseAdapter], None] | None = None,
    timeout_seconds: float | None = None,
    watch: Watch | None = None,
    mask_key: str | None = "action_mask",
) -> Transcript:
    """Play at random, for at most `steps` env steps and about `seconds`. With None for those, the result repeats.

    Only one env exists at a time, and `prepare` is called with each. What an env raises ends its episode, and is noted
    in the transcript. In a worker process, a call into the env that takes over `timeout_seconds` ends the process.
    Where the env has one agent, `watch` sees each step but the replay's, with the env's own observations.
    """
    replay_steps = min(int(REPLAY_SHARE * steps), MOST_REPLAY_STEPS)
    limit = math.inf if seconds is None else seconds
    with notices.collecting():  # they are left to training, to which they apply
        started = perf_counter()
        with contextlib.closing(Recorder(source, prepare, timeout_seconds, mask_key)) as first:
            is_quick_to_make = perf_counter() - started <= max(limit, 1.0)
            first.play(steps - replay_steps, (1 - REPLAY_SHARE) * limit, watch=watch)
        replay, spent = Replay(), first.steps
        if first.outcomes and replay_steps and is_quick_to_make and not first.error:
            with contextlib.closing(Recorder(source, prepare, timeout_seconds, mask_key, HOLDS)) as second:
                second.play(replay_steps, REPLAY_SHARE * limit, first.outcomes)
            replay, spent = _compared(first.outcomes, second.outcomes), spent + second.steps
            first.note_changes_in(second)

    kinds = [_transcript_of(recording, first.has_several_agents) for recording in first.recordings()]
    widest, *others = sorted(kinds, key=lambda kind: -kind.observations.shape[1]) or [_empty()]
    return dataclasses.replace(widest, steps=spent, replay=replay, other_kinds=tuple(others), error=first.error)


def _compared(first: list[Outcome], second: list[Outcome]) -> Replay:
    pairs = list(zip(first, second, strict=False))
    return Replay(
        steps=len(pairs),
        episodes=sum(one.is_last and other.is_last for one, other in pairs),
        changed_observations=any(one.seen != other.seen for one, other in pairs),
        changed_outcome=any(not one.pays_and_ends_like(other) for one, other in pairs),
    )


def _transcript_of(recording: Recording, has_several_agents: bool) -> Transcript:
    tracks = recording.tracks
    bounds = np.cumsum([0, *(len(track.rewards) for track in tracks)])
    endings = np.zeros(bounds[-1], np.int64)
    endings[bounds[1:] - 1] = [track.ending for track in tracks]
    return Transcript(
        observations=np.concatenate([track.observations[: len(track.rewards)] for track in tracks]),
        fields=recording.fields,
        actions=np.concatenate([track.actions[: len(track.rewards)] for track in tracks]),
        choices=recording.choices,
        rewards=np.concatenate([track.rewards for track in tracks]),
        terminated=endings == TERMINATED,
        truncated=endings == TRUNCATED,
        bounds=bounds,
        agents=recording.agents if has_several_agents else (),
    )


def _empty() -> Transcript:
    rows, flags = np.zeros((0, 0), np.float32), np.zeros(0, bool)
    return Transcript(rows, (), rows, (), np.zeros(0), flags, flags, np.zeros(1, np.int64))
