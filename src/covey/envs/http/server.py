"""The HTTP server. It runs in a thread of its own, and checks each request before its episode hears of it."""

import asyncio
import concurrent.futures
import hmac
import logging
import socket
import threading
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aiohttp import web

from covey.common import limits
from covey.common.errors import CoveyError
from covey.envs.http import messages
from covey.envs.http.address import BACKLOG, TOKEN_VARIABLE, is_loopback
from covey.envs.http.episodes import Episodes
from covey.envs.http.messages import Answer, RefusedError
from covey.envs.spaces import SpaceData, space_text
from covey.envs.turns import Lost, Turn

JSON = "application/json"
SHUTDOWN_SECONDS = 1.0  # for requests that are half sent
_WHY_STOPPED = {
    "training": "Training is over. The server is stopping, so this client can end.",
    "serving": "The server is stopping, so this client can end.",
}


@dataclass(frozen=True)
class Service:
    """What a server offers."""

    mode: str  # "training" or "serving"
    observation_space: SpaceData
    action_space: SpaceData
    episode_timeout: float
    submit: Callable[[Turn | Lost], None]  # called in the server's thread


class Server:
    """It answers on `sockets` from the moment that it is made, and closes them with itself."""

    def __init__(self, sockets: Sequence[socket.socket], token: str | None, service: Service) -> None:
        self._sockets, self._token, self._service = sockets, token, service
        self._closing: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), name="covey-http", daemon=True)
        self._thread.start()

    def require_running(self) -> None:
        if not self._thread.is_alive():
            raise CoveyError("The HTTP server has failed. Its error is printed above.")

    def close(self) -> None:
        if not self._closing.done():
            self._closing.set_result(None)
        self._thread.join()

    async def _run(self) -> None:
        service = self._service
        episodes = Episodes(service.submit, service.episode_timeout, _WHY_STOPPED[service.mode])
        self._actions = {"/start": episodes.start, "/step": episodes.step, "/abandon": episodes.abandon}
        application = web.Application(client_max_size=limits.REQUEST_BYTES + 1)
        application.router.add_route("*", "/{path:.*}", self._handle)
        # aiohttp would log a malformed request with its headers, and so with the token.
        silent = logging.Logger("covey.http", logging.CRITICAL + 1)
        runner = web.AppRunner(
            application, access_log=None, logger=silent, auto_decompress=False, shutdown_timeout=SHUTDOWN_SECONDS
        )
        await runner.setup()
        try:
            for own in self._sockets:
                await web.SockSite(runner, own, backlog=BACKLOG).start()
            await asyncio.wrap_future(self._closing)
            await episodes.stop()
        finally:
            await runner.cleanup()

    async def _handle(self, request: web.Request) -> web.Response:
        try:
            self._require_allowed(request)
            answer = await self._answer(request)
        except RefusedError as refused:
            answer = refused.answer
        except Exception as error:
            traceback.print_exc()
            answer = messages.refusal("server_error", f"The server raised {type(error).__name__}. See its output.")
        return web.Response(status=answer.status, body=answer.body, content_type=JSON)

    def _require_allowed(self, request: web.Request) -> None:
        if "Origin" in request.headers:
            raise RefusedError("forbidden", "Requests from web pages are refused. Send no Origin header.")
        if self._token:
            given = request.headers.get("Authorization", "")
            if not (given.isascii() and hmac.compare_digest(given, f"Bearer {self._token}")):
                raise RefusedError(
                    "unauthorized", f"Send the header 'Authorization: Bearer TOKEN' with the server's {TOKEN_VARIABLE}."
                )
        elif not is_loopback(_host_name(request.headers.get("Host", ""))):
            # A page whose own name has been pointed at this machine counts as being of the same origin.
            raise RefusedError("forbidden", "Without a token, the Host header must be localhost or a loopback address.")

    async def _answer(self, request: web.Request) -> Answer:
        if request.path != "/" and request.path not in self._actions:
            raise RefusedError("unknown_path", "The paths are /, /start, /step and /abandon.")
        method = "GET" if request.path == "/" else "POST"
        if request.method != method:
            raise RefusedError("wrong_method", f"{request.path} takes {method}.")
        if method == "GET":
            return self._about()
        return await self._actions[request.path](await _body_of(request))

    def _about(self) -> Answer:
        service = self._service
        return messages.answer(
            {
                "protocol": messages.PROTOCOL,
                "mode": service.mode,
                "observation_space": space_text(service.observation_space),
                "action_space": space_text(service.action_space),
                "episode_timeout": service.episode_timeout,
            }
        )


def _host_name(header: str) -> str:
    """Without the port, and without the brackets of an IPv6 address."""
    return header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]


async def _body_of(request: web.Request) -> bytes:
    # A browser sends this type to another origin only after asking for leave, which it never gets.
    if request.content_type != JSON or "Content-Encoding" in request.headers:
        raise RefusedError("not_json", f"Send JSON that is not compressed, with the header 'Content-Type: {JSON}'.")
    too_large = RefusedError("too_large", f"A body may have {limits.REQUEST_BYTES:,} bytes at most.")
    if (request.content_length or 0) > limits.REQUEST_BYTES:
        raise too_large
    try:
        return await request.read()
    except web.HTTPRequestEntityTooLarge:  # it came in chunks
        raise too_large from None
    except (ConnectionError, web.RequestPayloadError):
        raise RefusedError("bad_request", "The body broke off. Send the request again.") from None
