"""Where a server listens, and whom it lets in."""

import importlib.util
import ipaddress
import os
import re
import socket
from dataclasses import dataclass
from typing import Any

from covey.common import limits
from covey.common.arguments import positive_number, whole_number
from covey.common.errors import ConfigError
from covey.common.wording import brief

TOKEN_VARIABLE = "COVEY_HTTP_TOKEN"
SHORTEST_TOKEN = 16
LOOPBACK, USUAL_PORT, USUAL_TIMEOUT = "127.0.0.1", 9900, 600.0
BACKLOG = 1024


def is_loopback(host: str) -> bool:
    """No name is looked up, since a web page's own name can be made to point here."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def checked(cls, host: Any, port: Any, least_port: int = 1) -> "Address":
        if not (isinstance(host, str) and host):
            raise ConfigError(f"host must be an address such as '{LOOPBACK}' or '0.0.0.0'; got {brief(host)}.")
        return cls(host, whole_number("port", port, least_port, 65_535))

    @property
    def url(self) -> str:
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"

    def token(self) -> str | None:
        """It comes from the environment alone, so that no config, result or command line holds it."""
        token = os.environ.get(TOKEN_VARIABLE)
        if token is None and is_loopback(self.host):
            return None
        if token is None or not re.fullmatch(rf"[!-~]{{{SHORTEST_TOKEN},}}", token):
            cause = f"Other machines can reach host={self.host!r}" if token is None else "The token is not usable"
            raise ConfigError(
                f"{cause}. Set the environment variable {TOKEN_VARIABLE} to {SHORTEST_TOKEN} or more ASCII characters "
                'without spaces, such as those of: python -c "import secrets; print(secrets.token_hex())"'
            )
        return token

    def listen(self) -> socket.socket:
        """Raises for whatever would keep a server from running here."""
        self.token()
        if importlib.util.find_spec("aiohttp") is None:
            raise ConfigError("The HTTP server needs aiohttp. Run: pip install 'covey[http]'")
        host = LOOPBACK if self.host.lower() == "localhost" else self.host
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            return socket.create_server((host, self.port), family=family, backlog=BACKLOG)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such host"
            raise ConfigError(
                f"covey cannot listen on {self.url}: {cause}. End the program that uses the port, or choose another "
                "port or host."
            ) from None


def checked_timeout(seconds: Any) -> float:
    timeout = positive_number("episode_timeout", seconds)
    if timeout > limits.EPISODE_TIMEOUT:
        raise ConfigError(f"episode_timeout is {timeout:g} seconds, over the limit of 30 days. Lower it.")
    return timeout
