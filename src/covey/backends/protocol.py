"""What every back end offers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from covey.common.notices import Notice
from covey.common.tracebacks import Failure

OutputSink = Callable[[str | None], None]  # takes printed text as it comes, from any thread, then None


@dataclass(frozen=True)
class Slot:
    """What a hosted object may use."""

    threads: int = 1
    devices: tuple[str, ...] | None = None  # the GPUs that it sees; None leaves that as it is here
    node: str = ""  # of a cluster; by default, this machine
    reserved: tuple[tuple[str, float], ...] = ()  # on that node, by resource


class Host(Protocol):
    """One hosted object. It has one request open at most, and each gets exactly one Reply."""

    def call(self, method: str, *args: Any) -> None: ...

    def release(self, reuse: bool) -> None:
        """Drop the object after its `close`, whose value is the Reply's. With `reuse`, its process serves again."""

    def kill(self) -> None:
        """End it without waiting for the open request, whose Reply is dropped."""


@dataclass(frozen=True)
class Reply:
    host: Host
    value: Any = None
    failure: Failure | None = None
    died: bool = False  # the host is gone, and takes no more requests
    notices: tuple[Notice, ...] = ()


class Backend(Protocol):
    def host(self, factory: Callable[..., Any], args: tuple[Any, ...], slot: Slot, output: OutputSink) -> Host:
        """Start hosting `factory(*args)`. The first Reply says that it exists."""

    def wait(self, seconds: float | None) -> Reply | None:
        """The next Reply, or None after `seconds` or a `wake`."""

    def wake(self) -> None:
        """Safe to call from a signal handler."""

    def close(self) -> None:
        """End everything that was started."""
