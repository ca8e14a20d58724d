"""When a running experiment is sent to its remote store. Training never waits for that, but the run's end does."""

import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from covey.common.errors import StorageError
from covey.common.nested import Metrics
from covey.common.notices import notify
from covey.common.secrets import without_secrets
from covey.experiment.events import Subscriber
from covey.experiment.spec import UploadRules
from covey.store.experiment import ExperimentWriter
from covey.store.records import TrialRecord
from covey.store.remote import Remote, remote_of
from covey.store.upload import Batch, TakenOverError, Upload

LEAST_PAUSE_SECONDS, RETRY_SECONDS = 2.0, 1.0
SILENT_SECONDS = 5.0  # after which the user hears what the end of the run waits for


class Uploader(Subscriber):
    """Stages changes in the driver's thread, and sends them in another."""

    def __init__(self, remote: Remote, rules: UploadRules) -> None:
        self._remote, self._rules = remote, rules
        self._upload = Upload(remote, rules.patience_seconds, rules.with_artifacts)
        self._changed = self._everything()
        self._trial_folders: set[str] = set()  # the others, such as callbacks' states, are looked at every time
        self._thread: threading.Thread | None = None
        self._problem: Exception | None = None
        self._due = self._earliest = time.monotonic()

    def follow(self, store: ExperimentWriter) -> None:
        def hear(entry: dict[str, Any]) -> None:
            if "trial" in entry:
                trial = store.trials.get(entry["trial"])
                name = trial.folder.name if trial else entry["folder"]  # a new one is journalled first
                self._changed.add(name)
                self._trial_folders.add(name)
            if entry["event"] == "checkpoint_saved" and self._rules.on_checkpoint:
                self._due = 0

        store.follow(hear)

    def on_result(self, trial: TrialRecord, result: Metrics) -> None:
        self._changed.add(trial.folder.name)

    def on_tick(self) -> None:
        if self._thread and not self._thread.is_alive():
            self._thread = None
            if isinstance(self._problem, TakenOverError):
                raise self._problem
            if self._problem:
                notify(f"{self._trouble()} Training goes on, and covey keeps trying.", "uploading")
        if not self._thread and time.monotonic() >= max(self._due, self._earliest):
            self._begin(self._changed | (self._everything() - self._trial_folders))

    def on_end(self) -> None:
        """Gets the last checkpoints on their way, while the callbacks take their time."""
        if not self._is_busy():
            self._begin(self._everything())

    def finish(self) -> None:
        """Wait until the store has everything, or raise. A slow store is waited for as long as it answers."""
        patience, started, has_begun_last = self._upload.patience, time.monotonic(), False
        patience.note_progress()
        try:
            while patience.lasts():
                if self._thread and self._thread.is_alive():
                    self._thread.join(0.1)
                    if time.monotonic() - started > SILENT_SECONDS:
                        notify(f"Waiting for the last results to reach {self._remote.address}.")
                elif isinstance(self._problem, TakenOverError):
                    raise self._problem
                elif has_begun_last and not self._problem:
                    self._tell_of_leftovers()
                    return
                else:
                    if has_begun_last:
                        time.sleep(min(RETRY_SECONDS, self._rules.patience_seconds / 4))
                    self._begin(self._everything())
                    has_begun_last = True
        finally:
            self.abandon()
        raise StorageError(
            f"{self._trouble()} They are whole in {self._remote.local}. Resume the run here to send them, from its "
            "address and not from that folder."
        )

    def abandon(self) -> None:
        self._upload.is_abandoned = True

    def _tell_of_leftovers(self) -> None:
        if error := self._upload.deletion_error:
            notify(f"{self._remote.address} has every result, but dropped files stay there: {_reason(error)}.")

    def _trouble(self) -> str:
        return f"Results are not reaching {self._remote.address}: {_reason(self._problem or 'it does not answer')}."

    def _is_busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def _everything(self) -> set[str]:
        return {path.name for path in self._remote.local.iterdir()}

    def _begin(self, tops: Iterable[str]) -> None:
        self._changed, self._due = set(), time.monotonic() + self._rules.period_seconds
        self._thread = threading.Thread(target=self._try_to_send, args=(self._upload.stage(tops),), daemon=True)
        self._thread.start()

    def _try_to_send(self, batch: Batch) -> None:
        started = time.monotonic()
        try:
            self._upload.send(batch)
            self._problem = None
        except Exception as error:
            self._problem, self._due = error, 0
            self._changed.update(batch.found)
        self._earliest = time.monotonic() + max(LEAST_PAUSE_SECONDS, min(time.monotonic() - started, 10))


def _reason(problem: object) -> str:
    return without_secrets(str(problem)).rstrip(".")


def upload_additions(folder: Path, rules: UploadRules) -> None:
    """Send what was written into an experiment's folder just after its run, such as a verdict, if it has a store."""
    if remote := remote_of(folder):
        Uploader(remote, rules).finish()
