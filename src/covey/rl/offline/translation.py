"""A table's rows through a `LogFormat`: its columns get their roles, and its categories become numbers."""

import numpy as np

from covey.common.arrays import Doubles
from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.common.wording import figure, listed
from covey.rl.offline.columns import as_column, needed
from covey.rl.offline.roles import Schema, named, plain_name, plain_role
from covey.rl.offline.table import Rows
from covey.rl.policy.log_format import LogColumn, LogFormat, label_key

_OPTIONAL_ROLES = "new_obs", "action_prob", "action_logp"  # a later log need not have them
MARGIN = 0.1  # of an amount's range, by which a later log may exceed it


def _headings(columns: tuple[LogColumn, ...], given: Schema, role: str) -> list[str]:
    """Those of the columns in this table. Any that a user lists anew take the places of those left out."""
    own = [column.heading for column in columns]
    known, listed_names = set(map(plain_name, own)), set(map(plain_name, named(given, role)))
    categories = set(map(plain_name, named(given, "category"))) & known  # which need not be listed twice
    is_prefix = isinstance(given.get(role), str) and all(
        name.startswith(f"{plain_name(str(given[role]))}_") for name in known - categories
    )
    is_part = role == "actions" and listed_names <= known  # as when only one column's kind is given
    if not listed_names or is_prefix or is_part:
        return own
    listed_names |= categories
    new = [heading for heading in named(given, role) if plain_name(heading) not in known]
    if len(new) != len(known - listed_names):
        raise ConfigError(
            f"The policy's {plain_role(role)} has the columns {listed(map(repr, own))}, but input_read_schema names "
            f"{listed(map(repr, named(given, role)))}. Name one for each, or none."
        )
    return [heading if plain_name(heading) in listed_names else new.pop(0) for heading in own]


def _require_same_kinds(log_format: LogFormat, given: Schema) -> None:
    for role in ("choice", "amount", "category"):
        names = set(map(plain_name, named(given, role)))
        for column in (*log_format.observed, *log_format.acted):
            if plain_name(column.heading) in names and bool(column.labels) == (role == "amount"):
                raise ConfigError(
                    f"The policy has not learned {column.heading!r} in the role {role}. Leave that out of "
                    "input_read_schema, or train a new policy."
                )


class Translation:
    """`given` is what the user says of this table's columns. It holds over what the format has stored."""

    def __init__(self, log_format: LogFormat, given: Schema) -> None:
        self._format, self._given = log_format, given
        _require_same_kinds(log_format, given)
        by_column = dict(zip(log_format.observed, _headings(log_format.observed, given, "obs"), strict=True))
        roles = dict(log_format.roles)
        for said, replaced in (("rows", "eps_id"), ("eps_id", "rows"), ("action_logp", "action_prob")):
            if given.get(said):
                roles.pop(replaced, None)
        ignored = named(given, "ignore")
        roles = {role: own for role, own in roles.items() if not set(ignored).intersection(named(roles, role))}
        self.schema: Schema = {
            **roles,
            **given,
            "obs": [by_column[column] for column in log_format.observed_in_order],
            "actions": _headings(log_format.acted, given, "actions"),
            "new_obs": self._next_observation(),
        }

    def of(self, rows: Rows) -> Rows:
        """`rows` have been read with `schema`."""
        schema, observed = dict(self.schema), self._format.observed_in_order
        present = set(map(plain_name, rows.table.column_names))
        for role in _OPTIONAL_ROLES:
            if role not in self._given and not present.issuperset(map(plain_name, named(schema, role))):
                del schema[role]
        rows = rows.with_schema({"new_obs": None} | schema)
        for role, columns in (("obs", observed), ("new_obs", observed), ("actions", self._format.acted)):
            for name, column in zip(named(schema, role), columns, strict=False):
                heading = rows.named_heading(role, name)
                if column.labels:
                    rows = rows.with_column(heading, as_column(codes_of(rows, heading, column, role == "new_obs")))
                elif role == "actions":
                    rows = _within_range(rows, heading, column)
        return rows

    def _next_observation(self) -> list[str] | None:
        """Its columns in the order of the space. A user lists them as the log has the observation's."""
        observed, headings = self._format.observed, named(self._format.roles, "new_obs")
        is_prefix = isinstance(self._given.get("new_obs"), str) and len(headings) > 1
        if "new_obs" in self._given and not is_prefix:
            headings = named(self._given, "new_obs")
        if not headings:
            return None
        if len(headings) != len(observed):
            raise ConfigError(
                f"input_read_schema's next_observation needs a column for each of {self._format.headings_text}."
            )
        by_column = dict(zip(observed, headings, strict=True))
        return [by_column[column] for column in self._format.observed_in_order]


def codes_of(rows: Rows, heading: str, column: LogColumn, may_be_empty: bool) -> Doubles:
    """Each cell's value in the column's space, or NaN for an empty one."""
    if column.has_texts:
        encoded = needed("pyarrow.compute").dictionary_encode(rows.texts(heading))
        keys, places = list(map(label_key, encoded.dictionary.to_pylist())), encoded.indices.to_numpy()
        is_empty = np.array([not key for key in keys])
    else:
        numbers, places = np.unique(rows.numbers(heading)[:, 0], return_inverse=True)
        keys, is_empty = numbers.tolist(), np.isnan(numbers)
    codes: Doubles = np.array([column.codes.get(key, np.nan) for key in keys], np.float64)[places]
    for row in np.flatnonzero(np.isnan(codes) & ~(is_empty[places] & may_be_empty))[:1]:
        if is_empty[places[row]]:
            raise rows.error(row, heading, rows.not_finite(row, heading))
        raise rows.error(row, heading, column.unknown(rows.table[heading][int(row)].as_py()).rstrip("."))
    return codes


def _within_range(rows: Rows, heading: str, column: LogColumn) -> Rows:
    """A later log's amounts are likely to pass the first one's extremes a little."""
    values, lows, highs = rows.numbers(heading), np.array(column.lows), np.array(column.highs)
    if values.shape[1] != column.size or not np.isfinite(values).all():
        return rows  # the check of its values says what is wrong
    excess = np.maximum(lows - values, values - highs)
    for row, at in np.argwhere(excess > MARGIN * (highs - lows))[:1]:
        known = f"{figure(lows[at])} to {figure(highs[at])}"
        raise rows.error(row, heading, f"{figure(values[row, at])} is far outside the policy's range of {known}")
    if (excess > 0).any():
        notify(f"Some values of {heading!r} lie a little outside the policy's range, and count as its ends.")
    return rows.with_column(heading, as_column(values.clip(lows, highs)))
