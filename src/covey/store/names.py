"""The names of the store's files, and its default place."""

import fnmatch
import os
from pathlib import Path

HEADER, JOURNAL, LOCK = "experiment.json", "journal.jsonl", ".lock"
MANIFEST = "covey_checkpoint.json"
SECRETS = "secrets.json"  # beside the header; only its owner may read it, and it never leaves the machine
_IN_TRIAL_FOLDER = (
    *("params.json", "result.json", "progress.csv", "events.out.tfevents.*.covey", "output*.log", "error.txt"),
    *("checkpoint_[0-9]*", "inherited_[0-9]*", "set_aside*", ".*"),
)


def is_drivers(name: str) -> bool:
    """Whether the driver keeps a file or folder of this name in a trial's folder. Anything else is the trial's own."""
    return any(fnmatch.fnmatch(name, pattern) for pattern in _IN_TRIAL_FOLDER)


def is_secrets_file(path: Path) -> bool:
    """Whether `path` is where some experiment keeps the secrets of its config."""
    return path.name == SECRETS and path.with_name(HEADER).exists()


def default_storage() -> Path:
    return Path(os.environ.get("COVEY_STORAGE_PATH") or "~/covey_results").expanduser().absolute()
