"""Whether several copies of an env can exist at once, and wait side by side. Throw-away processes try it."""

import contextlib
import dataclasses
from collections.abc import Callable
from time import perf_counter

from covey.backends.aside import Aside, NoAnswerError
from covey.backends.protocol import Backend
from covey.common.errors import CoveyError
from covey.envs.probe import FEWEST_STEPS, Findings, Player, Probe, patience_after

FIRST_PATIENCE_SECONDS = 120.0  # for a simulator to start, while nothing tells how long that takes
LONGEST_PATIENCE_SECONDS = 600.0  # for a whole probe, which has its own limit on each step


class _Copy:
    """One env at a time."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._player: Player | None = None

    def begin(self, position: int) -> None:
        self.close()
        self._player = self._probe.new_player(position)

    def step(self) -> bytes:
        assert self._player is not None
        return self._probe.one_step(self._player)

    def why_not_in_threads(self) -> str:
        return self._probe.why_not_in_threads()

    def close(self) -> None:
        player, self._player = self._player, None
        if player:
            player.close()


def tried_apart(probe: Probe, findings: Findings, make_backend: Callable[[], Backend], wants_threads: bool) -> Findings:
    """The probe's own findings, completed where they raise a question. No env of its kind may be open."""
    if findings.conflict:
        only_one = _why_only_one(probe, make_backend)
        return dataclasses.replace(findings, only_one=only_one, not_in_threads="they cannot share a process")
    if wants_threads and findings.waits and not findings.is_vector:
        return dataclasses.replace(findings, not_in_threads=_why_not_in_threads(probe, make_backend))
    return findings


def _why_only_one(probe: Probe, make_backend: Callable[[], Backend]) -> str:
    """Why not even two processes can each have one of these envs. Empty if they can, or if one alone fails too."""
    with contextlib.suppress(CoveyError), Aside(make_backend(), _Copy, probe) as first:
        started = perf_counter()
        alone = _trace(first, FEWEST_STEPS)
        patience = patience_after(perf_counter() - started)
        with Aside(make_backend(), _Copy, probe) as second:
            together = _trace(first, 1)
            try:
                second.ask(patience, "begin", 1)
                for _ in range(FEWEST_STEPS):
                    second.ask(patience, "step")
            except NoAnswerError as error:
                return f"a second one failed: {str(error).rpartition(' raised ')[2].rstrip('.')}"
            with contextlib.suppress(NoAnswerError):
                together += [first.ask(patience, "step") for _ in range(FEWEST_STEPS - 1)]
        if together != alone and _trace(first, FEWEST_STEPS) == alone:
            return "a second one disturbed the first, even from another process"
    return ""


def _trace(copy: Aside, steps: int) -> list[bytes]:
    copy.ask(FIRST_PATIENCE_SECONDS, "begin", 0)
    return [copy.ask(FIRST_PATIENCE_SECONDS, "step") for _ in range(steps)]


def _why_not_in_threads(probe: Probe, make_backend: Callable[[], Backend]) -> str:
    """Not in this process, since threads that share a connection by mistake may leave it broken or stuck."""
    try:
        with Aside(make_backend(), _Copy, probe) as copy:
            return str(copy.ask(LONGEST_PATIENCE_SECONDS, "why_not_in_threads"))
    except CoveyError:
        return "they crashed or hung when that was tried"
