"""A result as scripts read it: a dict that says what it has when it lacks a key."""

from typing import Any, NoReturn

from covey.common.nested import Metrics
from covey.common.spelled import OwnDict
from covey.common.wording import listed, suggestion
from covey.compat.ray.lacking import LackingKeyError


class ResultDict(OwnDict):
    def __missing__(self, key: Any) -> NoReturn:
        hint = suggestion(key, map(str, self)) or f" It has {listed(map(repr, self)) or 'no keys'}."
        raise LackingKeyError(f"This part of covey's result has no {key!r}.{hint}")


def as_result_dict(metrics: Metrics) -> Metrics:
    """A copy in which each dict, at any depth, names a key that it lacks."""
    result = ResultDict(metrics)
    for key, value in metrics.items():
        if type(value) is dict and key != "config":
            result[key] = as_result_dict(value)
    return result
