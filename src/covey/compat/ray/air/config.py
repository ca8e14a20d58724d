"""How a run is named, stored, stopped and saved."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from covey.compat.ray import ray_names


class UnsetOrder(str):
    """Reads as Ray's default, but can be told from an order that the user gave."""


@dataclass
class CheckpointConfig:
    """A class or an algorithm is always saved at its end. `recovery_interval_s=None` switches recovery points off.

    Left unset, `checkpoint_score_order` follows the mode that the run, scheduler or searcher has for that score.
    """

    num_to_keep: int | None = None
    checkpoint_score_attribute: str | None = None
    checkpoint_score_order: str = UnsetOrder("max")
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
class SyncConfig:
    """How results go to a remote store. `upload_dir` is the older way to name one, with `local_dir` for its copy.

    `sync_timeout` is how long the end of a run waits for a store that does not answer, before it raises.
    With `sync_artifacts=False`, the files that a trial writes itself stay on this machine.
    """

    upload_dir: str | None = None
    syncer: Any = "auto"
    sync_period: float = 30.0
    sync_timeout: float = 60.0
    sync_on_checkpoint: bool = True
    sync_artifacts: bool | None = None
    sync_artifacts_on_checkpoint: bool | None = None
    sync_to_driver: Any = None


@dataclass
class RunConfig:
    """`local_dir` is the older name of `storage_path`. `resume` is as in `tune.run`."""

    name: str | None = None
    _: KW_ONLY
    storage_path: str | os.PathLike[str] | None = None
    local_dir: str | os.PathLike[str] | None = None
    storage_filesystem: Any = None
    stop: Any = None
    callbacks: Sequence[Any] | None = None
    failure_config: FailureConfig | None = None
    checkpoint_config: CheckpointConfig | None = None
    progress_reporter: Any = None
    verbose: int | None = None
    log_to_file: Any = False
    sync_config: Any = None
    resume: bool | str = False


__getattr__ = ray_names.fallback(__name__)
