"""What envs ask of the worker that holds them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from covey.common.arrays import Array
from covey.common.errors import CoveyError, EnvError
from covey.common.notices import notify
from covey.common.tracebacks import describe_failure
from covey.common.watchdog import Watchdog
from covey.envs.batch.slot import BaseSlot
from covey.envs.observations import BadValueError


@dataclass
class Owner:
    label: str  # for messages
    make_env: Callable[[int, bool], Any]  # from the slot, and whether it replaces one that raised
    watchdog: Watchdog
    identity: Callable[[], object]
    draw_seed: Callable[[], int]
    global_state: Callable[[], Array | None]  # to keep with an episode that begins
    why_not_restart: Callable[[int, int], str]  # from the faults in all, and those in a row
    note_crash: Callable[[int], None]  # called with the slot, while that still holds the episode that crashed
    default_limit: int | None = None  # of an episode's steps, where the env has none
    restarts: int = 0
    faults_in_a_row: int = 0

    def where(self, slot: BaseSlot[Any]) -> str:
        return f"{self.label}, env {slot.index}, step {slot.length} of episode {slot.episodes_begun}"

    def located(self, slot: BaseSlot[Any], error: BadValueError) -> EnvError:
        return EnvError(f"{slot.env.name} ({self.where(slot)}): {error}.")

    def replace_env(self, slot: BaseSlot[Any], error: BaseException, envs: list[Any]) -> None:
        """Give the slot a new env in the place of one that raised `error`, or raise if that cannot help."""
        if isinstance(error, BadValueError):
            raise self.located(slot, error) from None
        if isinstance(error, CoveyError):
            raise error
        self.restarts += 1
        self.faults_in_a_row += 1
        what = f"{slot.env.name} raised {type(error).__name__}: {error} ({self.where(slot)})"
        if refusal := self.why_not_restart(self.restarts, self.faults_in_a_row):
            raise EnvError(f"{what}. {refusal}") from error
        notify(f"{what}. It was restarted on fresh episodes.\n{describe_failure(error)}", topic="env restarted")
        self.note_crash(slot.index)
        self.watchdog.feed()
        changes = slot.env.changes
        envs.pop(slot.index).close()
        with self.watchdog.paused():
            envs.insert(slot.index, self.make_env(slot.index, True))
        slot.attach(envs[slot.index], self.default_limit)
        slot.env.changes = changes
        changes.move_to(slot.env.env)
