"""The names of the store's files, and its default place."""

import os
from pathlib import Path

HEADER, JOURNAL, LOCK = "experiment.json", "journal.jsonl", ".lock"
MANIFEST = "covey_checkpoint.json"
SECRETS = "secrets.json"  # beside the header; only its owner may read it, and it never leaves the machine


def is_secrets_file(path: Path) -> bool:
    """Whether `path` is where some experiment keeps the secrets of its config."""
    return path.name == SECRETS and path.with_name(HEADER).exists()


def default_storage() -> Path:
    return Path(os.environ.get("COVEY_STORAGE_PATH") or "~/covey_results").expanduser().absolute()
