"""Joining a cluster that exists. covey never starts one."""

import atexit
import concurrent.futures
import json
import logging
import os
import socket
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from covey.backends.cluster.token import TICKET
from covey.common.errors import ConfigError, ResourceError
from covey.common.installed_ray import ray_spec
from covey.common.notices import notify

if TYPE_CHECKING:
    from covey.backends.cluster.monitor import ClusterMonitor

TESTED_RAY = "2.61"  # the monitor reads parts of Ray that are not public
CONNECT_SECONDS, JOIN_SECONDS = 5.0, 20.0
_TOKEN_ADVICE = (
    "Set RAY_AUTH_MODE=token, and give the cluster's token in RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token."
)


@dataclass(frozen=True)
class Connection:
    monitor: "ClusterMonitor"
    is_ours: bool  # else the user's own ray.init made it, and it outlasts covey.shutdown
    sends_code: bool
    excludes: tuple[str, ...]  # patterns for files that are not sent


current: Connection | None = None


def join(address: str, autoscale: bool, runtime_env: Mapping[str, Any] | None) -> None:
    global current
    if not ray_spec():
        raise ConfigError(
            f"Joining {address} needs Ray. Run: pip install ray (the extra covey[ray]), in the cluster's version."
        )
    if address != "auto":
        _require_listening(address)
    # By default Ray ends this process a minute after the head is lost, though it may have gone on without a cluster.
    os.environ.setdefault("RAY_gcs_rpc_server_reconnect_timeout_s", str(365 * 24 * 3600))
    import ray

    if not ray.__version__.startswith(f"{TESTED_RAY}."):
        notify(f"Clusters are tested with Ray {TESTED_RAY}, and this is {ray.__version__}. If they fail, install that.")
    from covey.backends.cluster.monitor import ClusterMonitor

    if is_ours := not ray.is_initialized():
        _connect(address, runtime_env)
    elif runtime_env or not _is_connected_to(address):
        raise ConfigError(
            f"ray.init has already joined {ray.get_runtime_context().gcs_address}. Give address='auto' and no "
            "runtime_env to use that connection, or call ray.shutdown() first."
        )
    atexit.register(leave)  # before Ray's own handler, which sleeps for half a second
    context = ray.get_runtime_context()
    sends_code = not context.runtime_env.get("working_dir")
    excludes = (runtime_env or context.runtime_env).get("excludes") or ()
    current = Connection(ClusterMonitor(context.gcs_address, autoscale), is_ours, sends_code, tuple(excludes))


def leave() -> None:
    global current
    connection, current = current, None
    if connection:
        import ray

        connection.monitor.close()
        if connection.is_ours:
            ray.shutdown()


def join_from_trial() -> dict[str, Any]:
    """Returns the ticket."""
    import ray

    ticket: dict[str, Any] = json.loads(os.environ[TICKET])
    if not ray.is_initialized():
        for inherited in ("RAY_JOB_ID", "RAY_RAYLET_PID"):  # which would make Ray take this for one of its workers
            os.environ.pop(inherited, None)
        _connect(ticket["address"], ticket["runtime_env"])
    return ticket


def _is_connected_to(address: str) -> bool:
    import ray

    return address == "auto" or address.rpartition(":")[2] == ray.get_runtime_context().gcs_address.rpartition(":")[2]


def _require_listening(address: str) -> None:
    host, _, port = address.rpartition(":")
    if "://" in address or not (host and port.isdecimal() and int(port) < 2**16):
        raise ConfigError(
            f"address must be the head's HOST:PORT, such as 10.0.0.1:6379, or 'auto'; got {address!r}. Ray Client "
            "and the dashboard's address do not work: run the script on one of the cluster's machines."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except OSError as error:
        raise ResourceError(
            f"No Ray cluster answers at {address}: {error.strerror or error}. covey starts none. Start one with "
            "`ray start --head`, or leave the address out to run on this machine."
        ) from None


def _connect(address: str, runtime_env: Mapping[str, Any] | None) -> None:
    """In a thread, since Ray would go on trying for minutes. That also keeps its signal handlers out."""
    import ray

    outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def init() -> None:
        try:
            options = {"runtime_env": dict(runtime_env)} if runtime_env else {}
            outcome.set_result(ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=init, daemon=True).start()
    if not concurrent.futures.wait([outcome], JOIN_SECONDS).done:
        raise ResourceError(
            f"{address} did not let covey join within {JOIN_SECONDS:g} s. Check that it is the head's own port, and "
            "that this machine is one of the cluster's nodes (`ray start --address ... --num-cpus 0` makes it one)."
        )
    if error := outcome.exception():
        if "authentication" in f"{type(error).__name__} {error}".lower():
            raise ResourceError(f"The cluster at {address} needs a token, and got none or a wrong one. {_TOKEN_ADVICE}")
        raise ResourceError(f"Cannot join the cluster at {address}: {error}")
