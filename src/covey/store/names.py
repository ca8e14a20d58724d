"""The names of the store's files, and its default place."""

import os
from pathlib import Path

HEADER, JOURNAL, LOCK = "experiment.json", "journal.jsonl", ".lock"
MANIFEST = "covey_checkpoint.json"


def default_storage() -> Path:
    return Path(os.environ.get("COVEY_STORAGE_PATH") or "~/covey_results").expanduser().absolute()
