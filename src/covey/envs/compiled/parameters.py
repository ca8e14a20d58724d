"""Keeping what `set_parameters` has changed over checkpoints and restarts.

Only changed parameters are kept. The others come from the constructor, whose env_config may differ after a restore,
as it does when PBT has mutated it.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from covey.envs.adapter import BaseAdapter
from covey.envs.compiled.history import ParameterHistory
from covey.store.state import State

if TYPE_CHECKING:
    from covey.envs.compiled.env import Core


def copy_parameters(donor: State, heir: State) -> None:
    """Change one worker's saved state so that its envs have the donor's changes once their episodes are replayed."""
    histories = dict(heir.get("parameters", ()))
    for index, theirs in donor.get("parameters", ()):
        ours = histories.get(index) or ParameterHistory().save()
        after_setup = sorted({*ours["after_setup"], *theirs["after_setup"]})
        histories[index] = ours | {"current": ours["current"] | theirs["current"], "after_setup": after_setup}
    if histories:
        heir["parameters"] = [[index, history] for index, history in histories.items()]


class ParameterKeeper:
    """Keeps the changed parameters of one worker's envs. It does nothing for envs that are not compiled."""

    def __init__(self) -> None:
        self._cores: dict[int, Core] = {}

    def watch(self, envs: Sequence[BaseAdapter]) -> None:
        """Call this once the envs are made. What has been set until then counts as the constructor's."""
        for index, env in enumerate(envs):
            if env.is_compiled:
                self._cores[index] = env.unwrapped._core
                self._cores[index].history = ParameterHistory()

    def hand_over(self, index: int, replacement: BaseAdapter) -> None:
        """Give an env the changes of the one that it replaces."""
        if index in self._cores and replacement.is_compiled:
            core = replacement.unwrapped._core
            core.history = self._cores[index].history
            core.restore_parameters(core.history.current)
            self._cores[index] = core

    @contextlib.contextmanager
    def setting_up(self, is_repeated: bool) -> Iterator[None]:
        """Around on_algorithm_init, which follows a restore and must not undo it.

        If it `is_repeated` under the checkpoint's own config, all restored values stay. Under another config, it may
        give new values to the parameters that only it has set.
        """
        kept = []
        for core in self._cores.values():
            history = core.history
            history.is_setting_up = True
            names = history.current if is_repeated else history.after_setup
            kept.append((core, {name: history.current[name] for name in names if name in core.parameters._fields}))
        try:
            yield
        finally:
            for core, values in kept:
                undone = {name: value for name, value in values.items() if core.history.current[name] is not value}
                if undone:
                    core.change_parameters(undone)
                core.history.is_setting_up = False

    def save(self) -> State:
        """To be merged into the worker's state."""
        histories = [[index, core.history.save()] for index, core in self._cores.items() if core.history.current]
        if not histories:
            return {}
        return {"parameters": histories}

    def load(self, saved: State) -> None:
        """From the worker's state."""
        for core, history in self._histories(saved):
            core.restore_parameters(history.current)
            core.history = history

    @contextlib.contextmanager
    def replaying(self, saved: State) -> Iterator[None]:
        """Like `load`, but episodes that are replayed meanwhile see each change at the step where it was made."""
        histories = self._histories(saved)
        for core, history in histories:
            core.replayed = history
        try:
            yield
        finally:
            for core, history in histories:
                core.restore_parameters(history.current)
                history.steps = core.history.steps
                core.history, core.replayed = history, None

    def _histories(self, saved: State) -> "list[tuple[Core, ParameterHistory]]":
        return [
            (self._cores[index], ParameterHistory.load(history))
            for index, history in saved.get("parameters", ())
            if index in self._cores
        ]
