"""A trial's result files. result.json is the record; progress.csv and the event file are views of it."""

import json
from pathlib import Path
from typing import Any

from covey.common.nested import Config, Metrics, flatten
from covey.store import files, progress_csv, tensorboard
from covey.store.progress_csv import ProgressFile
from covey.store.records import RESULTS, read_results
from covey.store.values import plain

PARAMS = "params.json"
LONGEST_REPEATED = 10_000  # characters of one config value that every line of result.json may carry


class TrialLogs:
    def __init__(self, folder: Path, config: Config, parameters: Config, up_to_iteration: int) -> None:
        """Keep the results up to `up_to_iteration`, where the trial is about to go on, and drop the rest."""
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._set_config(config)
        for stale in folder.glob(tensorboard.PATTERN):
            files.remove(stale)
        self._progress, self._events = ProgressFile(folder), tensorboard.EventFile(folder, plain(parameters))
        keep_bytes = 0
        for result, end in read_results(folder) if up_to_iteration else ():
            if result["training_iteration"] <= up_to_iteration:
                keep_bytes = end
                self._add_to_views(flatten(result, skip="config"))
            if result["training_iteration"] >= up_to_iteration:
                break  # what follows was never synced, and a power cut may have garbled it
        self._results = files.open_to_append(folder / RESULTS, keep_bytes)

    def _set_config(self, config: Config) -> None:
        config = plain(config)
        (self._folder / PARAMS).write_text(json.dumps(config, indent=2, sort_keys=True), encoding="utf-8")
        self._config = json.dumps(config)
        if len(self._config) > LONGEST_REPEATED:
            short = {k: v if len(json.dumps(v)) <= LONGEST_REPEATED else "<see params.json>" for k, v in config.items()}
            self._config = json.dumps(short)

    def reopen(self, config: Config) -> None:
        """Go on after `close`, without reading what was written."""
        self._set_config(config)
        self._results = files.open_to_append(self._folder / RESULTS)
        self._progress.reopen()
        self._events.reopen()

    def add_result(self, result: Metrics, flat: Metrics) -> None:
        """`result` holds plain values only. Its "config" is taken to be the trial's."""
        text = json.dumps({key: value for key, value in result.items() if key != "config"})
        files.append(self._results, f'{text[:-1]}, "config": {self._config}}}\n'.encode())
        self._add_to_views(flat)

    def _add_to_views(self, flat: Metrics) -> None:
        self._progress.add_result(flat)
        self._events.add_result(flat)

    def sync(self) -> None:
        files.sync(self._folder / RESULTS)

    def close(self) -> None:
        for log in (self._results, self._events, self._progress):
            log.close()


def stored_params(folder: Path) -> Any:
    """None if the file is missing or damaged."""
    try:
        return json.loads((folder / PARAMS).read_bytes())
    except (OSError, ValueError):
        return None


def has_whole_views(folder: Path, results: int) -> bool:
    counts = progress_csv.count_results(folder), tensorboard.count_results(folder)
    return isinstance(stored_params(folder), dict) and min(counts) >= results
