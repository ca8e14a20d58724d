"""The input row of a network that is more than an MLP, and what it carries from one step to the next.

A row holds each stacked frame (oldest first), the previous action, the previous reward and the recurrent state. So a
recorded row can be evaluated again on its own.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.common.arrays import Array, Floats
from covey.common.errors import ConfigError
from covey.envs.actions import ActionShape
from covey.rl.policy.body import Body


@dataclass(frozen=True)
class RowLayout:
    frame_width: int
    frames: slice
    action: slice  # choices one-hot, then the continuous values
    reward: slice
    states: tuple[slice, ...]

    @classmethod
    def of(cls, body: Body, frame_width: int, actions: ActionShape, state_sizes: Sequence[int]) -> "RowLayout":
        action = sum(actions.choices) + actions.continuous if body.sees_action else 0
        ends = itertools.accumulate([body.frames * frame_width, action, int(body.sees_reward), *state_sizes], initial=0)
        parts = [slice(start, end) for start, end in itertools.pairwise(ends)]
        return cls(frame_width, parts[0], parts[1], parts[2], tuple(parts[3:]))

    @property
    def width(self) -> int:
        return int((self.reward, *self.states)[-1].stop)

    @property
    def has_history(self) -> bool:
        return bool(self.action.stop > self.frame_width)

    @property
    def has_memory(self) -> bool:
        return self.width > self.frame_width


def as_input(actions: Floats, choices: Sequence[int]) -> Floats:
    """Rows of actions as a network sees the previous one: each choice one-hot, and then the continuous values."""
    picks = [actions[:, [at]] == np.arange(size) for at, size in enumerate(choices)]
    return np.hstack([*picks, actions[:, len(picks) :]])


class History:
    """The latest row of each of some envs."""

    def __init__(self, layout: RowLayout, actions: ActionShape, envs: int) -> None:
        self._layout, self._choices = layout, actions.choices
        self.rows, self.is_fresh = np.zeros((envs, layout.width), np.float32), np.ones(envs, bool)

    def forget(self, envs: int | slice) -> None:
        self.rows[envs], self.is_fresh[envs] = 0, True

    def note_rewards(self, envs: int | slice, rewards: Any) -> None:
        self.rows[envs, self._layout.reward.start] = rewards

    def next_rows(self, envs: slice, frames: Floats) -> Floats:
        """With `frames` as the newest. An episode's first frame also stands for those before it."""
        rows, width, end = self.rows[envs].copy(), self._layout.frame_width, self._layout.frames.stop
        rows[:, : end - width] = self.rows[envs, width:end]
        rows[:, end - width : end] = frames
        if end > width and (fresh := self.is_fresh[envs]).any():
            rows[fresh, :end] = np.tile(frames[fresh], end // width)
        return rows

    def remember(self, envs: slice, rows: Floats, actions: Floats, states: Sequence[Floats]) -> None:
        layout, kept = self._layout, self.rows[envs]
        kept[:], self.is_fresh[envs] = rows, False
        if layout.action.stop > layout.action.start:
            kept[:, layout.action] = as_input(actions, self._choices)
        for columns, state in zip(layout.states, states, strict=True):
            kept[:, columns] = state

    def as_state(self) -> list[Array]:
        """The first env's memory in RLlib's form: the recurrent state, then any frames and action as bytes."""
        layout, row = self._layout, self.rows[0]
        rest = row[: 0 if self.is_fresh[0] else layout.action.stop].view(np.uint8)
        parts = [row[columns] for columns in layout.states]
        return [part.copy() for part in ([*parts, rest] if layout.has_history else parts)]

    def take_state(self, state: Sequence[Any]) -> None:
        layout, parts = self._layout, [np.asarray(part) for part in state]
        shapes = [(columns.stop - columns.start,) for columns in layout.states]
        own, rest = parts[: len(shapes)], [part for part in parts[len(shapes) :] if part.size]
        is_whole = [part.shape for part in rest] in ([], [(4 * layout.action.stop,)] if layout.has_history else [])
        if [part.shape for part in own] != shapes or not is_whole or (layout.has_memory and not parts):
            raise ConfigError(
                "This policy has memory, so it needs a state: get_policy().get_initial_state() when an episode "
                "begins, and after that the one that came back with the last action."
            )
        for columns, part in zip(layout.states, own, strict=True):
            self.rows[0, columns] = part
        for part in rest:
            self.rows[0, : layout.action.stop] = part.astype(np.uint8).view(np.float32)
        self.is_fresh[0] = not (rest if layout.has_history else any(part.any() for part in own))
