"""Rows of a data set as observations and actions of given spaces, with every value checked."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from covey.common.arrays import Array, Doubles, Floats
from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.envs.actions import discrete_options, policy_rows
from covey.envs.fields import field_name, is_within, numeric_part
from covey.envs.observations import LARGEST, BadValueError
from covey.envs.spaces import SEQUENCE, SpaceData, box_bounds, leaf_shape, leaves, space_text, value_count
from covey.rl.offline.table import Rows, Writer
from covey.rl.policy.description import PolicyDescription

SLACK = 1e-6  # of a bound, for a value that was rounded when it was written


def _tuple_sizes(space: SpaceData) -> set[int]:
    """The number of parts of each Tuple in it."""
    sizes = {len(space["parts"])} if space["kind"] == "Tuple" else set()
    return sizes.union(*map(_tuple_sizes, space.get("parts", ())))


def _spans(space: SpaceData) -> Iterator[tuple[SpaceData, slice]]:
    start = 0
    for _, leaf in leaves(space):
        yield leaf, slice(start, start := start + math.prod(leaf_shape(leaf)))


def _plain_value(leaf: SpaceData) -> Array:
    """One that its space allows, flattened."""
    if leaf["kind"] == "Box":
        return np.zeros(1).clip(*box_bounds(leaf))
    return np.ravel(leaf.get("start", 0))


class _Values:
    """A role's columns side by side."""

    def __init__(self, rows: Rows, role: str, space: SpaceData, headings: list[str]) -> None:
        self._rows, self._space = rows, space
        self._role = "action_space" if role == "actions" else "observation_space"
        if len(rows) > 1 and len(rows) in _tuple_sizes(space):
            for heading in rows.square_columns.intersection(headings):
                raise ConfigError(
                    f"{rows.file}: {heading!r} may hold a list for each step or for each part of its Tuple, and no "
                    "batch in the file shows which. Add a batch with another number of steps."
                )
        parts = [rows.numbers(heading) for heading in headings]
        self.matrix: Doubles = np.hstack(parts)
        self._headings = np.repeat(headings, [part.shape[1] for part in parts])

    def error(self, row: int, problem: str) -> ConfigError:
        return self._rows.error(row, str(self._headings[0]), problem)

    def blank_unread(self, description: PolicyDescription) -> None:
        """Padding and dropped fields may hold anything, so they get a value that passes every check."""
        spans = dict(zip((path for path, _ in leaves(self._space)), _spans(self._space), strict=True))
        if self.matrix.shape[1] != sum(span.stop - span.start for _, span in spans.values()):
            return
        seen = dict(leaves(description.observation_space))
        for path, (leaf, span) in spans.items():
            masks = [own.mask for own in description.lists if own.mask and is_within(path, own.path)]
            if path not in seen:
                self.matrix[:, span] = _plain_value(leaf)
            elif masks and path != masks[0]:
                is_there = self.matrix[:, spans[masks[0]][1]] != 0
                is_there = is_there.repeat((span.stop - span.start) // is_there.shape[1], axis=1)
                self.matrix[:, span] = np.where(is_there, self.matrix[:, span], _plain_value(leaf))

    def fit(self) -> None:
        width, wanted = self.matrix.shape[1], sum(span.stop - span.start for _, span in _spans(self._space))
        if width == wanted or width == value_count(self._space):
            self.require(np.abs(self.matrix) <= LARGEST, "")
        if width == wanted:
            return
        if width != value_count(self._space) or self._role == "action_space":
            which = (
                self._headings[0] if len(set(self._headings)) == 1 else f"{self._headings[0]} to {self._headings[-1]}"
            )
            problem = f"there are {width:,} values, but the {self._role} {space_text(self._space)} has {wanted:,}"
            raise self._rows.error(0, str(which), problem)
        parts, headings, start = [], list[str](), 0
        for leaf, span in _spans(self._space):  # RLlib writes each choice one-hot
            for size, lowest in zip(np.ravel(leaf.get("n", ())), np.ravel(leaf.get("start", ())), strict=True):
                own = self.matrix[:, start : start + size]
                is_valid = np.ones_like(self.matrix, bool)
                is_valid[:, start] = (own.max(axis=1) == 1) & (np.count_nonzero(own, axis=1) == 1)
                self.require(is_valid, "begins a choice that is not one-hot")
                parts.append(own.argmax(axis=1)[:, None] + lowest)
                headings, start = [*headings, self._headings[start]], start + size
            if "n" not in leaf:
                columns = slice(start, start := start + span.stop - span.start)
                parts.append(self.matrix[:, columns])
                headings += list(self._headings[columns])
        self.matrix, self._headings = np.hstack(parts), np.array(headings)

    def require(self, is_valid: Array, problem: str, start: int = 0) -> None:
        if not is_valid.all():
            row, column = np.unravel_index(is_valid.argmin(), is_valid.shape)
            heading, value = str(self._headings[start + column]), self.matrix[row, start + column]
            text = f"{value:g} {problem}" if problem else self._rows.not_finite(int(row), heading)
            raise self._rows.error(int(row), heading, text)

    def require_within(
        self, leaf: SpaceData, span: slice, low: Array, high: Array, is_whole: bool, advice: str = ""
    ) -> None:
        values, slack = self.matrix[:, span], 0 if is_whole else SLACK * np.maximum(1, np.maximum(abs(low), abs(high)))
        is_valid = (values >= low - slack) & (values <= high + slack)
        problem = f"is not in the {self._role} {space_text(leaf)}{advice}"
        self.require(is_valid & (values == np.floor(values)) if is_whole else is_valid, problem, span.start)

    def check_bounds(self, leaf: SpaceData, span: slice) -> None:
        """In a table, a value such as -9999 marks a gap. What an env itself returned is used, as in training.

        So are rows that a checkpoint has learned from, since its spaces cannot be widened any more.
        """
        low, high = box_bounds(leaf) if leaf["kind"] == "Box" else (np.zeros(1), np.ones(1))
        if not (self._rows.writer.copies_env or self._rows.is_learned_from):
            self.require_within(leaf, span, low, high, False, ". Correct it, or widen the space if it is a real value")
            return
        try:
            self.require_within(leaf, span, low, high, False, ". It is used as it is")
        except ConfigError as error:
            notify(str(error), topic="bounds of a data set")


def _nested(space: SpaceData, parts: Iterator[Array]) -> Any:
    if "parts" not in space:
        return next(parts)
    inner = [_nested(part, parts) for part in space["parts"]]
    return dict(zip(space["keys"], inner, strict=True)) if "keys" in space else tuple(inner)


def stored_space(rows: Rows, description: PolicyDescription) -> SpaceData:
    """A table may hold just the fields that the policy sees, or all those of the env that are numbers."""
    seen, whole = description.observation_space, numeric_part(description.spaces.observations)
    require_no_sequence(seen)
    if seen == whole or any(leaf["kind"] == SEQUENCE for _, leaf in leaves(whole)):
        return seen
    width = sum(rows.numbers(heading).shape[1] for heading in rows.headings("obs", seen))
    is_whole = width not in (0, sum(span.stop - span.start for _, span in _spans(seen)))
    return whole if is_whole and rows.headings("obs", whole) else seen


def require_no_sequence(space: SpaceData) -> None:
    for path, leaf in leaves(space):
        if leaf["kind"] == SEQUENCE:
            raise ConfigError(
                f"{field_name(path)!r} is a Sequence, and a data set has the same number of values for each step. "
                "Give it as padded rows with a mask. A warm start may also take a function or a checkpoint."
            )


def _encoded(values: _Values, space: SpaceData, description: PolicyDescription) -> Floats:
    values.blank_unread(description)
    values.fit()
    encoder, parts = description.new_encoder(), []
    byte_images = {image.path for image in description.body.images if image.is_bytes}
    for (path, _), (leaf, span) in zip(leaves(space), _spans(space), strict=True):
        is_bytes = path in byte_images
        if "n" in leaf:
            lowest = np.ravel(leaf["start"])
            values.require_within(leaf, span, lowest, lowest + np.ravel(leaf["n"]) - 1, True)
        elif is_bytes:
            values.require_within(leaf, span, np.zeros(1), np.full(1, 255), True)
        else:
            values.check_bounds(leaf, span)
        own = values.matrix[:, span].reshape(-1, *leaf_shape(leaf))
        parts.append(own.astype(np.uint8) if is_bytes else own)
    frames = np.zeros((len(values.matrix), encoder.width), np.float32)
    if not encoder.write_rows(_nested(space, iter(parts)), frames):
        for row, frame in enumerate(frames):
            try:
                encoder.write(_nested(space, (part[row] for part in parts)), frame)
            except BadValueError as error:
                raise values.error(row, str(error)) from None
    return frames


def observations(rows: Rows, description: PolicyDescription) -> Floats:
    space = stored_space(rows, description)
    if not (headings := rows.headings("obs", space)):
        raise rows.lacks("obs", space)
    return _encoded(_Values(rows, "obs", space, headings), space, description)


def next_observations(rows: Rows, description: PolicyDescription, frames: Floats) -> tuple[Floats, Array]:
    """With the rows for which the data has one. For any other, its own observation stands for the next."""
    space, following, has_next = stored_space(rows, description), frames.copy(), np.zeros(len(rows), bool)
    if headings := rows.headings("new_obs", space):
        given = np.flatnonzero(~np.isnan(_Values(rows, "new_obs", space, headings).matrix).all(axis=1))
        if len(given):
            following[given] = _encoded(_Values(rows.taken(given), "new_obs", space, headings), space, description)
            has_next[given] = True
    return following, has_next


def _wrote_policys_outputs(rows: Rows, description: PolicyDescription) -> bool:
    """RLlib's sampler stores what its policy gave, before that is scaled to the env's bounds."""
    if rows.writer is not Writer.RLLIB_SAMPLER:
        return False
    space, shape = description.action_space, description.actions
    probe = np.tile([[0.0], [0.5]], (1, shape.width))
    is_scaled = not np.array_equal(policy_rows(space, description.normalize_actions, probe), probe)
    if is_scaled and "dones" in rows.table.column_names and "terminateds" not in rows.table.column_names:
        raise ConfigError(
            f"{rows.file} is from an early RLlib, whose actions may be the env's or scaled to -1 to 1. Set "
            "offline_data(actions_in_input_normalized=True) if its policy had normalize_actions, and else False."
        )
    return True


def actions(rows: Rows, description: PolicyDescription, masks: Floats, are_normalised: bool | None) -> Floats:
    """As the policy would give them."""
    space = description.action_space
    if not (headings := rows.headings("actions", space)):
        raise rows.lacks("actions", space)
    if are_normalised is None:
        are_normalised = _wrote_policys_outputs(rows, description)
    values, choices, amounts, option = _Values(rows, "actions", space, headings), [], [], 0
    values.fit()
    for leaf, span in _spans(space):
        if options := discrete_options(leaf):
            sizes, lowest = (part.ravel().astype(np.int64) for part in options)
            values.require_within(leaf, span, lowest, lowest + sizes - 1, True)
            choices.append(picks := values.matrix[:, span] - lowest)
            places, option = picks.astype(np.int64) + option + np.cumsum(sizes) - sizes, option + int(sizes.sum())
            if masks.shape[1]:
                values.require(np.take_along_axis(masks, places, 1) != 0, "is ruled out by the action mask", span.start)
            continue
        if not are_normalised:
            values.require_within(leaf, span, *box_bounds(leaf), False)
        amounts.append(values.matrix[:, span])
    found = np.hstack(choices + amounts)
    return found.astype(np.float32) if are_normalised else policy_rows(space, description.normalize_actions, found)
