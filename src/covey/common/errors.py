"""The errors that covey raises on purpose. Each message names the cause and the fix."""


class CoveyError(Exception):
    """Base of all of covey's errors."""


class ConfigError(CoveyError, ValueError):
    """A setting is unknown, unsupported or at odds with another."""


class ResourceError(CoveyError):
    """A trial needs something that the machine does not have."""


class NodeLostError(ResourceError):
    """A node went away, or another job took its room. That is no fault of the trial's."""


class EnvError(CoveyError):
    """An env cannot be made, or broke its contract."""


class DivergenceError(CoveyError):
    """Training produced a number that is not finite."""


class StorageError(CoveyError):
    """An experiment or checkpoint cannot be read or written."""


class TuneError(CoveyError):
    """A trial failed, or an experiment has no answer to what was asked of it."""
