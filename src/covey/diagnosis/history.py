"""A transcript as a problem of forecasting: the present and the past of each step, and what followed it."""

import functools
import math
from typing import NamedTuple

import numpy as np

from covey.common.arrays import Array, Doubles, Ints
from covey.diagnosis.columns import Kind
from covey.diagnosis.forecasts import FOLDS, Code, binned
from covey.diagnosis.time_limits import terminating_limit
from covey.diagnosis.transcript import Transcript

MOST_ROWS, MOST_VALUES = 12_000, 700_000
FEWEST_BLOCKS = 32
MOST_TARGETS = 32  # of the observation's columns
MOST_LINEAR_LAGS, MOST_PAST_COLUMNS = 16, 64
MOST_TABLE_LAGS, MOST_VARIABLES, MOST_LAGGED_CODES = 64, 12, 136
COARSE_BINS, FINE_BINS, MOST_FINE_COLUMNS = 4, 32, 64
MOST_CATEGORIES, MOST_CONTEXTS = 64, 256


class Target(NamedTuple):
    name: str
    values: Doubles
    column: int | None = None  # of `History.inputs`, if it is that column's change


def standardised(values: Array) -> Doubles:
    """Flags keep their scale, since a rare one would otherwise dwarf all else."""
    is_flag = ((values == 0) | (values == 1)).all(axis=0)
    centred = values - values.mean(axis=0, dtype=np.float64)
    spread = np.where(is_flag, 0.5, centred.std(axis=0))
    return np.asarray(centred / np.where(spread > 0, spread, 1))


def varying(values: Array) -> Ints:
    """The indices of the columns that are not constant."""
    return np.flatnonzero(values.min(axis=0) < values.max(axis=0))


class History:
    """Its rows are sorted by fold. A block is an episode, or a stretch of a long one, and lies in one fold."""

    def __init__(self, transcript: Transcript) -> None:
        columns = varying(transcript.observations)
        count = min(len(transcript), MOST_ROWS, MOST_VALUES // max(1, len(columns)))
        columns = varying(transcript.observations[:count])
        self._transcript, self._count, self._ages = transcript, count, transcript.ages[:count]
        self._raw = transcript.observations[:count, columns]
        self._observations = standardised(self._raw)
        names = transcript.columns
        self._names = [names[at] for at in columns]

        blocks = np.cumsum(self._ages % math.ceil(count / FEWEST_BLOCKS) == 0) - 1
        self._order = np.argsort(blocks % FOLDS, kind="stable")
        self.blocks, self.ages = blocks[self._order], self._ages[self._order]
        self.folds = self.blocks % FOLDS
        self.has_next = np.append(self._ages[1:] > 0, False)[self._order]
        self.inputs = np.hstack([self._observations, self._action_columns(MOST_CATEGORIES)])[self._order]

        changes = np.diff(self._observations, axis=0, prepend=self._observations[:1]) * (self._ages > 0)[:, None]
        is_moving = np.count_nonzero(changes, axis=0)
        self._watched = np.sort(np.argsort(-is_moving, kind="stable")[: min(MOST_TARGETS, np.count_nonzero(is_moving))])
        self._last_changes = changes[:, self._watched] / np.sqrt(np.square(changes[:, self._watched]).mean(axis=0))
        self._variables = self._observed_variables()

    def __len__(self) -> int:
        return self._count

    def _action_columns(self, most_options: int) -> Doubles:
        """Each part of the action as a number, and each choice with few options also one-hot."""
        actions = self._transcript.actions[: self._count]
        parts = [actions]
        for column, options in enumerate(self._transcript.choices):
            if 2 < options <= most_options:
                parts.append(actions[:, [column]] == np.arange(options))
        columns = np.hstack(parts)
        return standardised(columns[:, varying(columns)])

    def outcomes(self) -> list[Target]:
        """The reward and the end, where they vary, each with a variance of 1."""
        transcript = self._transcript
        ends = transcript.terminated.copy()
        if limit := terminating_limit(transcript):  # that is a finding of its own
            ends &= transcript.ages + 1 != limit.steps
        found = []
        for name, values in (("the reward", transcript.rewards), ("the end of the episode", ends)):
            values = values[self._order].astype(np.float64)
            if values.std() > 1e-9 * np.abs(values).max():
                found.append(Target(name, (values - values.mean()) / values.std()))
        return found

    def changes(self) -> list[Target]:
        """Of the columns that change most often, each with a mean square of 1. They are 0 where `has_next` is false."""
        changes = np.roll(self._last_changes, -1, axis=0)[self._order]
        named = zip(self._watched.tolist(), changes.T, strict=True)
        return [Target(f"the change of {self._names[column]}", values, column) for column, values in named]

    def accelerations(self) -> list[Target]:
        """How each of those changes differs from the one before it."""
        is_known = self.has_next & (self.ages > 0)
        pairs = zip(self.changes(), self._last_changes[self._order].T, strict=True)
        return [change._replace(values=(change.values - last) * is_known) for change, last in pairs]

    def _earlier(self, values: Array, lag: int, before_start: float) -> Array:
        earlier = values[np.maximum(self._order - lag, 0)]
        earlier[self.ages < lag] = before_start
        return earlier

    @functools.cached_property
    def past_columns(self) -> list[Doubles]:
        """For one step back, two steps back and so on: the action, and the change that followed it."""
        actions = self._action_columns(6)[:, :MOST_TARGETS]
        width = max(1, actions.shape[1] + len(self._watched))
        lags = min(MOST_LINEAR_LAGS, min(MOST_PAST_COLUMNS, self._count // 10) // width)
        steps = np.hstack([actions, np.roll(self._last_changes, -1, axis=0)])
        return [self._earlier(steps, lag, 0) for lag in range(1, max(1, lags) + 1)]

    @property
    def is_past_action(self) -> Array:
        """For each column of one of the `past_columns`."""
        width = self.past_columns[0].shape[1]
        is_action: Array = np.arange(width) < width - len(self._watched)
        return is_action

    def recent_actions(self) -> Doubles:
        """Each step's own, and those of the steps before it."""
        actions = self._action_columns(6)[:, :MOST_TARGETS]
        lags = min(MOST_LINEAR_LAGS, MOST_PAST_COLUMNS // max(1, actions.shape[1]))
        return np.hstack([self._earlier(actions, lag, 0) for lag in range(lags)])

    def _observed_variables(self) -> list[Code]:
        """A category for each choice in the observation, and a few for each amount. Rows are in the order of play."""
        variables: list[Code] = []
        for field in self._transcript.fields:
            values = self._transcript.observations[: self._count, field.columns]
            if field.kind is Kind.CATEGORIES:
                parts = np.split(values, np.cumsum(field.space["n"])[:-1], axis=1)[:MOST_VARIABLES]
                variables += [binned(part.argmax(axis=1), MOST_CATEGORIES) for part in parts]
            elif field.kind is not Kind.MASK:
                variables += [binned(values[:, at], COARSE_BINS) for at in varying(values)[:MOST_VARIABLES]]
        return [variable for variable in variables if variable.size > 1][:MOST_VARIABLES]

    def _action_code(self) -> Code:
        """Of as many of the action's parts as fit."""
        code = Code(np.zeros(self._count, np.int64), 1)
        for column, values in enumerate(self._transcript.actions[: self._count].T):
            part = binned(values, MOST_CATEGORIES if column < len(self._transcript.choices) else COARSE_BINS)
            if code.size * part.size <= MOST_CATEGORIES:
                code = code.joined(part)
        return code

    def _last_time_of_action(self, starts: Ints) -> Ints:
        """For each row, the last one before it in its episode that has the same action, or -1."""
        keys = np.column_stack([starts, self._transcript.actions[: self._count]])
        order = np.lexsort(keys.T)
        is_repeat = (keys[order[1:]] == keys[order[:-1]]).all(axis=1)
        last_time = np.full(self._count, -1)
        last_time[order[1:][is_repeat]] = order[:-1][is_repeat]
        return last_time

    def _sorted(self, code: Code) -> Code:
        return Code(code.values[self._order], code.size)

    @functools.cached_property
    def contexts(self) -> list[Code]:
        """The action alone, and with the whole observation if that has few values."""
        action = whole = self._action_code()
        for variable in self._variables:
            whole = whole.joined(variable).compact()
        if whole.size > MOST_CONTEXTS or not self._variables:
            return [self._sorted(action)]
        return [self._sorted(action), self._sorted(whole)]

    @functools.cached_property
    def present_codes(self) -> list[Code]:
        """Amounts also come in fine steps, or else their running sums would be the better view of the present."""
        fine = [binned(values, FINE_BINS) for values in self._raw.T[:MOST_FINE_COLUMNS]]
        return [self._sorted(code) for code in (*self._variables, *fine)]

    @functools.cached_property
    def past_codes(self) -> list[tuple[Code, int]]:
        """What a memory might hold, each with about how many steps back it reaches."""
        starts = np.arange(self._count) - self._ages
        whole_episode = int(np.quantile(self._ages, 0.99))
        codes = [(self._sorted(binned(self._ages, FINE_BINS)), whole_episode)]
        for variable in self._variables:
            codes.append((Code(variable.values[starts][self._order], variable.size), whole_episode))
        for values in self._raw.T[:MOST_VARIABLES]:
            sums = np.cumsum(values, dtype=np.float64)
            so_far = (sums - sums[starts] + values[starts]).round(6)
            codes.append((self._sorted(binned(so_far, FINE_BINS)), whole_episode))
        last_time = self._last_time_of_action(starts)
        for variable in self._variables:  # what the same action led to then
            values = np.where(last_time < 0, variable.size, variable.values[last_time + 1])
            codes.append((self._sorted(Code(values, variable.size + 1)), whole_episode))
        variables = [*self._variables, self._action_code()]
        for lag in range(1, min(MOST_TABLE_LAGS, MOST_LAGGED_CODES // len(variables), whole_episode) + 1):
            codes += [(Code(self._earlier(one.values, lag, one.size), one.size + 1), lag) for one in variables]
        return codes
