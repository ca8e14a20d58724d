"""What Ray keeps in `ray.air`."""

from covey.compat.ray import ray_names
from covey.compat.ray.air import session
from covey.compat.ray.air.checkpoint import Checkpoint
from covey.compat.ray.air.config import CheckpointConfig, FailureConfig, RunConfig, SyncConfig
from covey.compat.ray.air.result import Result

__all__ = ["Checkpoint", "CheckpointConfig", "FailureConfig", "Result", "RunConfig", "SyncConfig", "session"]

__getattr__ = ray_names.fallback(__name__)
