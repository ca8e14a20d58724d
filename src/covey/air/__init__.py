"""What Ray keeps in `ray.air`."""

from covey import ray_names
from covey.air import session
from covey.air.checkpoint import Checkpoint
from covey.air.config import CheckpointConfig, FailureConfig, RunConfig, SyncConfig
from covey.air.result import Result

__all__ = ["Checkpoint", "CheckpointConfig", "FailureConfig", "Result", "RunConfig", "SyncConfig", "session"]

__getattr__ = ray_names.fallback(__name__)
