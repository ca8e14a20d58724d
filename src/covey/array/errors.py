"""Errors of tracing. Each names the line that asked for the op, since a traceback would end inside covey."""

import traceback
from pathlib import Path

from covey.common.errors import ConfigError

_PACKAGE = Path(__file__).parent.parent
_OWN_FOLDERS = _PACKAGE / "array", _PACKAGE / "nn"


class TracingError(ConfigError):
    """A function of arrays asks for something that cannot be traced, such as shapes that do not fit."""


def refused(problem: str) -> TracingError:
    """The error to raise, with the innermost line outside `covey.array` and `covey.nn`."""
    for frame in reversed(traceback.extract_stack()):
        if not any(Path(frame.filename).is_relative_to(folder) for folder in _OWN_FOLDERS):
            return TracingError(f"{problem}\n  {frame.filename}, line {frame.lineno}: {frame.line}")
    return TracingError(problem)
