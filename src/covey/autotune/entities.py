"""Whether an observation's lists call for a network for sets, and which choice picks a row of which list."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from covey import nn
from covey.common import notices
from covey.common.arrays import Doubles, Floats
from covey.common.errors import CoveyError
from covey.envs.actions import action_shape
from covey.envs.images import category_grids, images_in
from covey.envs.list_encoder import SequenceReader
from covey.envs.lists import ListOptions, RowList, find_lists, item_space, space_at
from covey.envs.observations import value_at
from covey.envs.spaces import SEQUENCE, SpaceData, leaves
from covey.rl.settings import Settings

MOST_FIXED_OPTIONS = 3  # beside the rows, such as waiting
LEAST_GAIN = 0.05  # the share of the unexplained variance that the picked row must explain
CLOSE = 0.8  # an offset with this share of the best one's gain may be the right one
HEADROOM = 1.5  # a trained policy may meet longer lists than random play did
MOST_COLUMNS = 24


class RawStep(NamedTuple):
    """A step of random play, with the observations as the env gave them."""

    observation: Any
    action: Floats  # the choices, counted from 0, and then the amounts
    reward: float
    next_observation: Any


@dataclass(frozen=True)
class Entities:
    networks: tuple[nn.Sets | None, ...] = ()  # the likeliest first. None stands for a flat network
    reason: str = ""
    rows: int = 0  # of all lists together


class _Seen:
    """One list over the steps of random play. Each table has a row for each place, which is NaN where there is none."""

    def __init__(self, space: SpaceData, row_list: RowList, steps: Sequence[RawStep]) -> None:
        self.row_list, self._space = row_list, space_at(space, row_list.path)
        if row_list.is_sequence:
            self._reader = SequenceReader(row_list.path, item_space(space, row_list), self._space["is_stacked"])
        self.tables = [self._table(step.observation) for step in steps]
        following = [self._table(step.next_observation) for step in steps]
        self.lengths = [len(table) for table in (*self.tables, *following)]
        self.totals = np.array(list(map(_totals, self.tables)))
        self.changes = np.array(list(map(_totals, following))) - self.totals

    def _table(self, observation: Any) -> Doubles:
        if self.row_list.is_sequence:
            items, length = self._reader.find(observation)
            rows = np.zeros((length, self._reader.width), np.float32)
            self._reader.write(items, rows)
            return rows[:, :MOST_COLUMNS].astype(np.float64)
        parts = [value_at(observation, path) for path, _ in leaves(self._space, self.row_list.path)]
        table: Doubles = np.hstack([np.reshape(part, (self.row_list.rows, -1)) for part in parts]).astype(np.float64)
        if self.row_list.mask is not None:
            table[np.equal(value_at(observation, self.row_list.mask), 0)] = np.nan
        return table[:, :MOST_COLUMNS]

    def options_after(self, options: int, before: int) -> int | None:
        """How many of a choice's options follow the rows, or None if the choice cannot be one among them."""
        if not self.row_list.is_sequence:
            after = options - before - self.row_list.rows
            return after if 0 <= after <= MOST_FIXED_OPTIONS - before else None
        spare = options - before - max(self.lengths)
        if spare < 0 or options == before:
            return None
        # Something must be allowed while the list is empty, and an option beyond the longest list is likely fixed.
        return int(not before and spare > 0 and (spare == 1 or min(self.lengths) == 0))

    def picked(self, places: Doubles) -> Doubles:
        """For each step: whether there is a row at its place, and that row's numbers."""
        found = np.zeros((len(places), self.totals.shape[1]))
        for step, (table, place) in enumerate(zip(self.tables, places.astype(int), strict=True)):
            if 0 <= place < len(table):
                found[step] = _totals(table[place : place + 1])
        return found


def _totals(table: Doubles) -> Doubles:
    """The number of rows that are there, and the sum of each column."""
    there = table[np.isfinite(table).all(axis=1)]
    return np.concatenate([[len(there)], there.sum(axis=0)])


def _unexplained(inputs: Doubles, targets: Doubles) -> Doubles:
    """The variance that least squares leaves in each target, without the part that it fits by chance."""
    inputs = inputs / np.maximum(np.abs(inputs).max(axis=0), 1e-12)
    weights, _, rank, _ = np.linalg.lstsq(inputs, targets, rcond=1e-8)
    variances: Doubles = np.square(targets - inputs @ weights).sum(axis=0) / max(1, len(inputs) - int(rank))
    return variances


def _gains(lists: Sequence[_Seen], steps: Sequence[RawStep], choice: int, options: int) -> dict[tuple[int, int], float]:
    """By list and by options before its rows: how much the row at the action's place says of what follows.

    What follows is the reward, and the change in each list's totals.
    """
    places = np.array([step.action[choice] for step in steps], np.float64)
    targets = np.column_stack([[step.reward for step in steps], *(seen.changes for seen in lists)])
    known = [np.ones((len(steps), 1))]
    for seen in lists:
        known += [seen.totals, seen.totals / np.maximum(seen.totals[:, :1], 1)]
    if options < len(steps) / 10:
        known.append(np.eye(options)[places.astype(int)])
    left = _unexplained(np.hstack(known), targets)
    is_open = left > 1e-9 * np.square(targets).mean(axis=0)
    gains = {}
    for index, seen in enumerate(lists):
        for before in range(MOST_FIXED_OPTIONS + 1):
            if seen.options_after(options, before) is not None:
                after = _unexplained(np.hstack([*known, seen.picked(places - before)]), targets)
                gains[index, before] = float(np.max(1 - after[is_open] / left[is_open], initial=0))
    return gains


def lists_in(observations: SpaceData, actions: SpaceData) -> tuple[RowList, ...]:
    """Those that `nn.Sets` would find by itself."""
    mask_key = Settings.action_mask_key
    grids = [grid.path for grid in (*images_in(observations, mask_key), *category_grids(observations, mask_key))]
    has_sequence = any(leaf["kind"] == SEQUENCE for _, leaf in leaves(observations))
    try:
        with notices.collecting():
            options = ListOptions(1 if has_sequence else None, {}, (), 0, 0)
            return find_lists(observations, actions, options, mask_key, grids)[0]
    except CoveyError:
        return ()


def entities_in(observations: SpaceData, actions: SpaceData, steps: Sequence[RawStep]) -> Entities:
    lists = [_Seen(observations, row_list, steps) for row_list in lists_in(observations, actions) if steps]
    if not lists:
        return Entities()
    choices = action_shape(actions).choices
    gains = [_gains(lists, steps, choice, options) for choice, options in enumerate(choices)]
    # All choices have the same number of options before their rows. Among equals, one such option is the commonest.
    by_before = {
        before: max(gain for own in gains for (_, at), gain in own.items() if at == before)
        for before in sorted({before for own in gains for _, before in own}, key=lambda before: before != 1)
    }
    ranked = sorted(by_before, key=lambda before: -by_before[before] if by_before[before] >= LEAST_GAIN else 0)
    best_gain = by_before[ranked[0]] if ranked else 0.0
    is_picked = best_gain >= LEAST_GAIN
    likely = [before for before in ranked[:2] if not is_picked or by_before[before] >= CLOSE * best_gain]
    pointing = [_network(lists, choices, gains, before) for before in likely]
    pooling = _network(lists, choices, gains, None)

    sequences = [seen.row_list.name for seen in lists if seen.row_list.is_sequence]
    rows = sum(max(seen.lengths) for seen in lists)
    if is_picked:
        picks = pointing[0].picks
        name = picks if isinstance(picks, str) else next(filter(None, picks or ()))
        reason = f"the row of {name!r} at the action's place explains {best_gain:.0%} of what follows"
        return Entities((*pointing, *([] if sequences else [None])), reason, rows)
    if sequences:
        return Entities((pooling, *pointing), f"{sequences[0]!r} is a Sequence", rows)
    if pointing:
        return Entities((None, *pointing), "a table has about as many rows as the action has options", rows)
    if masked := [seen.row_list.name for seen in lists if seen.row_list.mask]:
        return Entities((None, pooling), f"{masked[0]!r} has padded rows", rows)
    return Entities()


def _network(
    lists: Sequence[_Seen], choices: Sequence[int], gains: Sequence[dict[tuple[int, int], float]], before: int | None
) -> nn.Sets:
    """Each choice picks from the list that says most, with so many options before its rows. With None, none picks."""
    picks: list[str | None] = [None] * len(choices)
    fitting = [
        (gain, choice, index) for choice, own in enumerate(gains) for (index, at), gain in own.items() if at == before
    ]
    after = None
    for gain, choice, index in sorted(fitting, reverse=True):
        own_after = lists[index].options_after(choices[choice], before or 0)
        if after is None or (picks[choice] is None and gain >= LEAST_GAIN and own_after == after):
            picks[choice], after = lists[index].row_list.name, own_after
    longest = {
        seen.row_list.name: math.ceil(HEADROOM * max(seen.lengths)) + 2
        for seen in lists
        if seen.row_list.is_sequence and seen.row_list.name not in picks
    }
    if not any(picks):
        return nn.Sets(longest=longest or None)
    return nn.Sets(
        picks=picks[0] if len(picks) == 1 else picks,
        options_before=before or 0,
        options_after=after or 0,
        longest=longest or None,
    )
