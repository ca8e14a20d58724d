"""What `foreach_env`, `env_task_fn` and callbacks have set on an env, kept so that a new env can be given the same.

A new env first gets what was set before the episode in progress. While that episode is replayed, it gets each later
change at the step where it was made. At last, each changed attribute gets the value that it had when it was saved.
"""

import contextlib
import enum
import random
from collections.abc import Iterable
from typing import Any

import numpy as np

from covey.common import secrets
from covey.common.notices import notify
from covey.common.wording import listed
from covey.envs.attributes import Fingerprint, Path, ShallowFingerprint, path_text, put, value_at
from covey.store import live_state
from covey.store.state import State

TASK: Path = ()  # the path of what get_task() returns and set_task() takes
MOST_STEPS = 10_000  # of one episode, at which changes are kept
MOST_ITEMS_AT_RESET = 1_000  # of a value that is copied at every reset, since the env may itself have changed it
_NO_SUCH_VALUE = (LookupError, TypeError, AttributeError)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)  # a snapshot has those
_Values = dict[Path, tuple[Any, bool]]  # each value as it is stored, and whether it is to be put in place


class Setup(enum.Enum):
    """Whether code runs within on_algorithm_init, which on a resume follows the restore and must not undo it."""

    NO = enum.auto()
    NEW = enum.auto()  # for the first time, or under another config
    REPEATED = enum.auto()  # under the config of the checkpoint that has just been restored


class Watch:
    """An env as it is before the user's code gets at it."""

    def __init__(self, changes: "EnvChanges", is_deep: bool) -> None:
        self.changes = changes
        self._recorded = changes.values_to_keep(Setup.REPEATED) if changes.is_replaying else {}
        self._fingerprint = Fingerprint(changes.env) if is_deep else ShallowFingerprint(changes.env)
        self.task = changes.task()

    def changed(self) -> dict[Path, bool]:
        """The paths whose values have changed since, each with whether that was in place."""
        paths: dict[Path, bool] = {}
        task = self.changes.task()
        if task is not self.task and not live_state.is_same(task, self.task):
            paths[TASK] = False
        return paths | self._fingerprint.changes()

    def undo(self) -> None:
        """After a hook in a replay. Its callback is in a later state than it was, so only the record is right."""
        self.changes.note_made_again(self.changed())
        self.changes.put_back(self._recorded)


class EnvChanges:
    """The changes to one env. With `follows_task`, a changed task is set again by the env's own `set_task`."""

    def __init__(self, env: object, name: str, follows_task: bool) -> None:
        self.env, self._name, self._follows_task = env, name, follows_task
        self._latest: _Values = {}  # as the user's code has left them
        self._before_episode: _Values = {}  # the same, when the episode in progress began
        self._at_reset: _Values = {}  # as the env had them then
        self._by_step: dict[int, _Values] = {}  # what was changed after so many steps of that episode
        self._after_setup: set[Path] = set()  # changed by something other than on_algorithm_init
        self._not_kept: set[str] = set()  # the names of values that are not data
        self._made_again: set[str] = set()  # those of them that callbacks have set during the replay
        self._to_replay: dict[int, _Values] | None = None

    @property
    def is_replaying(self) -> bool:
        return self._to_replay is not None

    def _task_holder(self) -> Any:
        layer = self.env if self._follows_task else None
        while layer is not None and not (hasattr(layer, "set_task") and hasattr(layer, "get_task")):
            layer = getattr(layer, "__dict__", {}).get("env")
        return layer

    def task(self) -> Any:
        """As it is stored, or None if the env tells none."""
        holder = self._task_holder()
        if holder is not None:
            with contextlib.suppress(Exception):  # a base class may leave get_task undefined
                return live_state.capture_value(holder.get_task())
        return None

    def record(self, paths: dict[Path, bool], step: int, old_task: Any = None, setup: Setup = Setup.NO) -> None:
        """Keep the values that are now at these paths. `step` is the length of the episode in progress."""
        values = {}
        with_secrets = [path for path in paths if self._holds_secret(path)]
        for path, (stored, in_place) in self._values(paths).items():
            is_loadable = in_place and isinstance(stored, dict) and stored["kind"] == "state_dict"
            if path not in with_secrets and (live_state.is_whole(stored) or is_loadable):
                values[path] = stored, in_place
            elif path == TASK or TASK not in paths:  # set_task makes its own objects again
                self._not_kept.add(path_text(path) if path else "task")
        if TASK in values and old_task is not None:
            self._before_episode.setdefault(TASK, (old_task, False))
        _update(self._latest, values)
        if values and len(self._by_step) < MOST_STEPS:
            _update(self._by_step.setdefault(step, {}), values)
        if setup is Setup.NO:
            self._after_setup.update(values)

    def _holds_secret(self, path: Path) -> bool:
        try:
            value = value_at(self.env, path)
        except _NO_SUCH_VALUE:
            return False
        if path == TASK or not isinstance(value, str | dict):
            return False
        secrets.note({path[-1]: value})
        if not secrets.are_noted():
            return False
        text = value if isinstance(value, str) else repr(value)
        return secrets.masked(text) != text

    def _values(self, paths: dict[Path, bool], most_items: float = np.inf) -> _Values:
        values: _Values = {}
        for path, in_place in paths.items():
            if path == TASK:
                values[path] = self.task(), False
                continue
            try:
                value = value_at(self.env, path)
            except _NO_SUCH_VALUE:
                continue
            if not isinstance(value, _GENERATORS) and _size(value) <= most_items:
                values[path] = live_state.capture_value(value), in_place
        return values

    def _current(self, paths: Iterable[Path], most_items: float = np.inf) -> _Values:
        return self._values({path: self._latest[path][1] for path in paths}, most_items)

    def _apply(self, values: _Values) -> None:
        for path, (stored, in_place) in values.items():
            if path == TASK:
                holder = self._task_holder()
                if holder is not None and not live_state.is_same(stored, self.task()):
                    holder.set_task(live_state.restore_value(stored, None))
                continue
            # What holds the value may be made only by a reset. If it is never there, `end_replay` says so.
            with contextlib.suppress(*_NO_SUCH_VALUE):
                current = value_at(self.env, path) if in_place else None
                if in_place or live_state.is_whole(stored):
                    put(self.env, path, live_state.restore_value(stored, current), in_place)

    def begin_episode(self) -> None:
        """Call this before each reset."""
        if self._latest and not self.is_replaying:
            self._before_episode, self._by_step = dict(self._latest), {}
            self._at_reset = self._current(self._latest, MOST_ITEMS_AT_RESET)

    def values_to_keep(self, setup: Setup) -> _Values:
        """Those that the code which is about to run must not change."""
        if setup is Setup.REPEATED:
            return self._current(self._latest)
        if setup is Setup.NEW:
            return self._current(path for path in self._latest if path in self._after_setup)
        return {}

    def put_back(self, values: _Values) -> None:
        self._apply(values)

    def note_made_again(self, paths: Iterable[Path]) -> None:
        self._made_again.update(map(path_text, paths))

    def move_to(self, env: object) -> None:
        """Give the changes to a new env, which takes the place of one that raised."""
        self.env = env
        self._apply(self._latest)

    def save(self) -> State | None:
        if not (self._latest or self._not_kept):
            return None
        return {
            "latest": _stored(self._latest),
            "before_episode": _stored(self._before_episode),
            "at_reset": _stored(self._at_reset),
            "by_step": [[step, _stored(values)] for step, values in self._by_step.items()],
            "current": _stored(self._current(self._latest)),
            "after_setup": [list(path) for path in self._latest if path in self._after_setup],
            "not_kept": sorted(self._not_kept),
        }

    def take_over(self, saved: State) -> None:
        """For a new env that goes on with a fresh episode."""
        self._load(saved)
        self._apply(self._latest)

    def _load(self, saved: State) -> None:
        self._latest, self._before_episode = _loaded(saved["latest"]), _loaded(saved["before_episode"])
        self._at_reset = _loaded(saved["at_reset"])
        self._by_step = {step: _loaded(values) for step, values in saved["by_step"]}
        self._after_setup = set(map(tuple, saved["after_setup"]))

    def begin_replay(self, saved: State | None) -> None:
        """For a new env. Until `end_replay`, nothing is recorded."""
        if saved:
            self._load(saved)
        self._to_replay = dict(self._by_step)
        self._apply(self._before_episode)

    def replay_reset(self) -> None:
        """Call this before the reset that begins the replayed episode."""
        self._apply(self._at_reset)

    def replay_step(self, step: int) -> None:
        """Call this before each replayed step, with the number of those before it."""
        if self._to_replay:
            self._apply(self._to_replay.pop(step, {}))

    def end_replay(self, saved: State | None) -> None:
        remaining, self._to_replay = self._to_replay or {}, None
        if not saved:
            return
        current = _loaded(saved["current"])
        for values in (*remaining.values(), current):
            self._apply(values)
        found = self._current(current)
        lost = set(saved["not_kept"]) - self._made_again
        lost.update(path_text(path) for path in current if path not in found)
        if lost:
            notify(
                f"The resume may not be exact: foreach_env or a callback had set {listed(sorted(lost))} on "
                f"{self._name}, which a checkpoint cannot hold. It takes numbers, text, arrays, lists and dicts, but "
                "no code and no secret. Set that again in on_checkpoint_loaded.",
                topic="env changes not restored",
            )


def _size(value: object) -> int:
    if isinstance(value, np.ndarray):
        return value.size
    if isinstance(value, list | tuple | dict | set):
        return len(value)
    if hasattr(value, "state_dict"):
        return MOST_ITEMS_AT_RESET + 1
    return 1


def _update(kept: _Values, values: _Values) -> None:
    """The newest come last, since they are applied in order. A value replaces those that lay within it."""
    for path, (stored, in_place) in values.items():
        was_in_place = kept.pop(path, (None, True))[1]
        if path != TASK:
            for inner in [other for other in kept if other[: len(path)] == path]:
                del kept[inner]
        kept[path] = stored, in_place and was_in_place


def _stored(values: _Values) -> list[list[Any]]:
    return [[list(path), stored, in_place] for path, (stored, in_place) in values.items()]


def _loaded(stored: list[list[Any]]) -> _Values:
    return {tuple(path): (value, in_place) for path, value, in_place in stored}
