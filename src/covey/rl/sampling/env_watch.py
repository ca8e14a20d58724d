"""Watching what the user's code does to a worker's envs, so that a resume or a restart can do the same."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from covey.envs.adapter import BaseAdapter
from covey.envs.changes import Setup, Watch
from covey.store.state import State


class EnvWatch:
    """`envs` is the worker's own list. `step_of` gives the length of an env's episode in progress, from its index."""

    def __init__(self, envs: Sequence[BaseAdapter], step_of: Callable[[int], int]) -> None:
        self._envs, self._step_of = envs, step_of
        self._function_watches: list[Watch] = []
        self._setup = Setup.NO
        self._hook: tuple[int, bool] | None = None  # while one runs: its env's index, and whether to look deep
        self._hook_watch: Watch | None = None

    @contextlib.contextmanager
    def of_function(self, setup: Setup) -> Iterator[None]:
        """Around a function from `foreach_env` and its like."""
        kept = [(env.changes, env.changes.values_to_keep(setup)) for env in self._envs]
        self._setup = setup
        self._begin_function()
        try:
            yield
        finally:
            for changes, values in kept:
                changes.put_back(values)
            self._end_function()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Around episodes that such a function plays, since what the envs do to themselves is no change."""
        self._end_function()
        try:
            yield
        finally:
            self._begin_function()

    def _begin_function(self) -> None:
        self._function_watches = [Watch(env.changes, is_deep=True) for env in self._envs]

    def _end_function(self) -> None:
        watches, self._function_watches = self._function_watches, []
        for index, watch in enumerate(watches):
            self._envs[index].changes.record(watch.changed(), self._step_of(index), watch.task, self._setup)

    def begin_hook(self, index: int, is_deep: bool) -> None:
        """Most hooks never ask for an env, so watching begins only with `note_access`."""
        self._hook = index, is_deep

    def note_access(self) -> None:
        if self._hook and not self._hook_watch:
            index, is_deep = self._hook
            env = self._envs[index if len(self._envs) > 1 else 0]  # a vector env has all slots
            self._hook_watch = Watch(env.changes, is_deep)

    def end_hook(self) -> None:
        watch, self._hook, self._hook_watch = self._hook_watch, None, None
        if watch is None:
            return
        if watch.changes.is_replaying:
            watch.undo()
            return
        paths = watch.changed()
        if paths:  # what the hook has changed on its episode's env, it may have changed on the others too
            for index, env in enumerate(self._envs):
                env.changes.record(paths, self._step_of(index), watch.task)

    def save(self) -> State:
        """To be merged into the worker's state."""
        changes = [env.changes.save() for env in self._envs]
        return {"env_changes": changes} if any(changes) else {}

    def _saved_by_env(self, saved: State) -> list[State | None]:
        changes: list[State | None] = saved.get("env_changes", [])
        return changes if len(changes) == len(self._envs) else [None] * len(self._envs)

    def take_over(self, saved: State) -> None:
        """For new envs that go on with fresh episodes."""
        for env, changes in zip(self._envs, self._saved_by_env(saved), strict=True):
            if changes:
                env.changes.take_over(changes)

    def begin_replay(self, saved: State) -> None:
        """For new envs, before they are brought back to where `saved` was taken."""
        for env, changes in zip(self._envs, self._saved_by_env(saved), strict=True):
            env.changes.begin_replay(changes)

    def end_replay(self, saved: State) -> None:
        for env, changes in zip(self._envs, self._saved_by_env(saved), strict=True):
            env.changes.end_replay(changes)
