"""RLlib's way to ask for a server: a function under `input_` that returns a `PolicyServerInput` for each worker."""

import dataclasses
import types
from collections.abc import Iterator
from typing import Any

from covey.common import limits
from covey.common.arguments import whole_number
from covey.common.errors import OptionError
from covey.common.nested import Config
from covey.common.wording import brief, listed
from covey.compat.ray import ray_names
from covey.envs.http.env import HTTP_ENV, HttpEnv, env_config_of
from covey.store.values import Code

EPISODE_TIMEOUT = 3600.0  # RLlib has none, so scripts cannot set it


@dataclasses.dataclass(frozen=True)
class IOContext:
    """What the function under `input_` gets."""

    config: Config
    worker_index: int
    worker: Any  # it has only `num_workers` and `worker_index`


class PolicyServerInput:
    """Says where to listen. Training starts the server, which speaks the JSON protocol of docs/http.md."""

    def __init__(self, ioctx: IOContext, address: str, port: int, idle_timeout: float | None = None) -> None:
        self.address, self.port, self.idle_timeout = address, port, idle_timeout


def is_input_maker(name: str, value: Any) -> bool:
    """Whether an option's value may be a function that makes a server. A stored config has only its name."""
    return name in ("input", "input_") and (callable(value) or isinstance(value, Code))


def apply_server_input(given: Config, usual_workers: int) -> Iterator[str]:
    """Put the clients in the place of the env, if the config asks for a server. Yields notices."""
    makers = [given.pop(name) for name in list(given) if is_input_maker(name, given[name])]
    if not makers:
        return
    spaces = given.pop("observation_space", None), given.pop("action_space", None)
    if isinstance(makers[0], Code):  # which is enough to act, but not to train
        return
    servers = _servers(makers[0], given, given.get("num_workers", usual_workers))
    if given.get("env") is not None or given.get("env_config") or any(space is None for space in spaces):
        raise OptionError(
            "A PolicyServerInput takes the place of the env. Write environment(env=None, observation_space=..., "
            "action_space=...), without an env_config.",
            "env",
        )
    if len(hosts := {server.address for server in servers}) > 1:
        raise OptionError(f"Every PolicyServerInput must have the same address; got {listed(sorted(hosts))}.", "input")
    if any(server.idle_timeout is not None for server in servers):
        yield "PolicyServerInput's idle_timeout has no effect: no worker ever waits for another's clients."
    port, *more_ports = dict.fromkeys(server.port for server in servers)
    host = servers[0].address or "0.0.0.0"  # as for Python's own servers
    env = HttpEnv(*spaces, port=port, host=host, episode_timeout=EPISODE_TIMEOUT)
    # One worker listens on the ports of all.
    given.update(env=HTTP_ENV, env_config=env_config_of(env, more_ports), num_workers=0)


def _servers(maker: Any, config: Config, workers: Any) -> list[PolicyServerInput]:
    """Those of the workers that would sample."""
    workers, servers = whole_number("num_workers", workers, 0, limits.WORKERS), []
    for index in range(1, workers + 1) if workers else [0]:
        made = maker(IOContext(config, index, types.SimpleNamespace(num_workers=workers, worker_index=index)))
        if isinstance(made, PolicyServerInput):
            servers.append(made)
        elif made is not None:
            raise OptionError(
                f"input_ gave {brief(made)}, and of RLlib's readers covey has only PolicyServerInput. To learn from a "
                "data set, give its path to an algorithm such as IQL or BC, or give it as warm_start.",
                "input",
            )
    if not servers:
        raise OptionError("input_ gave None for every worker. Return a PolicyServerInput for one at least.", "input")
    return servers


__getattr__ = ray_names.fallback(__name__)
