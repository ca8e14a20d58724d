"""How a run is named, stored, stopped and saved."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass
class CheckpointConfig:
    """A class or an algorithm is always saved at its end. `recovery_interval_s=None` switches recovery points off."""

    num_to_keep: int | None = None
    checkpoint_score_attribute: str | None = None
    checkpoint_score_order: str = "max"
    checkpoint_frequency: int = 0
    checkpoint_at_end: bool | None = None
    _: KW_ONLY
    recovery_interval_s: float | None = 30.0


@dataclass
class FailureConfig:
    """`max_failures=-1` retries without end."""

    max_failures: int = 0
    fail_fast: bool | str = False


@dataclass
class RunConfig:
    """`local_dir` is the older name of `storage_path`. `resume` is as in `tune.run`."""

    name: str | None = None
    _: KW_ONLY
    storage_path: str | os.PathLike[str] | None = None
    local_dir: str | os.PathLike[str] | None = None
    stop: Any = None
    callbacks: Sequence[Any] | None = None
    failure_config: FailureConfig | None = None
    checkpoint_config: CheckpointConfig | None = None
    progress_reporter: Any = None
    verbose: int | None = None
    log_to_file: Any = False
    sync_config: Any = None
    resume: bool | str = False
