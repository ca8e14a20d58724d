"""The names that Tune scripts for Ray 2.7 and later take from `ray.train`."""

from covey.compat.ray import ray_names
from covey.compat.ray.air import Checkpoint, CheckpointConfig, FailureConfig, Result, RunConfig, SyncConfig
from covey.compat.ray.air.session import get_checkpoint, get_context, report

__all__ = [
    "Checkpoint",
    "CheckpointConfig",
    "FailureConfig",
    "Result",
    "RunConfig",
    "SyncConfig",
    "get_checkpoint",
    "get_context",
    "report",
]

__getattr__ = ray_names.fallback(__name__)
