"""Env creators registered by name, and carrying them and Gymnasium's registry to other processes."""

import dataclasses
import functools
import pickle
import sys
import warnings
from collections.abc import Callable
from typing import Any

from covey.common.errors import ConfigError

creators: dict[str, Callable[..., Any]] = {}


def register_env(name: str, env_creator: Callable[..., Any]) -> None:
    """Make `env=name` mean `env_creator(env_config)`, in this process and in every worker."""
    if not isinstance(name, str) or not callable(env_creator):
        raise ConfigError(
            f"register_env takes a name and a function that makes the env; got {name!r} and a "
            f"{type(env_creator).__name__}. For example: register_env('mine', lambda config: MyEnv(config))."
        )
    creators[name] = env_creator


def snapshot() -> Callable[[], None]:
    """A picklable function that gives another process this one's registrations."""
    specs = dict(sys.modules["gymnasium"].registry) if "gymnasium" in sys.modules else {}
    return functools.partial(
        _install,
        {name: _Packed(name, creator) for name, creator in creators.items()},
        {name: _packed_spec(spec) for name, spec in specs.items()},
    )


class _Packed:
    """A creator that is unpacked when first called, so that one which cannot travel troubles only its own users."""

    def __init__(self, name: str, creator: Callable[..., Any]) -> None:
        from covey.common import pickling

        self._packed: bytes | str
        try:
            self._packed = pickling.pack(creator)
        except Exception as error:
            self._packed = (
                f"The env {name!r} cannot be sent to a worker process: {error}. Create such objects inside the "
                "env's __init__, or run in one process with covey.init(local_mode=True)."
            )

    @functools.cached_property
    def creator(self) -> Callable[..., Any]:
        if isinstance(self._packed, str):
            raise ConfigError(self._packed)
        creator: Callable[..., Any] = pickle.loads(self._packed)
        return creator

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.creator(*args, **kwargs)


def unpacked(creator: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(creator, _Packed):
        creator = creator.creator
    return creator


def _packed_spec(spec: Any) -> Any:
    entry_point = spec.entry_point
    if isinstance(entry_point, str) and entry_point.startswith("__main__:"):
        entry_point = getattr(sys.modules["__main__"], entry_point.partition(":")[2], entry_point)
    return dataclasses.replace(spec, entry_point=_Packed(spec.id, entry_point)) if callable(entry_point) else spec


def _install(named: dict[str, Callable[..., Any]], specs: dict[str, Any]) -> None:
    creators.update(named)
    if specs:
        import gymnasium

        gymnasium.registry.update(specs)
        # Importing a module that registers its envs is no mistake here: it is the same registration again.
        warnings.filterwarnings("ignore", message=".*Overriding environment")
