"""What Ray keeps in `ray.air`."""

from covey.air import session
from covey.air.checkpoint import Checkpoint
from covey.air.config import CheckpointConfig, FailureConfig, RunConfig
from covey.air.result import Result

__all__ = ["Checkpoint", "CheckpointConfig", "FailureConfig", "Result", "RunConfig", "session"]
