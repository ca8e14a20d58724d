"""Where a trial goes on from, when its folder and the journal may disagree.

A partial copy can leave any file short. What is gone is said, and what cannot be used is set aside, never deleted.
"""

import contextlib
import functools
import json
import shutil
from pathlib import Path

from covey.common.nested import as_number
from covey.common.notices import notify
from covey.common.wording import listed
from covey.experiment.inheritance import renew_copy
from covey.experiment.spec import ExperimentSpec
from covey.store import files, progress_csv, tensorboard, values
from covey.store.checkpoints import checkpoint_name, checkpoints_after, read_manifest, remove_leftovers
from covey.store.experiment import ExperimentWriter
from covey.store.files import DamagedError
from covey.store.records import RESULTS, TrialRecord, read_results
from covey.store.trial_logs import PARAMS, TrialLogs, has_whole_views, stored_params

SET_ASIDE = "set_aside"


class Rewinder:
    def __init__(self, spec: ExperimentSpec, store: ExperimentWriter, record: TrialRecord) -> None:
        self._spec, self._store, self._record = spec, store, record

    def rewind(self, kept_logs: TrialLogs | None, keeps_results: bool) -> tuple[Path | None, TrialLogs]:
        """Back to the newest intact checkpoint. The results after it are dropped, or with `keeps_results` set aside.

        `kept_logs` are those of a trial that paused at its checkpoint in this run.
        """
        record = self._record
        record.ended_at = 0  # the trial goes on, so results that are dropped here are not missing
        if not kept_logs:
            remove_leftovers(record.folder)
            self._adopt_unlisted()
        paused_at, start = record.saved_iteration, self._intact_start()
        if kept_logs and record.saved_iteration == paused_at and (record.folder / RESULTS).exists():
            kept_logs.reopen(record.config)
            return start, kept_logs
        unlisted = checkpoints_after(record.folder, record.saved_iteration)
        if unlisted or (keeps_results and self._last_result()[0] > record.saved_iteration):
            self._set_aside(*unlisted)
            what = listed(["its results", *(path.name for path in unlisted)], most=4)
            notify(f"{record.name} goes on from {self._place()}, so {what} were set aside in {self._aside}.")
        self._mend_results()
        logs = TrialLogs(record.folder, record.config, record.parameters, record.saved_iteration)
        record.forget_results(has_none=not record.checkpoints)
        return start, logs

    def inspect_ended(self) -> None:
        """For a trial that has ended: take up what the journal lacks, say what is gone, and rebuild what can be."""
        record = self._record
        self._adopt_unlisted()
        if unlisted := checkpoints_after(record.folder, record.saved_iteration):
            notify(f"The journal lacks {listed(unlisted, most=3)}, so {record.name}'s last checkpoint is an older one.")
        problems = []
        for saved in record.checkpoints:
            try:
                read_manifest(saved.path, trust_sizes=True)
            except DamagedError as error:
                problems.append(str(error))
        if problems:
            notify(problems[-1] + (f" So are {len(problems) - 1:,} before it." if problems[1:] else ""))
        (last, _), known = self._last_result(), record.iteration  # the second says so if results are gone
        has_all = last and last == known and last >= record.ended_at
        if has_all and not has_whole_views(record.folder, sum(1 for _ in read_results(record.folder))):
            TrialLogs(record.folder, record.config, record.parameters, last).close()

    def is_where_it_paused(self) -> bool:
        """If not, it must be rewound before the scheduler copies from it or to it."""
        record = self._record
        try:
            for saved in record.checkpoints[-1:]:
                read_manifest(saved.path, trust_sizes=True)
        except DamagedError:
            return False
        return not checkpoints_after(record.folder, record.saved_iteration)

    def _place(self) -> str:
        return f"iteration {self._record.saved_iteration:,}" if self._record.checkpoints else "its start"

    def _adopt_unlisted(self) -> None:
        """Checkpoints that the journal lacks. Under a scheduler, the decisions that led to them are lost too."""
        record = self._record
        unlisted = checkpoints_after(record.folder, record.saved_iteration)
        if not unlisted or self._spec.scheduler or stored_params(record.folder) != _as_stored(record.config):
            return
        stale = [saved for saved in record.checkpoints if not saved.path.exists()]  # dropped in the part that is lost
        for path in unlisted:
            with contextlib.suppress(DamagedError):
                manifest = read_manifest(path)
                scores = manifest.get("metrics", {})
                if path.name == checkpoint_name(manifest["iteration"]):
                    score = as_number(scores.get(self._spec.checkpoints.score_key))
                    self._store.add_checkpoint(
                        record, path, manifest["iteration"], score, False, bool(scores.get("done"))
                    )
        if record.checkpoints and record.checkpoints[-1].path in unlisted:
            self._store.drop_checkpoints(record, stale)
            notify(f"The journal lacked {record.checkpoints[-1].path}. It is intact, and is used.")

    def _intact_start(self) -> Path | None:
        record = self._record
        if inherited := record.inherited_state():
            try:
                if read_manifest(inherited)["format_version"] == 1:
                    renew_copy(self._spec, record, inherited)
                return inherited
            except DamagedError as error:
                notify(f"{error} {record.name} goes on from its own state, with the values that it had inherited.")
        while record.checkpoints:
            newest = record.checkpoints[-1]
            try:
                if read_manifest(newest.path)["iteration"] != newest.iteration:
                    raise DamagedError(
                        f"{newest.path} is not that of iteration {newest.iteration}, as the journal has it."
                    )
                return newest.path
            except DamagedError as error:
                self._set_aside(newest.path)
                fallback = "the checkpoint before it" if record.checkpoints[1:] else "its start"
                notify(f"{error} The trial goes on from {fallback}. What it had is in {self._aside}.")
                self._store.drop_checkpoints(record, [newest])
        return None

    def _last_result(self) -> tuple[int, int]:
        """Its iteration, and the offset of its end."""
        last = 0, 0
        with contextlib.suppress(DamagedError):  # a power cut may have garbled what followed the last checkpoint
            for result, end in read_results(self._record.folder):
                last = result["training_iteration"], end
        return last

    def _mend_results(self) -> None:
        record, (last, end) = self._record, self._last_result()
        if last < record.saved_iteration:
            self._set_aside()
            notify(f"{record.loss_of_results(last)} The old files are in {self._aside}.", f"results of {record.folder}")
            with files.open_to_append(record.folder / RESULTS, end) as file:
                for result in record.results_in_checkpoints(after=last):
                    files.append(file, json.dumps(result | {"config": values.plain(record.config)}).encode() + b"\n")

    @functools.cached_property
    def _aside(self) -> Path:
        """A new folder, with copies of the files that a rewind writes again."""
        folder = self._record.folder
        (aside := files.unused_folder(folder, SET_ASIDE)).mkdir(exist_ok=True)
        for pattern in (PARAMS, RESULTS, progress_csv.NAME, tensorboard.PATTERN):
            for path in folder.glob(pattern):
                shutil.copy(path, aside)
        return aside

    def _set_aside(self, *checkpoints: Path) -> None:
        aside = self._aside
        for path in checkpoints:
            if path.exists():
                files.move(path, aside / path.name)


def _as_stored(config: object) -> object:
    return json.loads(json.dumps(values.plain(config)))
