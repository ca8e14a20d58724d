"""The errors that covey raises on purpose. Each message names the cause and the fix."""

import errno
import shutil

from covey.common import secrets

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class CoveyError(Exception):
    """Base of all of covey's errors."""

    def __str__(self) -> str:
        return secrets.masked(super().__str__())


class ConfigError(CoveyError, ValueError):
    """A setting is unknown, unsupported or at odds with another."""


class ResourceError(CoveyError):
    """A trial needs something that the machine does not have."""


class NodeLostError(ResourceError):
    """A node went away, or another job took its room. That is no fault of the trial's."""


class OptionError(ConfigError):
    """Names the option at fault, so that an experiment file can add the line."""

    def __init__(self, message: str, option: str = "") -> None:
        super().__init__(message)
        self.option = option


class EnvError(CoveyError):
    """An env cannot be made, or broke its contract."""


class DivergenceError(CoveyError):
    """Training produced a number that is not finite."""


class StorageError(CoveyError):
    """An experiment or checkpoint cannot be read or written."""


class TuneError(CoveyError):
    """A trial failed, or an experiment has no answer to what was asked of it."""


class OutOfRoomError(StorageError):
    """The disk or the quota is full."""


def is_out_of_room(error: BaseException | None) -> bool:
    """Also where that was only its cause, or is one of the errors that shutil.copytree has collected as text."""
    if isinstance(error, shutil.Error):
        return any(f"[Errno {number}]" in str(error) for number in _NO_ROOM)
    if isinstance(error, OutOfRoomError) or (isinstance(error, OSError) and error.errno in _NO_ROOM):
        return True
    return error is not None and is_out_of_room(error.__cause__)
