"""From specs to finished runs: plan, take the folders, choose a back end, run the loop."""

import contextlib
import dataclasses
import functools
import secrets
import signal
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from covey.backends.local import pack
from covey.common import user_modules
from covey.common.errors import StorageError
from covey.common.notices import notify
from covey.experiment.events import Subscriber
from covey.experiment.loop import Loop
from covey.experiment.plan import Plan, make_plan
from covey.experiment.reopening import Resumption
from covey.experiment.retention import require_clear_order
from covey.experiment.run import ExperimentRun
from covey.experiment.site import Site, current_site
from covey.experiment.spec import ExperimentSpec
from covey.experiment.uploading import Uploader
from covey.placement.machine import is_local_mode
from covey.store import files, remote
from covey.store.experiment import ExperimentWriter, dated


@dataclass(frozen=True)
class Launch:
    spec: ExperimentSpec
    folder: Path | None = None  # of the stored experiment to go on with
    resumption: Resumption = field(default_factory=Resumption)

    @property
    def folder_name(self) -> str:
        return files.safe_name(self.spec.name or dated(self.spec.kind.name), 100)

    @functools.cached_property
    def site(self) -> Site:
        return current_site(self.spec.storage)

    @functools.cached_property
    def plan(self) -> Plan:
        require_clear_order(self.spec)
        if not self.folder and (root := remote.remote_of(self.spec.storage)):
            remote.fetch_headers(root, self.folder_name)
        folder = self.folder or files.unused_folder(self.spec.storage, self.folder_name)
        plan = make_plan(self.spec, self.site, folder, is_local_mode())
        if there := remote.remote_of(folder):
            rules = self.spec.uploads
            when = (
                f"every {rules.period_seconds:g} s{', after checkpoints' if rules.on_checkpoint else ''} and at the end"
            )
            plan = dataclasses.replace(plan, lines=[*plan.lines, ("Uploads", f"to {there.address}, {when}")])
        return plan


def run_experiments(
    launches: Sequence[Launch], subscribers: Sequence[Subscriber]
) -> tuple[list[ExperimentRun], signal.Signals | None]:
    """Returns the runs, and the signal that stopped them, if one did. Nothing is written unless every plan holds."""
    user_modules.stop_if_imported()
    plans = [launch.plan for launch in launches]
    if not is_local_mode():
        for launch in launches:
            pack((launch.spec.kind.create, launch.spec.variant(0).config))
    with contextlib.ExitStack() as stack:
        runs = []
        for launch, plan in zip(launches, plans, strict=True):
            store = stack.enter_context(contextlib.closing(_open(launch, plan)))
            lines = [(heading, str(store.folder) if heading == "Results" else text) for heading, text in plan.lines]
            plan = dataclasses.replace(plan, folder=store.folder, lines=lines)  # another run may have been quicker
            with files.replacing(store.folder / "plan.txt") as file:
                file.write(f"{plan}\n")
            runs.append(ExperimentRun(launch.spec, plan, store, launch.resumption))
        uploaders = []
        for run in runs:
            if there := remote.remote_of(run.store.folder):
                uploader = Uploader(there, run.spec.uploads)
                uploader.follow(run.store)
                stack.callback(uploader.abandon)
                uploaders.append(uploader)
        loop = Loop(runs, launches[0].site, [*uploaders, *subscribers], is_local_mode())
        try:
            loop.run()
        except Exception as error:  # but a second Ctrl-C leaves at once
            for failure in _finish(uploaders):
                if str(failure) != str(error):
                    notify(str(failure))
            raise
        if failures := _finish(uploaders):
            raise StorageError("\n".join(map(str, failures)))
    return runs, loop.signal


def _finish(uploaders: Sequence[Uploader]) -> list[StorageError]:
    """One store's failure does not keep results from the others."""
    failures = []
    for uploader in uploaders:
        try:
            uploader.finish()
        except StorageError as error:
            failures.append(error)
    return failures


def _open(launch: Launch, plan: Plan) -> ExperimentWriter:
    if launch.folder:
        if there := remote.remote_of(launch.folder):
            remote.fetch(there)
        elif facts := remote.copy_facts(launch.folder):
            remote.note_copy(launch.folder, facts["address"], facts["driver"], is_origin=True)
            notify(f"This is the local copy of {facts['address']}. Nothing is uploaded unless you resume that address.")
        return ExperimentWriter(launch.folder)
    name = launch.folder_name if launch.spec.name else plan.folder.name
    header: dict[str, object] = {
        "name": name,
        "id": secrets.token_hex(3)[:5],
        "settings": launch.spec.stored_settings(),
    }
    header |= {"horizon": plan.horizon}
    return ExperimentWriter.create(launch.spec.storage, name, header)
