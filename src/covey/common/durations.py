"""Lengths of time as users write them."""

import datetime
import re

from covey.common.errors import ConfigError
from covey.common.wording import brief

_UNITS = {"h": 3600, "m": 60, "s": 1}


def as_seconds(given: str | float | datetime.timedelta, name: str = "The budget") -> float:
    """From seconds, a timedelta, or text such as "90s", "10m" or "1h30m"."""
    text = str(given.total_seconds() if isinstance(given, datetime.timedelta) else given).lower().replace(" ", "")
    text = text.replace("min", "m") + ("s" if text[-1:].isdigit() and not re.search("[hm]", text) else "")
    parts = re.findall(r"(\d+(?:\.\d*)?)([hms])", text)
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if "".join(map("".join, parts)) != text or not seconds:
        raise ConfigError(f"{name} must be a time such as 90s, 10m or 1h30m; got {brief(given)}.")
    return seconds
