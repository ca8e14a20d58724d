"""A model's `view_requirements`. The earlier steps that they ask for are carried in its state."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

from covey.common.errors import ConfigError
from covey.compat.ray.rllib.policy.sample_batch import Columns

# By the column that is asked for: the column of a batch that it is made from, and the step which that one shows.
_SOURCES = {
    Columns.OBS: (Columns.OBS, 0),
    Columns.ACTIONS: (Columns.PREV_ACTIONS, -1),
    Columns.REWARDS: (Columns.PREV_REWARDS, -1),
    Columns.PREV_ACTIONS: (Columns.PREV_ACTIONS, 0),
    Columns.PREV_REWARDS: (Columns.PREV_REWARDS, 0),
}
_OFFERED = "A model can see the observations up to the present one, and the actions and rewards before it."


class _View(NamedTuple):
    source: str
    lags: list[int]  # how many rows back in that source
    is_sequence: bool  # whether it has an axis for them


class Views:
    """`example` is a batch with the columns that the model can have. As in RLlib, steps before the first are zeros."""

    def __init__(self, model: Any, example: Mapping[str, Any]) -> None:
        self._views: dict[str, _View] = {}
        for key, requirement in model.view_requirements.items():
            try:
                view = _view(key, requirement, example)
            except ValueError as error:
                raise ConfigError(f"{type(model).__name__}.view_requirements[{key!r}] {error}") from None
            if view:
                self._views[key] = view
        self._depths: dict[str, int] = {}  # by source: the earlier rows that the state holds
        for view in self._views.values():
            if max(view.lags):
                self._depths[view.source] = max(*view.lags, self._depths.get(view.source, 0))
        self.state_sizes = [depth * math.prod(example[source].shape[1:]) for source, depth in self._depths.items()]

    @property
    def keys(self) -> list[str]:
        return list(self._views)

    def add_to(self, batch: Any, state: Sequence[Tensor]) -> list[Tensor]:
        """The batch has whole sequences, one after another. Returns the state after them."""
        columns = {view.source: batch[view.source] for view in self._views.values()}
        timelines, after = {}, []
        for (source, depth), earlier in zip(self._depths.items(), state, strict=True):
            rows, sequences = columns[source], earlier.shape[0]
            now = rows.float().unflatten(0, (sequences, -1))
            timelines[source] = torch.cat([earlier.reshape(sequences, depth, *rows.shape[1:]), now], 1)
            after.append(timelines[source][:, -depth:].flatten(1))
        for key, (source, lags, is_sequence) in self._views.items():
            shifted = [self._shifted(columns[source], timelines.get(source), source, lag) for lag in lags]
            batch[key] = torch.stack(shifted, 1) if is_sequence else shifted[0]
        return after

    def _shifted(self, rows: Tensor, timeline: Tensor | None, source: str, lag: int) -> Tensor:
        if timeline is None or not lag:
            return rows
        return timeline[:, self._depths[source] - lag : -lag].flatten(0, 1).to(rows.dtype)


def _view(key: str, requirement: Any, example: Mapping[str, Any]) -> _View | None:
    """None for one that any model has anyway. A ValueError says why it cannot be had."""
    column, shifts = requirement.data_col or key, _shifts(requirement.shift)
    if key.startswith("state_out_") and shifts == [0]:
        return None
    if key.startswith("state_in_") and column == key.replace("_in_", "_out_") and shifts == [-1]:
        return None
    if key == Columns.OBS:
        if column != key or shifts != [0]:
            raise ValueError("changes the observation itself. Give the earlier ones another key, such as 'prev_n_obs'.")
        return None
    if column not in _SOURCES:
        raise ValueError(f"asks for the column {column!r}. {_OFFERED}")
    source, latest = _SOURCES[column]
    if max(shifts) > latest:
        raise ValueError(f"asks for {column!r} with a shift of {max(shifts)}, which is not known in time. {_OFFERED}")
    if requirement.index is not None or requirement.batch_repeat_value != 1:
        raise ValueError("sets index or batch_repeat_value, which are not supported. Leave them out.")
    if source not in example:
        raise ValueError(
            f"asks for {column!r}, which is recorded only for PPO and its like, and only if a method of the model "
            "names that column."
        )
    if not isinstance(example[source], Tensor):
        raise ValueError("asks for nested observations. Leave out _disable_preprocessor_api, so that they are flat.")
    return _View(source, [latest - shift for shift in shifts], not isinstance(requirement.shift, Integral))


def _shifts(shift: Any) -> list[int]:
    try:
        if isinstance(shift, str):
            first, last, *stride = map(int, shift.split(":"))
            shifts = list(range(first, last + 1, *stride))
        else:
            shifts = [int(one) for one in ([shift] if isinstance(shift, Integral) else shift)]
    except (TypeError, ValueError):
        shifts = []
    if not shifts:
        raise ValueError(f"has the shift {shift!r}. Give a number, a list of them, or a range such as '-3:0'.")
    return shifts
