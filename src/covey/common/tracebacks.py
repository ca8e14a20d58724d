"""Errors as users should see them: their own frames, and none of covey's."""

import os
import pickle
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path

from covey.common import secrets
from covey.common.errors import CoveyError, OutOfRoomError, is_out_of_room

_OUR_FOLDERS = (f"{Path(__file__).parent.parent}{os.sep}", "<frozen importlib")
_PICKLING_ADVICE = (
    "Your script's functions and classes reach a trial by value, so pickle and multiprocessing cannot find them there "
    "by name. Move this one into a module that the script imports."
)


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
    failure = _failure(error)
    return Failure(failure.kind, secrets.masked(failure.message), secrets.masked(failure.details))


def _failure(error: BaseException) -> Failure:
    if isinstance(carried := getattr(error, "failure", None), Failure):
        return carried
    message = str(error)
    if is_out_of_room(error):
        return Failure(OutOfRoomError.__name__, message)
    if isinstance(error, pickle.PicklingError) and "__main__" in message and not _has_script():
        message += f". {_PICKLING_ADVICE}"
        return Failure(type(error).__name__, message, f"{users_traceback(error)}\n{_PICKLING_ADVICE}")
    if not isinstance(error, CoveyError):
        return Failure(type(error).__name__, message, users_traceback(error))
    cause = str(describe_failure(error.__cause__)) if error.__cause__ else ""
    return Failure(type(error).__name__, message, cause and f"{cause}\n\n{type(error).__name__}: {message}")


def users_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    # An unplanned error with no user code in it is covey's own fault, and its frames are what a report needs.
    link = report if any(not _is_ours(frame) for frame in report.stack) else None
    while link:
        link.stack[:] = [frame for frame in link.stack if not _is_ours(frame)]
        if link.__context__ and link.__context__.stack and _is_ours(link.__context__.stack[0]):
            link.__context__ = None  # covey caught that one, and has told of it already
        link = link.__cause__ or link.__context__
    return secrets.masked("".join(report.format()).rstrip())


def _is_ours(frame: traceback.FrameSummary) -> bool:
    return frame.filename.startswith(_OUR_FOLDERS)


def _has_script() -> bool:
    return hasattr(sys.modules["__main__"], "__file__")
