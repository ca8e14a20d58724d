"""A policy for lists of other lengths than it trained on. Its weights stay as they are, and only its rows change."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from covey.common.arrays import Doubles
from covey.envs.actions import action_shape, discrete_options
from covey.envs.agents.masks import mask_in, with_mask_space
from covey.envs.fields import is_within
from covey.envs.list_encoder import ListEncoder
from covey.envs.lists import with_rows
from covey.envs.observations import BadValueError
from covey.envs.spaces import FieldPath, SpaceData, leaf_shape, leaves, parts_of
from covey.rl.data import moments
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.history import History

Lengths = tuple[int, ...]  # the rows of each list


def lengths_in_spaces(description: PolicyDescription, observed: SpaceData | None, acted: SpaceData | None) -> Lengths:
    """What an env's spaces say of them. Where they say nothing, or do not fit, a list keeps its length."""
    lengths = list(description.lengths)
    if observed and acted and description.mask_in_info and description.action_mask_key:
        observed = with_mask_space(description.action_mask_key, observed, acted)
    choices = action_shape(acted).choices if acted else ()
    for pointer in description.pointers if len(choices) == len(description.actions.choices) else ():
        lengths[pointer.list_index] = max(1, choices[pointer.choice] - pointer.before - pointer.after)
    for index, own in enumerate(description.lists):
        for path, leaf in leaves(observed) if observed and not own.is_sequence else ():
            if is_within(path, own.path) and ("n" in leaf or "shape" in leaf) and leaf_shape(leaf):
                lengths[index] = leaf_shape(leaf)[0]
    return tuple(lengths)


def lengths_for(description: PolicyDescription, encoder: ListEncoder, observations: Sequence[Any]) -> Lengths:
    """The least that these observations fit into. A Sequence keeps at least the room that it has in `description`."""
    lengths, found = list(description.lengths), np.max([encoder.lengths(one) for one in observations], axis=0).tolist()
    for index, own in enumerate(description.lists):
        lengths[index] = max(own.rows, found[index]) if own.is_sequence else max(1, found[index])
    picked = [pointer for pointer in description.pointers if description.lists[pointer.list_index].is_sequence]
    mask = mask_in(description.action_mask_key, observations[0]) if encoder.reads_mask else None
    if mask is not None and len({pointer.list_index for pointer in picked}) == 1:  # the mask tells the env's options
        others = [pointer for pointer in description.pointers if pointer not in picked]
        more = np.size(mask) - description.mask_width
        more -= sum(lengths[own.list_index] - description.lengths[own.list_index] for own in others)
        lengths[picked[0].list_index] = max(1, description.lengths[picked[0].list_index] + more // len(picked))
        return tuple(lengths)
    for pointer in picked:
        own = description.lists[pointer.list_index]
        if pointer.after and lengths[pointer.list_index] > own.rows:
            raise BadValueError(
                f"{own.name!r} has more than the {own.rows:,} rows of training, so the numbers of the options after "
                "them are not known (give the env an action_mask, or play it with covey.evaluate)"
            )
    return tuple(lengths)


def _changed(space: SpaceData, path: FieldPath, change: Callable[[SpaceData], SpaceData]) -> SpaceData:
    if not path:
        return change(space)
    parts = [_changed(part, path[1:], change) if key == path[0] else part for key, part in parts_of(space).items()]
    return space | {"parts": parts}


def _with_choices(actions: SpaceData, choices: Sequence[int]) -> SpaceData:
    unused = iter(choices)
    for path, leaf in list(leaves(actions)):
        if options := discrete_options(leaf):
            sizes = np.reshape(list(itertools.islice(unused, options[0].size)), options[0].shape).tolist()
            if "n" in leaf:
                actions = _changed(actions, path, lambda old, sizes=sizes: old | {"n": sizes})  # type: ignore[misc]
    return actions


def resized(description: PolicyDescription, lengths: Lengths) -> PolicyDescription:
    if lengths == description.lengths:
        return description
    space, choices = description.observation_space, list(description.actions.choices)
    lists = tuple(dataclasses.replace(own, rows=rows) for own, rows in zip(description.lists, lengths, strict=True))
    for pointer in description.pointers:
        choices[pointer.choice] = pointer.before + lengths[pointer.list_index] + pointer.after
    sizes: dict[FieldPath, int] = {}
    for own in lists:
        if not own.is_sequence:
            sizes |= dict.fromkeys((own.path, *([own.mask] if own.mask else [])), own.rows)
    for path, rows in sizes.items():
        space = _changed(space, path, lambda old, rows=rows: with_rows(old, rows))  # type: ignore[misc]
    key = description.action_mask_key
    if description.pointers and key in parts_of(space):
        space = _changed(space, (key,), lambda old: _mask_space(old, choices))  # type: ignore[arg-type]
    actions = _with_choices(description.action_space, choices)
    return dataclasses.replace(description, observation_space=space, action_space=actions, lists=lists)


def _mask_space(old: SpaceData, choices: Sequence[int]) -> SpaceData:
    """It is one array, or one for each choice."""
    if "parts" in old:
        return old | {"parts": [with_rows(part, size) for part, size in zip(old["parts"], choices, strict=False)]}
    return with_rows(old, sum(choices))


def resized_moments(old: PolicyDescription, new: PolicyDescription, filter_moments: Doubles) -> Doubles:
    """Every row of a list has the same statistics."""
    if not old.lists:
        return filter_moments
    found, others = moments.empty(new.vector_size), slice(old.tables[0].start)
    found[:, others] = filter_moments[:, others]
    for before, after in zip(old.tables, new.tables, strict=True):
        after.of(found)[:] = before.of(filter_moments)[:, :1]
    return found


def resized_history(old: PolicyDescription, new: PolicyDescription, history: History) -> History:
    """The same memories. Rows that a list gains were not there in the earlier frames."""
    found = History(new.layout, new.actions, len(history.rows))
    found.is_fresh[:] = history.is_fresh
    found.rows[:, new.layout.frames.stop :] = history.rows[:, old.layout.frames.stop :]
    spans = [(0, 0, old.tables[0].start), (old.vector_size, new.vector_size, old.layout.frame_width - old.vector_size)]
    for before, after in zip(old.tables, new.tables, strict=True):
        rows = min(before.rows, after.rows)
        spans += [(before.start, after.start, rows * before.width), (before.first_presence, after.first_presence, rows)]
    spans += _mask_spans(old, new)
    for frame, (source, target, count) in itertools.product(range(old.body.frames), spans):
        source, target = source + frame * old.layout.frame_width, target + frame * new.layout.frame_width
        found.rows[:, target : target + count] = history.rows[:, source : source + count]
    return found


def _mask_spans(old: PolicyDescription, new: PolicyDescription) -> list[tuple[int, int, int]]:
    """Where each part of the action mask lay, where it goes, and its length."""
    if not old.pointers:  # the mask is then among the other numbers
        return []
    spans, source, target = [], old.mask.start, new.mask.start
    last_options = {pointer.choice: pointer.after for pointer in old.pointers}
    for choice, (before, after) in enumerate(zip(old.actions.choices, new.actions.choices, strict=True)):
        last = last_options.get(choice, 0)
        spans += [(source, target, min(before, after) - last), (source + before - last, target + after - last, last)]
        source, target = source + before, target + after
    return spans
