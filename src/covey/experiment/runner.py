"""The object that a back end hosts for each trial."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import cast

from covey.common import identity, secrets
from covey.common.nested import Config
from covey.experiment.protocol import StayingTrainee, Step, Trainee, TrialContext
from covey.placement import machine
from covey.store import pickles
from covey.store.values import plain_metrics

_running: list[TrialContext] = []
_lent_cpus: list[int] = []
closers: list[Callable[[], object]] = []  # called when the trial ends


def current_trial() -> TrialContext | None:
    """The trial that this process is running, if any."""
    return _running[-1] if _running else None


def lent_cpus() -> int:
    """Idle CPUs that the trial may use during this step, besides its own."""
    return sum(_lent_cpus)


class TrialRunner:
    """While it lives, the trial's share is all the machine that code in this process sees."""

    def __init__(
        self, create: Callable[[Config, TrialContext], Trainee], config: Config, context: TrialContext
    ) -> None:
        self._outer_overrides, grant = machine.overrides, context.grant
        machine.overrides = machine.Overrides(
            max(1, grant.cpus), len(grant.devices), None, grant.custom, "the trial's share", machine.is_local_mode()
        )
        _running.append(context)
        identity.borrowed.append(context.key)
        secrets.note(config)
        if context.is_trusted and context.restore_from:
            pickles.trusted_folders.add(context.restore_from)
        self._outer_folder = Path.cwd() if context.changes_folder else None
        if self._outer_folder:
            os.environ["TUNE_ORIG_WORKING_DIR"] = str(self._outer_folder)
            os.chdir(context.folder)
        try:
            self._trainee = create(context.spellings.applied_to(config), context)
        except BaseException:
            self._leave()
            raise

    def step(self, lent_cpus: int = 0) -> Step:
        _lent_cpus[:] = [lent_cpus]
        step = self._trainee.step()
        if step.result is None:
            return step
        return dataclasses.replace(step, result=plain_metrics(step.result))

    def go_on(self, config: Config, context: TrialContext) -> None:
        """After a pause, with the same share of the machine."""
        _running[-1] = context
        if context.is_trusted and context.restore_from:
            pickles.trusted_folders.add(context.restore_from)
        cast(StayingTrainee, self._trainee).go_on(context.spellings.applied_to(config), context)

    def save(self, folder: Path) -> None:
        self._trainee.save(folder)

    def close(self) -> None:
        try:
            self._trainee.close()
            while closers:
                closers.pop()()
        finally:
            self._leave()

    def _leave(self) -> None:
        machine.overrides = self._outer_overrides
        _running.pop()
        identity.borrowed.pop()
        _lent_cpus.clear()
        if self._outer_folder:
            os.chdir(self._outer_folder)
