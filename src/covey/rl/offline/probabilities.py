"""The probabilities with which a log's actions were chosen."""

import numpy as np

from covey.common.arrays import Array, Doubles
from covey.rl.offline.roles import plain_name, setting
from covey.rl.offline.table import Rows

SLACK = 1e-4  # for a probability of 1 that was rounded
_PERCENT_WORDS = frozenset({"percent", "percentage", "pct"})


def probability_heading(rows: Rows) -> tuple[str | None, bool]:
    """The column that has them, if any has, and whether it holds their logarithms."""
    if not (rows.reading.schema.get("action_logp") and not rows.is_named("action_prob")):
        heading = rows.heading("action_prob")
        if heading or (rows.is_named("action_prob") and not rows.is_named("action_logp")):
            return heading, False
    return rows.heading("action_logp"), True


def probabilities(rows: Rows, are_densities: bool) -> Doubles:
    """NaN where none was logged. Continuous actions have densities, which may be above 1."""
    heading, is_log = probability_heading(rows)
    if not heading:
        return np.full(len(rows), np.nan)
    numbers = rows.numbers(heading)
    if numbers.shape[1] != 1:
        raise rows.error(0, heading, f"it has {numbers.shape[1]} values. Log the taken action's probability alone")
    values = numbers[:, 0]

    def refuse(is_wrong: Array, problem: str) -> None:
        for row in np.flatnonzero(is_wrong)[:1]:
            raise rows.error(row, heading, f"{rows.table[heading][int(row)].as_py()} {problem}")

    refuse(np.isinf(values), "is not a finite number")
    if is_log:
        advice = f"If the column holds probabilities, set {setting(probability=heading)}"
        refuse((values > SLACK) & (not are_densities), f"is above 0, so it is no log-probability. {advice}")
        found: Doubles = np.exp(values)
    else:
        advice = f"If the column holds their logarithms, set {setting(log_probability=heading)}"
        refuse(values < 0, f"is below 0, so it is no probability. {advice}")
        found = np.where(_are_bare_percentages(rows, heading), values / 100, values)
    refuse(found == 0, "says that the action had no chance, but it was taken. Write more digits, or leave it empty")
    if are_densities:
        return found
    refuse(found > 1 + SLACK, "is above 1, so it is no probability. If these are percentages, add % to the heading")
    return np.minimum(found, 1)


def _are_bare_percentages(rows: Rows, heading: str) -> Array:
    """Which cells have their percent sign only in the heading."""
    if "%" not in heading and not _PERCENT_WORDS.intersection(plain_name(heading).split("_")):
        return np.zeros(len(rows), bool)
    return np.array(["%" not in str(cell) for cell in rows.column(heading).to_pylist()])
