"""The names that Tune scripts for Ray 2.7 and later take from `ray.train`."""

from covey.air import Checkpoint, CheckpointConfig, FailureConfig, Result, RunConfig
from covey.air.session import get_checkpoint, get_context, report

__all__ = [
    "Checkpoint",
    "CheckpointConfig",
    "FailureConfig",
    "Result",
    "RunConfig",
    "get_checkpoint",
    "get_context",
    "report",
]
