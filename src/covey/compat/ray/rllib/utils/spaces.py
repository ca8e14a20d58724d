"""RLlib's helpers for spaces and their values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from covey.common.arrays import Array
from covey.compat.ray import ray_names
from covey.envs.actions import ActionShape, action_shape
from covey.envs.spaces import gymnasium_space, space_data


def get_base_struct_from_space(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: get_base_struct_from_space(part) for key, part in space.spaces.items()}
    return tuple(map(get_base_struct_from_space, space)) if isinstance(space, spaces.Tuple) else space


def leaves_of(value: Any) -> list[Any]:
    """A dict's in the order of its sorted keys."""
    if isinstance(value, Mapping | tuple | list):
        parts = [value[key] for key in sorted(value)] if isinstance(value, Mapping) else value
        return [leaf for part in parts for leaf in leaves_of(part)]
    return [value]


def flatten_space(space: Any) -> list[Any]:
    return leaves_of(get_base_struct_from_space(space))


def action_shapes(space: Any) -> list[ActionShape]:
    return [action_shape(space_data(part, "action_space")) for part in flatten_space(space)]


def ours_from_theirs(widths: list[tuple[int, ...]]) -> list[int]:
    """`widths` has, for each part, how many columns it has of each kind."""
    kinds: list[list[int]] = [[] for _ in widths[0]]
    for own in widths:
        for columns, width in zip(kinds, own, strict=True):
            start = sum(map(len, kinds))
            columns += range(start, start + width)
    return [column for columns in kinds for column in columns]


def output_order(space: Any) -> list[int]:
    """For each output of covey's stochastic head, its column in RLlib, which keeps an action's parts apart."""
    return ours_from_theirs([(sum(own.choices), own.continuous, own.continuous) for own in action_shapes(space)])


def flatten_to_single_ndarray(input_: Any) -> Any:
    if not isinstance(input_, list | tuple | dict):
        return input_
    return np.concatenate([np.ravel(leaf) for leaf in leaves_of(input_)])


def batch(list_of_structs: Sequence[Any], *, individual_items_already_have_batch_dim: bool = False) -> Any:
    """Values of one shape of nesting, as one whose arrays have a row for each."""
    first, join = list_of_structs[0], np.concatenate if individual_items_already_have_batch_dim else np.stack
    if not isinstance(first, Mapping | tuple):
        return join(list_of_structs)
    parts = {
        key: batch(
            [item[key] for item in list_of_structs],
            individual_items_already_have_batch_dim=individual_items_already_have_batch_dim,
        )
        for key in (first if isinstance(first, Mapping) else range(len(first)))
    }
    return parts if isinstance(first, Mapping) else tuple(parts.values())


def unbatch(batches_struct: Any) -> list[Any]:
    if isinstance(batches_struct, Mapping):
        return [dict(zip(batches_struct, row, strict=True)) for row in unbatch(tuple(batches_struct.values()))]
    is_nested = isinstance(batches_struct, tuple)
    return list(zip(*map(unbatch, batches_struct), strict=True) if is_nested else batches_struct)


def _in_boxes(function: Callable[[Array, Any], Array], action: Any, space: Any) -> Any:
    space = get_base_struct_from_space(space)
    if isinstance(space, dict):
        return {key: _in_boxes(function, action[key], part) for key, part in space.items()}
    if isinstance(space, tuple):
        return tuple(_in_boxes(function, *pair) for pair in zip(action, space, strict=True))
    return function(np.asarray(action), space) if isinstance(space, spaces.Box) else action


def clip_action(action: Any, action_space: Any) -> Any:
    return _in_boxes(lambda values, box: values.clip(box.low, box.high), action, action_space)


def unsquash_action(action: Any, action_space_struct: Any) -> Any:
    """From -1 to 1 onto a bounded Box."""

    def unsquash(values: Array, box: Any) -> Any:
        if not box.is_bounded():
            return values
        return (box.low + (values + 1) * (box.high - box.low) / 2).clip(box.low, box.high)

    return _in_boxes(unsquash, action, action_space_struct)


def normalize_action(action: Any, action_space_struct: Any) -> Any:
    def normalize(values: Array, box: Any) -> Any:
        return 2 * (values - box.low) / (box.high - box.low) - 1 if box.is_bounded() else values

    return _in_boxes(normalize, action, action_space_struct)


def convert_old_gym_space_to_gymnasium_space(space: Any) -> Any:
    return gymnasium_space(space_data(space, "space"))


__getattr__ = ray_names.fallback(__name__)
