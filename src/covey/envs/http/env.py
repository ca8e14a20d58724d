"""What stands in the place of an env when the episodes come from HTTP clients."""

import contextlib
import math
import queue
import socket
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from covey.common import limits
from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.envs.http.address import LOOPBACK, USUAL_PORT, USUAL_TIMEOUT, Address, checked_timeout
from covey.envs.spaces import (
    SpaceData,
    gymnasium_space,
    is_numeric,
    leaf_shape,
    leaves,
    observation_data,
    parts_of,
    space_data,
)
from covey.envs.turns import Lost, Turn, TurnEnv

if TYPE_CHECKING:
    from covey.envs.http.server import Server

HTTP_ENV = "covey/http"  # a config's `env`. Its `env_config` then holds the arguments of `Clients`
NOT_PLAYABLE = (
    "An HttpEnv's episodes are run by its clients, so covey cannot play any itself. Only covey.fit and experiment "
    "files take one. To judge the policy, run the clients against `covey serve`, or give an env with the same spaces."
)


@dataclass(frozen=True)
class HttpEnv:
    """Stands in the place of an env in `covey.fit`, for a simulator that runs its own loop in another program.

    covey then listens for clients, which send observations and rewards as JSON and get actions back.

    Attributes:
        observation_space: The Gymnasium space of what the clients observe.
        action_space: The Gymnasium space of the actions that they get.
        port: The TCP port to listen on.
        host: The address to listen on. Any but a loopback one needs a token in the variable `COVEY_HTTP_TOKEN`.
        episode_timeout: The seconds for which an episode may stay silent before it is dropped.
    """

    observation_space: Any
    action_space: Any
    _: KW_ONLY
    port: int = USUAL_PORT
    host: str = LOOPBACK
    episode_timeout: float = USUAL_TIMEOUT


def env_config_of(env: HttpEnv, more_ports: Sequence[int] = ()) -> Config:
    observed = observation_data(env.observation_space, "observation_space")
    acted = space_data(env.action_space, "action_space")
    for role, space in (("observation_space", observed), ("action_space", acted)):
        _require_text_keys(space, role)
    # Each value takes a digit and a comma at least.
    values = sum(math.prod(leaf_shape(leaf)) for _, leaf in leaves(observed) if is_numeric(leaf))
    advice = "No request could hold that. Send a smaller observation."
    limits.require_within("The number of values in an observation", values, limits.REQUEST_BYTES // 2, advice)
    return {
        "observation_space": observed,
        "action_space": acted,
        "host": env.host,
        "ports": [Address.checked(env.host, port).port for port in (env.port, *more_ports)],
        "episode_timeout": checked_timeout(env.episode_timeout),
    }


def _require_text_keys(space: SpaceData, role: str) -> None:
    for key in space.get("keys", ()):
        if not isinstance(key, str):
            raise ConfigError(f"{role} has the key {key!r}, but the keys of a JSON object are text. Use {str(key)!r}.")
    for part in [space["item"]] if "item" in space else parts_of(space).values():
        _require_text_keys(part, role)


class Clients(TurnEnv):
    """The clients of an `HttpEnv`, made from its stored form."""

    why_not_played = NOT_PLAYABLE

    def __init__(
        self, observation_space: SpaceData, action_space: SpaceData, host: str, ports: list[int], episode_timeout: float
    ) -> None:
        self.observation_space, self.action_space = gymnasium_space(observation_space), gymnasium_space(action_space)
        self.spaces = observation_space, action_space
        self.addresses = [Address.checked(host, port) for port in ports]
        self.episode_timeout = episode_timeout

    def open(self) -> "HttpInbox":
        return HttpInbox(self)


class HttpInbox:
    """It holds the ports at once, but answers only from the first `take`.

    A worker that is replaced before then, as when a checkpoint is restored, thus tells no client that training is over.
    """

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._waiting: queue.SimpleQueue[Turn | Lost] = queue.SimpleQueue()
        self._server: Server | None = None
        self._sockets: list[socket.socket] = []
        try:
            for address in clients.addresses:
                self._sockets.append(address.listen())
        except ConfigError:
            self.close()
            raise

    def take(self, most: int, seconds: float) -> list[Turn | Lost]:
        self._server = self._server or self._start()
        taken = []
        with contextlib.suppress(queue.Empty):
            taken.append(self._waiting.get(timeout=seconds))
            while len(taken) < most:
                taken.append(self._waiting.get_nowait())
        if not taken:
            self._server.require_running()
        return taken

    def _start(self) -> "Server":
        from covey.envs.http.server import Server, Service

        clients = self._clients
        service = Service("training", *clients.spaces, clients.episode_timeout, self._waiting.put)
        return Server(self._sockets, clients.addresses[0].token(), service)

    def close(self) -> None:
        if self._server:
            self._server.close()
        for own in self._sockets:
            own.close()
