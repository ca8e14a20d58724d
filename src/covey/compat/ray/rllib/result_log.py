"""The result files of an algorithm that trains by itself. In a run, the driver writes them."""

from collections.abc import Callable
from pathlib import Path

from covey.common.nested import Metrics, flatten
from covey.common.notices import notify
from covey.store import values
from covey.store.trial_logs import TrialLogs


class ResultLog:
    """Opens its files with the first result, and again with the first one after `close`."""

    def __init__(self) -> None:
        self._files: TrialLogs | None = None

    def add(self, result: Metrics, iteration: int, folder: Callable[[], str]) -> None:
        """Training goes on, with a notice, if `folder()` cannot make the folder or the files cannot be written."""
        try:
            if self._files is None:
                self._files = TrialLogs(Path(folder()), result["config"], {}, iteration - 1)
            plain = values.plain_metrics(result)
            self._files.add_result(plain, flatten(plain))
        except OSError as error:
            notify(f"Results are not being logged: {error}. Set COVEY_STORAGE_PATH to a folder with room.", "logging")

    def close(self) -> None:
        if self._files is not None:
            self._files.close()
            self._files = None
