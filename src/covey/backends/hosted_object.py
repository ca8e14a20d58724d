"""The hosted object's side of a back end: turning requests into outcomes."""

from collections.abc import Callable
from typing import Any

from covey.common import notices
from covey.common.tracebacks import Failure, describe_failure

Outcome = tuple[Any, Failure | None, tuple[notices.Notice, ...]]


class HostedObject:
    """Holds one object at a time."""

    def __init__(self) -> None:
        self._object: Any = None

    def create(self, factory: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._object = factory(*args)

    def call(self, method: str, args: tuple[Any, ...]) -> Any:
        return getattr(self._object, method)(*args)

    def release(self) -> Any:
        hosted_object, self._object = self._object, None
        return None if hosted_object is None else hosted_object.close()


def attempt(request: Callable[[], Any]) -> Outcome:
    with notices.collecting() as collected:
        try:
            return request(), None, tuple(collected)
        except (Exception, SystemExit) as error:
            return None, describe_failure(error), tuple(collected)
