"""Errors of tracing. Each names the line that asked for the op, since a traceback would end inside covey."""

import contextlib
import traceback
from pathlib import Path

import numpy as np

from covey.common.errors import ConfigError

_PACKAGE = Path(__file__).parent.parent
_SKIPPED = _PACKAGE / "array", _PACKAGE / "nn", Path(np.__file__).parent, Path(contextlib.__file__)


class TracingError(ConfigError):
    """A function of arrays asks for something that cannot be traced, such as shapes that do not fit."""


def refused(problem: str) -> TracingError:
    """The error to raise, with the innermost line outside `covey.array`, `covey.nn` and what calls back into them."""
    for frame in reversed(traceback.extract_stack()):
        if not any(Path(frame.filename).is_relative_to(place) for place in _SKIPPED):
            return TracingError(f"{problem}\n  {frame.filename}, line {frame.lineno}: {frame.line}")
    return TracingError(problem)
