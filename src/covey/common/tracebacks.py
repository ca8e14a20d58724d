"""Errors as users should see them: their own frames, and none of covey's."""

import traceback
from dataclasses import dataclass
from pathlib import Path

from covey.common.errors import CoveyError

_OUR_FOLDERS = (str(Path(__file__).parent.parent), "<frozen importlib")


@dataclass(frozen=True)
class Failure:
    """An exception in a form that crosses processes and is stored as text."""

    kind: str
    message: str
    details: str = ""  # the traceback, if it has anything to add

    @property
    def headline(self) -> str:
        return f"{self.kind}: {self.message}" if self.message else self.kind

    def __str__(self) -> str:
        return self.details or self.headline


def describe_failure(error: BaseException) -> Failure:
    if isinstance(carried := getattr(error, "failure", None), Failure):
        return carried
    message = str(error)
    if not isinstance(error, CoveyError):
        return Failure(type(error).__name__, message, users_traceback(error))
    cause = str(describe_failure(error.__cause__)) if error.__cause__ else ""
    return Failure(type(error).__name__, message, cause and f"{cause}\n\n{type(error).__name__}: {message}")


def users_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    theirs = [frame for frame in report.stack if not frame.filename.startswith(_OUR_FOLDERS)]
    # An unplanned error with no user code in it is covey's own fault, and its frames are what a report needs.
    if theirs:
        report.stack[:] = theirs
    return "".join(report.format()).rstrip()
