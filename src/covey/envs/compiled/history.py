"""The record of what `set_parameters` has changed in one compiled env."""

from collections.abc import Mapping
from typing import Any

from covey.store.state import State

MOST_CHANGES = 10_000  # that are kept for one episode


class ParameterHistory:
    """One env's changed parameters, with enough of their past to replay the episode in progress."""

    def __init__(self) -> None:
        self.current: dict[str, Any] = {}
        self.at_reset: dict[str, Any] = {}
        self.by_step: dict[int, dict[str, Any]] = {}  # the changes that came after so many steps of the episode
        self.steps = 0
        self.is_setting_up = False  # while on_algorithm_init runs
        self.after_setup: set[str] = set()  # the names that something else has changed

    def record(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
        for name in new:
            self.at_reset.setdefault(name, old[name])
        self.current.update(new)
        if not self.is_setting_up:
            self.after_setup.update(new)
        if len(self.by_step) < MOST_CHANGES:
            self.by_step.setdefault(self.steps, {}).update(new)

    def begin_episode(self) -> None:
        self.at_reset = dict(self.current)
        self.by_step = {}
        self.steps = 0

    def save(self) -> State:
        by_step = [[step, dict(changes)] for step, changes in self.by_step.items()]
        return {
            "current": dict(self.current),
            "at_reset": dict(self.at_reset),
            "by_step": by_step,
            "after_setup": sorted(self.after_setup),
        }

    @classmethod
    def load(cls, saved: State) -> "ParameterHistory":
        history = cls()
        history.current = dict(saved["current"])
        history.at_reset = dict(saved["at_reset"])
        history.by_step = {step: dict(changes) for step, changes in saved["by_step"]}
        history.after_setup = set(saved["after_setup"])
        return history
