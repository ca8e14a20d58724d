"""Gymnasium's spaces as an experiment file writes them: the class under `type`, beside its arguments."""

import math
from typing import Any

import numpy as np

from covey.common.errors import OptionError
from covey.common.wording import brief, listed

_ARGUMENTS = {
    "Box": ("low", "high", "shape", "dtype"),
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start"),
    "MultiBinary": ("n",),
    "Dict": ("spaces",),
    "Tuple": ("spaces",),
    "Sequence": ("space",),
}


def space_from(given: Any, role: str) -> Any:
    """`role` is the space's place in the file, for messages."""
    kinds = {name.lower(): name for name in _ARGUMENTS}
    kind = kinds.get(str(given.get("type")).lower()) if isinstance(given, dict) else None
    if kind is None:
        raise OptionError(
            f"{role} must be a mapping such as {{type: Discrete, n: 2}}, whose type is "
            f"{listed(_ARGUMENTS, 'or', len(_ARGUMENTS))}; got {brief(given)}.",
            "env",
        )
    arguments = {key: value for key, value in given.items() if key != "type"}
    takes = f"A {kind} takes {listed(_ARGUMENTS[kind])}."
    for key in arguments.keys() - set(_ARGUMENTS[kind]):
        raise OptionError(f"{role} has no key {key!r}. {takes}", "env")
    try:
        return _made(kind, arguments, role)
    except OptionError:
        raise
    except KeyError as error:
        raise OptionError(f"{role} lacks {error}. {takes}", "env") from None
    except (AssertionError, AttributeError, TypeError, ValueError) as error:
        raise OptionError(f"{role} is no valid {kind}: {str(error).rstrip('.')}. {takes}", "env") from None


def _made(kind: str, arguments: dict[str, Any], role: str) -> Any:
    from gymnasium import spaces

    if kind == "Dict":
        return spaces.Dict({key: space_from(part, f"{role}.{key}") for key, part in arguments["spaces"].items()})
    if kind == "Tuple":
        return spaces.Tuple([space_from(part, f"{role}.{at}") for at, part in enumerate(arguments["spaces"])])
    if kind == "Sequence":
        return spaces.Sequence(space_from(arguments["space"], f"{role}.space"))
    if kind == "Box":
        arguments = {"low": -math.inf, "high": math.inf, "dtype": "float32", **arguments}
        for side in ("low", "high"):
            if isinstance(arguments[side], list):
                arguments[side] = np.array(arguments[side], arguments["dtype"])
        if not ("shape" in arguments or np.ndim(arguments["low"]) or np.ndim(arguments["high"])):
            raise KeyError("shape")
    return getattr(spaces, kind)(**arguments)
