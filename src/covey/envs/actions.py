"""Any action space as categorical choices followed by continuous values, and the way back to the env's actions."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.common.arrays import Array, Doubles, Floats
from covey.common.errors import EnvError
from covey.common.wording import counted
from covey.envs.observations import BadValueError
from covey.envs.spaces import SpaceData, box_bounds, gymnasium_space, leaf_shape, leaves

MOST_INTEGER_OPTIONS = 1024
UNBOUNDED = 1e30  # envs write float32's maximum to mean "no bound"

Decode = Callable[[Floats], Iterable[Any]]


@dataclass(frozen=True)
class ActionShape:
    choices: tuple[int, ...]  # the number of options of each categorical choice
    continuous: int

    @property
    def width(self) -> int:
        """Of an action row: an index per choice, then the continuous values."""
        return len(self.choices) + self.continuous

    @property
    def outputs(self) -> int:
        """Of a policy head: logits, means, log-stds."""
        return sum(self.choices) + 2 * self.continuous


def discrete_options(leaf: SpaceData) -> tuple[Array, Array] | None:
    """How many options each value of a discrete leaf has, and its lowest, in the leaf's shape."""
    if "n" in leaf:
        return np.asarray(leaf["n"]), np.asarray(leaf["start"], leaf.get("dtype", np.int64))
    if leaf["kind"] == "MultiBinary":
        return np.full(leaf["shape"], 2), np.zeros(leaf["shape"], np.int8)
    if np.dtype(leaf["dtype"]).kind == "f":
        return None
    low, high = (bound.reshape(leaf["shape"]) for bound in box_bounds(leaf))
    if (high - low >= MOST_INTEGER_OPTIONS).any():
        raise EnvError(
            f"An integer Box of actions may span {MOST_INTEGER_OPTIONS} values; this one spans "
            f"{(high - low).max() + 1:g}. Declare it as float32 and round in the env."
        )
    return np.asarray(high - low + 1, np.int64), low.astype(leaf["dtype"])


def action_shape(space: SpaceData) -> ActionShape:
    choices: list[int] = []
    continuous = 0
    for _, leaf in leaves(space):
        if (options := discrete_options(leaf)) is None:
            continuous += math.prod(leaf["shape"])
        else:
            choices += options[0].ravel().tolist()
    if not choices and not continuous:
        raise EnvError("The env's action_space holds no values. Give the agent something to choose.")
    return ActionShape(tuple(choices), continuous)


def random_row(shape: ActionShape, mask: Array, rng: np.random.Generator) -> Floats:
    """Uniform over the options that `mask` allows. An empty one allows all."""
    if len(mask) not in (0, sum(shape.choices)):
        raise BadValueError(f"the action mask has {len(mask)} entries for {sum(shape.choices)} options")
    start, picks = 0, []
    for size in shape.choices:
        allowed = np.flatnonzero(mask[start : start + size]) if len(mask) else range(size)
        if not len(allowed):
            raise BadValueError("the action mask allows no action")
        picks.append(allowed[int(rng.random() * len(allowed))])
        start += size
    return np.array([*picks, *rng.uniform(-1, 1, shape.continuous)], np.float32)


def action_row(space: SpaceData, action: Any) -> Doubles:
    """The row that a decoder without `rescale` turns back into `action`."""
    choices, continuous = [], []
    for path, leaf in leaves(space):
        name, options = "action" + "".join(f"[{key!r}]" for key in path), discrete_options(leaf)
        size = math.prod(leaf["shape"]) if options is None else options[0].size
        try:
            values = np.asarray(functools.reduce(operator.getitem, path, action), np.float64).reshape(size)
        except (LookupError, TypeError, ValueError):
            raise BadValueError(f"{name} must be {counted(size, 'number')}") from None
        if options is None:
            continuous += values.tolist()
            is_valid = np.isfinite(values)
        else:
            choices += (picks := values - options[1].ravel()).tolist()
            is_valid = (picks >= 0) & (picks < options[0].ravel()) & (picks == np.floor(picks))
        if not is_valid.all():
            raise BadValueError(f"{name} is not in {gymnasium_space(leaf)}")
    return np.array(choices + continuous)


def action_decoder(space: SpaceData, rescale: bool = True, clip: bool = False) -> Decode:
    """A function from action rows to the env's actions, which share no memory with the rows.

    With `rescale`, -1 to 1 spans a Box's bounds. With either option, values are clipped to the bounds.
    """

    def of_leaf(leaf: SpaceData, columns: slice) -> Decode:
        if leaf["kind"] != "Discrete":
            batch = _leaf_decoder(leaf, columns, rescale, clip)
            return batch if leaf_shape(leaf) else lambda rows: map(np.asarray, batch(rows))
        # A look-up is several times faster than making NumPy scalars, which is what Discrete.sample() gives envs.
        number = np.dtype(leaf.get("dtype", np.int64)).type
        action_of, column = (
            {float(at): number(leaf["start"] + at) for at in range(leaf["n"])}.__getitem__,
            columns.start,
        )
        return lambda rows: map(action_of, rows[:, column].tolist())

    return _decoder(space, of_leaf, _one_by_one)


def batch_decoder(space: SpaceData, rescale: bool, clip: bool) -> Decode:
    """Likewise, to the actions of a vector env: arrays with a row for each env, in the space's dicts and tuples."""

    def together(parts: list[Decode], keys: list[Any] | None) -> Decode:
        if keys is None:
            return lambda rows: tuple(part(rows) for part in parts)
        return lambda rows: {key: part(rows) for key, part in zip(keys, parts, strict=True)}

    return _decoder(space, lambda leaf, columns: _leaf_decoder(leaf, columns, rescale, clip), together)


def _decoder(
    space: SpaceData,
    of_leaf: Callable[[SpaceData, slice], Decode],
    of_parts: Callable[[list[Decode], list[Any] | None], Decode],
) -> Decode:
    next_column = {"choice": 0, "continuous": len(action_shape(space).choices)}

    def decoder(part: SpaceData) -> Decode:
        if "parts" in part:
            return of_parts([decoder(inner) for inner in part["parts"]], part.get("keys"))
        options = discrete_options(part)
        kind, count = ("choice", options[0].size) if options else ("continuous", math.prod(part["shape"]))
        next_column[kind] += count
        return of_leaf(part, slice(next_column[kind] - count, next_column[kind]))

    return decoder(space)


def _one_by_one(parts: list[Decode], keys: list[Any] | None) -> Decode:
    def decode(rows: Floats) -> Iterable[Any]:
        actions = zip(*(part(rows) for part in parts), strict=True) if parts else [()] * len(rows)
        return actions if keys is None else [dict(zip(keys, action, strict=True)) for action in actions]

    return decode


def _leaf_decoder(leaf: SpaceData, columns: slice, rescale: bool, clip: bool) -> Decode:
    if options := discrete_options(leaf):
        lowest = options[1]
        return lambda rows: (rows[:, columns].reshape(-1, *lowest.shape) + lowest).astype(lowest.dtype)
    scale, centre, low, high = box_scaling(leaf, rescale, clip)
    dtype, shape = np.dtype(leaf["dtype"]), (-1, *leaf["shape"])

    def decode(rows: Floats) -> Iterable[Any]:
        actions = np.multiply(rows[:, columns], scale, dtype=dtype)
        actions += centre
        return np.minimum(np.maximum(actions, low, out=actions), high, out=actions).reshape(shape)

    return decode


def box_scaling(box: SpaceData, rescale: bool, clip: bool) -> tuple[Array, Array, Array, Array]:
    """(scale, centre, low, high) such that the env gets clip(action * scale + centre, low, high)."""
    low, high = box_bounds(box)
    is_scaled = (np.abs(low) < UNBOUNDED) & (np.abs(high) < UNBOUNDED) & rescale
    bottom, top = np.where(is_scaled, low, -1.0), np.where(is_scaled, high, 1.0)
    if not (rescale or clip):
        low, high = np.full_like(low, -np.inf), np.full_like(high, np.inf)
    dtype = box["dtype"]
    return ((top - bottom) / 2).astype(dtype), ((top + bottom) / 2).astype(dtype), low.astype(dtype), high.astype(dtype)


def _continuous_scaling(space: SpaceData, rescale: bool) -> Doubles:
    """`box_scaling` for all the continuous values of an action row."""
    boxes = [leaf for _, leaf in leaves(space) if discrete_options(leaf) is None]
    return np.hstack([np.zeros((4, 0)), *(np.array(box_scaling(box, rescale, True), np.float64) for box in boxes)])


def within_bounds(space: SpaceData, rows: Doubles) -> Doubles:
    """Of rows such as `action_row` gives."""
    _, _, low, high = _continuous_scaling(space, False)
    choices = rows.shape[-1] - len(low)
    return np.concatenate([rows[..., :choices], rows[..., choices:].clip(low, high)], axis=-1)


def policy_rows(space: SpaceData, rescale: bool, rows: Doubles) -> Floats:
    """From rows such as `action_row` gives to those that a policy would, within the bounds."""
    scale, centre, low, high = _continuous_scaling(space, rescale)
    choices = rows.shape[1] - len(low)
    amounts = (rows[:, choices:].clip(low, high) - centre) / np.where(scale, scale, 1)
    return np.hstack([rows[:, :choices], amounts]).astype(np.float32)


def clipped_rows(space: SpaceData, rescale: bool, rows: Floats) -> Floats:
    """A policy's rows, within the bounds."""
    scale, centre, _, _ = _continuous_scaling(space, rescale)
    choices = rows.shape[1] - len(scale)
    return policy_rows(space, rescale, np.hstack([rows[:, :choices], rows[:, choices:] * scale + centre]))


def continuous_spread(space: SpaceData, rescale: bool) -> Doubles:
    """Half of each continuous value's range, as a policy gives it. NaN where that has no bounds."""
    scale, _, low, high = _continuous_scaling(space, rescale)
    is_bounded = (np.abs(low) < UNBOUNDED) & (np.abs(high) < UNBOUNDED)
    return np.where(is_bounded, (high - low) / 2 / np.where(scale, scale, 1), np.nan)
