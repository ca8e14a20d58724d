"""Tasks and actors are Ray Core's own. This only starts Ray when one is first needed, and hands it our references."""

import functools
import inspect
import json
import logging
import os
import pickle
import threading
import weakref
from typing import Any

from covey.backends.cluster import connection
from covey.backends.cluster.token import TICKET
from covey.backends.references import Reference
from covey.common.errors import ConfigError
from covey.common.installed_ray import ray_spec

STARTED = "COVEY_RAY_CORE"  # how the processes that are started later find the same Ray

options: dict[str, Any] = {}  # from `init`, for the Ray that may be started
_is_ours = False
_starting = threading.Lock()
_stored: weakref.WeakKeyDictionary[Reference, Any] = weakref.WeakKeyDictionary()


def _ray() -> Any:
    if not ray_spec():
        raise ConfigError("Tasks and actors are Ray Core's own, and need Ray. Run: pip install 'covey[ray]'")
    import ray

    return ray


def start() -> Any:
    """Returns the module `ray`, connected."""
    global _is_ours
    ray = _ray()
    with _starting:
        if ray.is_initialized():
            return ray
        if TICKET in os.environ:
            connection.join_from_trial()
        elif STARTED in os.environ:
            ray.init(**json.loads(os.environ[STARTED]), logging_level=logging.ERROR, log_to_driver=False)
        else:
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            ray.init("local", **{"include_dashboard": False, "logging_level": logging.ERROR} | options)
            context, _is_ours = ray.get_runtime_context(), True
            os.environ[STARTED] = json.dumps({"address": context.gcs_address, "namespace": context.namespace})
    return ray


def stop() -> None:
    global _is_ours
    if _is_ours:
        _is_ours = False
        del os.environ[STARTED]
        _stored.clear()
        _ray().shutdown()


def _for_ray(argument: Any) -> Any:
    if not isinstance(argument, Reference):
        return argument
    if argument not in _stored:
        _stored[argument] = start().put(argument.value())
    return _stored[argument]


class _Callable:
    """One of Ray's objects that has `remote` and `options`."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def remote(self, *args: Any, **kwargs: Any) -> Any:
        ray = start()
        made = self._inner.remote(*map(_for_ray, args), **{name: _for_ray(value) for name, value in kwargs.items()})
        return _Actor(made) if isinstance(made, ray.actor.ActorHandle) else made

    def options(self, **options: Any) -> "_Callable":
        return _Callable(self._inner.options(**options))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._inner(*args, **kwargs)  # Ray says what to write instead

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._inner, name)


class _Remote(_Callable):
    """A decorated function or class. A module may hold one that a run never calls, so Ray is not even imported."""

    def __init__(self, target: Any, options: dict[str, Any]) -> None:
        self._target, self._options = target, options
        self.__name__, self.__doc__ = getattr(target, "__name__", "remote"), target.__doc__

    @functools.cached_property
    def _inner(self) -> Any:
        return (_ray().remote(**self._options) if self._options else _ray().remote)(self._target)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Remote, (None, self._options), {"_target": self._target}  # the target may refer to this object


class _Actor:
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._handle, name)
        return _Callable(found) if hasattr(found, "remote") else found

    def __reduce__(self) -> tuple[Any, ...]:
        return _connected_actor, (pickle.dumps(self._handle),)


def _connected_actor(pickled: bytes) -> _Actor:
    start()
    return _Actor(pickle.loads(pickled))


def remote(*args: Any, **options: Any) -> Any:
    """`ray.remote`, with or without options."""
    if len(args) == 1 and (inspect.isclass(args[0]) or callable(args[0])):
        return _Remote(args[0], options)
    if args:
        raise ConfigError("remote takes a function or a class, or options by name, as in remote(num_cpus=2).")
    return functools.partial(_Remote, options=options)


def wait(ray_waitables: list[Any], *, num_returns: int = 1, **options: Any) -> tuple[list[Any], list[Any]]:
    """`ray.wait`. A reference from `put` is always ready."""
    ready = [given for given in ray_waitables if isinstance(given, Reference)][:num_returns]
    if len(ready) < num_returns:
        of_ray = [given for given in ray_waitables if not isinstance(given, Reference)]
        ready += start().wait(of_ray, num_returns=num_returns - len(ready), **options)[0]
    return [one for one in ray_waitables if one in ready], [one for one in ray_waitables if one not in ready]


def get_actor(name: str, namespace: str | None = None) -> Any:
    return _Actor(start().get_actor(name, namespace))


def kill(actor: Any, *, no_restart: bool = True) -> None:
    start().kill(actor._handle if isinstance(actor, _Actor) else actor, no_restart=no_restart)


def gpu_ids() -> list[Any]:
    return list(_ray().get_gpu_ids()) if "RAY_RAYLET_PID" in os.environ else []
