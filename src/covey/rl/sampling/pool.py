"""A set of logical workers, wherever they live. Results come back in worker order."""

import contextlib
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from covey.backends.protocol import Backend, Host, Reply, Slot
from covey.common.errors import EnvError, NodeLostError
from covey.common.notices import notify, pass_on
from covey.common.tracebacks import Failure
from covey.envs.changes import Setup
from covey.placement.layout import deal
from covey.rl.sampling.group import WorkerGroup
from covey.rl.sampling.recipe import Seen, WorkerRecipe
from covey.store.state import State

TICK_SECONDS = 0.5  # Windows delivers Ctrl-C only between waits


@dataclass(frozen=True)
class PoolLayout:
    processes: int = 1
    includes_own: bool = True  # whether this process is one of them
    threads: int = 1
    nodes: tuple[str, ...] = ()  # where the last of them live; the others are on this machine
    cpus_each: float = 1


class WorkerError(EnvError):
    """A failure in another process, carried here with its traceback."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(str(failure))
        self.failure = failure


@dataclass
class _Remote:
    indices: range
    slot: Slot
    host: Host
    deaths: int = 0
    deaths_in_a_row: int = 0
    owes_reply: bool = True


class WorkerPool:
    def __init__(
        self,
        recipe: WorkerRecipe,
        layout: PoolLayout,
        make_backend: Callable[[], Backend] | None,
        generation: int,
        saved: Mapping[int, State],
    ) -> None:
        self._recipe, self._generation = recipe, generation
        shares = [recipe.indices[share.start : share.stop] for share in deal(len(recipe.indices), layout.processes)]
        own = shares.pop(0) if layout.includes_own else None
        slots = [Slot(layout.threads)] * (len(shares) - len(layout.nodes))
        slots += [Slot(layout.threads, (), node, (("cpu", layout.cpus_each),)) for node in layout.nodes]
        self._backend = make_backend() if make_backend and shares else None
        self._own: WorkerGroup | None = None
        self._request: tuple[Any, ...] = ()
        self._own_part: list[Any] | None = None
        self.restarts = 0
        # By worker, what the user's code has set on its envs, for the replacement of a process that dies.
        self._env_changes = {index: changes_to_envs(own) for index, own in saved.items()}
        try:
            self._remotes = [_Remote(*pair, self._host(*pair, saved)) for pair in zip(shares, slots, strict=True)]
            self._own = WorkerGroup(recipe, own, generation, saved) if own else None
            self.only_group = None if self._remotes else self._own  # all the workers, if they are in this process
            self._gather()
        except BaseException:
            self.close()
            raise

    def _host(self, indices: range, slot: Slot, saved: Mapping[int, State]) -> Host:
        assert self._backend is not None
        theirs = {index: saved[index] for index in indices if index in saved}
        arguments = (self._recipe, indices, self._generation + self.restarts, theirs)
        return self._backend.host(WorkerGroup, arguments, slot, _print)

    def adopt(self, recipe: WorkerRecipe) -> list[Seen]:
        self._recipe = recipe
        return self.call("adopt", recipe)

    def apply(self, function: Callable[[Any], Any], setup: Setup) -> list[Any]:
        """Call the user's function with each worker."""
        answers = self.call("apply", function, setup)
        if self._remotes:
            self._env_changes = dict(zip(self._recipe.indices, self.call("env_changes"), strict=True))
        return answers

    def call(self, method: str, *args: Any) -> list[Any]:
        self.start(method, *args)
        return self.finish()

    def start(self, method: str, *args: Any) -> None:
        """Other processes begin at once. This one does its part in `finish`, unless it is told to before."""
        self._request, self._own_part = (), None
        while any(remote.owes_reply for remote in self._remotes):  # to a call that ended in an error
            with contextlib.suppress(WorkerError):
                self._gather()
        self._request = (method, *args)
        for remote in self._remotes:
            remote.host.call(*self._request)
            remote.owes_reply = True

    def do_own_part(self) -> None:
        if self._own and self._own_part is None:
            self._own_part = getattr(self._own, self._request[0])(*self._request[1:])

    def finish(self) -> list[Any]:
        self.do_own_part()
        return [*(self._own_part or ()), *(item for items in self._gather() for item in items)]

    def _gather(self) -> list[Any]:
        answers: dict[int, Any] = {}
        starting: set[int] = set()
        while any(remote.owes_reply for remote in self._remotes):
            assert self._backend is not None
            if not (reply := self._backend.wait(TICK_SECONDS)):
                continue
            pass_on(reply.notices)
            position, remote = next((at, r) for at, r in enumerate(self._remotes) if r.host is reply.host)
            remote.owes_reply = False
            if reply.failure and reply.failure.kind == NodeLostError.__name__:
                raise NodeLostError(reply.failure.message)  # going back to a checkpoint keeps the result the same
            if reply.died:
                self._replace(remote, reply)
                starting.add(position)
            elif reply.failure:
                raise WorkerError(reply.failure)
            elif position in starting and self._request:
                starting.remove(position)
                remote.host.call(*self._request)
                remote.owes_reply = True
            else:
                answers[position], remote.deaths_in_a_row = reply.value, 0
        return [answers[position] for position in sorted(answers)]

    def _replace(self, remote: _Remote, reply: Reply) -> None:
        assert reply.failure is not None
        remote.deaths += 1
        remote.deaths_in_a_row += 1
        self.restarts += 1
        first, last = remote.indices[0], remote.indices[-1]
        who = f"worker {first}" if first == last else f"workers {first} to {last}"
        who = f"evaluation {who}" if self._recipe.is_evaluation else who
        what = f"The process of {self._recipe.source.name}'s {who} ended"
        if refusal := self._recipe.why_not_restart(remote.deaths, remote.deaths_in_a_row):
            raise EnvError(f"{what}. {reply.failure.message} {refusal}") from WorkerError(reply.failure)
        notify(f"{what}, and was restarted on fresh episodes.\n{reply.failure}", topic="worker restarted")
        remote.host, remote.owes_reply = self._host(remote.indices, remote.slot, self._env_changes), True

    def close(self) -> None:
        own, self._own, backend, self._backend = self._own, None, self._backend, None
        try:
            if own:
                own.close()
        finally:
            if backend:
                backend.close()


def changes_to_envs(saved: State) -> State:
    """The part of a worker's state that says what the user's code has set on its envs."""
    return {key: saved[key] for key in ("env_changes", "parameters") if key in saved}


def _print(text: str | None) -> None:
    if text:
        sys.stdout.write(text)
