"""`covey.init` and its companions. They say what covey takes the machine to be, or join a cluster."""

import collections
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from covey.backends import ray_core
from covey.backends.cluster import connection
from covey.common import limits, user_modules
from covey.common.arguments import positive_number, whole_number, without_effect
from covey.common.errors import ConfigError
from covey.common.installed_ray import is_redirected
from covey.common.notices import notify
from covey.common.wording import listed
from covey.placement import machine
from covey.placement.demand import parse_resources
from covey.placement.feasibility import amounts

INERT_ARGUMENTS = {
    **dict.fromkeys(
        ("include_dashboard", "dashboard_host", "dashboard_port", "include_webui", "webui_host"),
        "there is no dashboard",
    ),
    **dict.fromkeys(
        ("logging_level", "logging_format", "configure_logging", "logging_config"), "verbose sets how much covey prints"
    ),
    "log_to_driver": "each trial's first lines are shown, and the rest go to its output.log",
    **dict.fromkeys(
        ("_memory", "_redis_max_memory", "redis_max_memory", "_redis_password", "redis_password", "_node_ip_address"),
        "covey starts no Redis, and finds the memory and the address itself",
    ),
    **dict.fromkeys(
        (
            *("temp_dir", "plasma_directory", "huge_pages", "lru_evict", "_lru_evict", "driver_object_store_memory"),
            *("_driver_object_store_memory", "node_ip_address", "redis_port", "num_redis_shards", "redis_max_clients"),
        ),
        "it set up the services of an earlier Ray, and covey starts none",
    ),
}
CORE_ARGUMENTS = ("object_store_memory", "_temp_dir", "_plasma_directory", "_system_config", "namespace")


class Context(dict[str, Any]):
    """What `init` returns: Ray's dict of addresses, and a context manager that calls `shutdown`."""

    dashboard_url = None

    @property
    def address_info(self) -> dict[str, Any]:
        return dict(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        shutdown()

    def disconnect(self) -> None:
        shutdown()


def init(
    address: str | None = None,
    *,
    num_cpus: float | None = None,
    num_gpus: int | None = None,
    resources: Mapping[str, float] | None = None,
    memory: int | None = None,
    local_mode: bool = False,
    ignore_reinit_error: bool = False,
    autoscale: bool = False,
    runtime_env: Mapping[str, Any] | None = None,
    **others: Any,
) -> Context:
    """Override what is detected: CPUs, GPUs, free memory in bytes, and custom resources. Calling it is optional.

    With `address`, trials run on that Ray cluster. `autoscale` lets them wait for nodes that it does not have yet.

    With `local_mode`, trials run one at a time in this process, where `breakpoint()` works. A later call replaces
    an earlier one, so `ignore_reinit_error` is never needed. Inside a trial, the trial's share holds.
    """
    from covey.experiment.runner import current_trial

    address = address or (os.environ.get("RAY_ADDRESS") if is_redirected() else None)  # as `ray job submit` sets it
    address = None if address in ("local", "") else address
    for_core = {name: others.pop(name) for name in CORE_ARGUMENTS if name in others}
    local_only = {"num_cpus": num_cpus, "num_gpus": num_gpus, "resources": resources, "memory": memory}
    given = [name for name, value in (local_only | {"local_mode": local_mode or None}).items() if value is not None]
    if address is not None and given:
        raise ConfigError(f"A cluster's nodes say what they have, so {listed(given)} cannot be given with an address.")
    if address is None and autoscale:
        raise ConfigError("autoscale is for a cluster, and no address is given.")
    for text in without_effect("covey.init", others, INERT_ARGUMENTS, init.__kwdefaults__ or ()):
        notify(text)
    if given := [name for name, value in for_core.items() if value is not None]:
        notify(f"{listed(given)} will matter only if the script's own .remote() starts Ray: covey needs none.")
    if address is None and runtime_env:
        _apply_here(runtime_env)

    def take_effect() -> None:
        connection.leave()
        if address is not None:
            connection.join(str(address), autoscale, runtime_env)
        machine.overrides = machine.Overrides(
            cpus=None if num_cpus is None else whole_number("num_cpus", num_cpus, 1, limits.PROCESSORS),
            gpus=None if num_gpus is None else whole_number("num_gpus", num_gpus, 0, limits.PROCESSORS),
            memory=None if memory is None else int(positive_number("memory", memory)),
            custom=parse_resources(resources or {}, "covey.init(resources)"),
            local_mode=local_mode,
        )
        shared = {"num_cpus": num_cpus, "num_gpus": num_gpus, "resources": resources, "runtime_env": runtime_env}
        ray_core.options = {name: value for name, value in (shared | for_core).items() if value is not None}

    if current_trial() is None:
        user_modules.unless_cut_short(take_effect)
    return Context(address=address, gcs_address=address, node_ip_address="127.0.0.1", webui_url=None)


def _apply_here(runtime_env: Mapping[str, Any]) -> None:
    """Workers inherit this process's variables and import path."""
    os.environ.update({name: str(value) for name, value in (runtime_env.get("env_vars") or {}).items()})
    packages = [item for item in runtime_env.get("py_modules") or () if isinstance(item, str | os.PathLike)]
    folders = [Path(package).absolute().parent for package in packages]
    folders += [Path(runtime_env["working_dir"]).absolute()] if runtime_env.get("working_dir") else []
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
    if idle := runtime_env.keys() - {"env_vars", "py_modules", "working_dir", "excludes"}:
        notify(f"runtime_env's {listed(sorted(idle))} has no effect on trials: on this machine they use this Python.")


def get_gpu_ids() -> list[str]:
    """The devices of the trial, or of Ray's task, that calls it."""
    from covey.experiment.runner import current_trial

    if trial := current_trial():
        return list(trial.grant.devices)
    return ray_core.gpu_ids()


def is_initialized() -> bool:
    return machine.overrides is not None


def shutdown() -> None:
    """Forget what `init` was told, and leave the cluster."""
    from covey.experiment.runner import current_trial

    if current_trial() is None:
        connection.leave()
        ray_core.stop()
        machine.overrides = None


def cluster_resources() -> dict[str, float]:
    """What covey may use, under Ray's keys."""
    return _resources(lambda node: {})


def available_resources() -> dict[str, float]:
    """Less what other jobs on a cluster hold. covey itself holds nothing between runs."""
    return _resources(lambda node: node.taken)


def _resources(taken: Callable[[machine.Machine], Mapping[str, float]]) -> dict[str, float]:
    from covey.experiment.site import current_capacity

    total: dict[str, float] = collections.defaultdict(float)
    for node in current_capacity().nodes:
        for name, amount in amounts(node).items():
            if amount:
                total[name.upper() if name in ("cpu", "gpu") else name] += amount - taken(node).get(name, 0)
    return dict(total)
