"""`covey.init` and its companions. They say what covey takes the machine to be, or join a cluster."""

import collections
from collections.abc import Callable, Mapping
from typing import Any

from covey.backends.cluster import connection
from covey.common import limits
from covey.common.arguments import positive_number, whole_number, without_effect
from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.common.wording import listed
from covey.placement import machine
from covey.placement.demand import parse_resources
from covey.placement.feasibility import amounts

INERT_ARGUMENTS = {
    **dict.fromkeys(("include_dashboard", "dashboard_host", "dashboard_port"), "there is no dashboard"),
    **dict.fromkeys(
        ("object_store_memory", "_temp_dir", "_plasma_directory", "namespace"), "covey starts no Ray server"
    ),
    **dict.fromkeys(("logging_level", "logging_format", "configure_logging"), "verbose sets how much covey prints"),
    "log_to_driver": "each trial's first lines are shown, and the rest go to its output.log",
}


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
) -> None:
    """Override what is detected: CPUs, GPUs, free memory in bytes, and custom resources. Calling it is optional.

    With `address`, trials run on that Ray cluster. `autoscale` lets them wait for nodes that it does not have yet.

    With `local_mode`, trials run one at a time in this process, where `breakpoint()` works. A later call replaces
    an earlier one, so `ignore_reinit_error` is never needed. Inside a trial, the trial's share holds.
    """
    from covey.experiment.runner import current_trial

    address = None if address == "local" else address
    local_only = {"num_cpus": num_cpus, "num_gpus": num_gpus, "resources": resources, "memory": memory}
    given = [name for name, value in (local_only | {"local_mode": local_mode or None}).items() if value is not None]
    if address is not None and given:
        raise ConfigError(f"A cluster's nodes say what they have, so {listed(given)} cannot be given with an address.")
    if address is None and (runtime_env or autoscale):
        raise ConfigError(
            f"{'autoscale' if autoscale else 'runtime_env'} is for a cluster, and no address is given. On this "
            "machine, workers have this process's folder, packages and variables."
        )
    for text in without_effect("covey.init", others, INERT_ARGUMENTS, init.__kwdefaults__ or ()):
        notify(text)
    if current_trial() is None:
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


def is_initialized() -> bool:
    return machine.overrides is not None


def shutdown() -> None:
    """Forget what `init` was told, and leave the cluster."""
    from covey.experiment.runner import current_trial

    if current_trial() is None:
        connection.leave()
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
