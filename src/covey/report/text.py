"""Users' names and values as safe, short text."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from covey.common import secrets
from covey.common.spelled import spellings_of
from covey.search.statistics import Estimate
from covey.store.values import plain

_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


_PLAIN_NAMES = {
    "timesteps_total": "steps",
    "episode_reward_mean": "return",
    "episode_len_mean": "length",
    "training_iteration": "iterations",
    "time_total_s": "seconds",
}
RESULT_KEYS = {name: key for key, name in _PLAIN_NAMES.items()}  # by the names that `covey.fit` has for them


def key_label(key: str, stored_settings: Mapping[str, Any]) -> str:
    """A result key as the user of that experiment knows it. Only `covey.fit` stores an algorithm's class."""
    if not stored_settings.get("algorithm_class"):
        return key
    return " ".join(_PLAIN_NAMES.get(part, part) for part in key.split("/", int(key.startswith("evaluation/"))))


def printable(text: str) -> str:
    """With secrets masked, and without the escape codes that would let it move the cursor or retitle the terminal."""
    return _CONTROL.sub("", secrets.masked(text))


def shortened(text: str, longest: int) -> str:
    """Names mostly differ at their ends, so the middle goes."""
    text = " ".join(printable(text).split())
    head = (longest - 2) // 3
    return text if len(text) <= longest else f"{text[:head]}..{text[len(text) - (longest - 2 - head) :]}"


def value_text(value: Any) -> str:
    if isinstance(value, float) and 1e-9 < 1 - value < 1e-3:  # as a gamma for seconds is, which must not read as 1
        return f"{value:.{1 - math.floor(math.log10(1 - value))}g}"
    if isinstance(value, float):
        return f"{value:,.0f}" if math.isfinite(value) and 999.95 <= abs(value) < 1e12 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int and abs(value) < 1e300 else str(plain(value))


def parameters_text(parameters: Mapping[str, Any]) -> str:
    as_written = spellings_of(parameters).as_written
    return ", ".join(f"{as_written(name)}={value_text(value)}" for name, value in parameters.items())


def table_lines(table: Sequence[Sequence[str]]) -> list[tuple[str, str]]:
    """As (heading, text) lines, with the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    texts = ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in table]
    return [("" if at else "Figures", text) for at, text in enumerate(texts)]


def block_text(title: str, lines: Sequence[tuple[str, str]]) -> str:
    return "\n".join([title, *(f"  {heading:<9}{text}" for heading, text in lines)])


def interval_text(found: Estimate, is_signed: bool = False) -> str:
    value, low, high = (
        ("+" if is_signed and number > 0 else "") + value_text(number)
        for number in (found.value, found.low, found.high)
    )
    if found.count < 2:
        return f"{value} (no interval from one value)" if found.count else "no score"
    if found.high - found.low == math.inf:
        return f"{value} (no interval from {found.count} equal values)" if math.isfinite(found.value) else value
    return f"{value} [{low}, {high}]"
