"""`covey.init` and its companions. There is no server: these only change what covey takes the machine to be."""

from collections.abc import Mapping
from typing import Any

from covey.common.arguments import positive_number, whole_number, without_effect
from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.placement import machine
from covey.placement.demand import parse_resources

INERT_ARGUMENTS = {
    **dict.fromkeys(("include_dashboard", "dashboard_host", "dashboard_port"), "there is no dashboard"),
    **dict.fromkeys(("object_store_memory", "_temp_dir", "_plasma_directory", "namespace"), "there is no Ray server"),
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
    **others: Any,
) -> None:
    """Override what is detected: CPUs, GPUs, free memory in bytes, and custom resources. Calling it is optional.

    With `local_mode`, trials run one at a time in this process, where `breakpoint()` works. A later call replaces
    an earlier one, so `ignore_reinit_error` is never needed. Inside a trial, the trial's share holds.
    """
    from covey.experiment.runner import current_trial

    if address not in (None, "local"):
        raise ConfigError(f"covey runs on one machine for now, and cannot join {address!r}. Leave address out.")
    if others.pop("runtime_env", None):
        raise ConfigError("runtime_env is not supported. Workers have this process's folder, packages and variables.")
    for text in without_effect("covey.init", others, INERT_ARGUMENTS, init.__kwdefaults__ or ()):
        notify(text)
    if current_trial() is None:
        machine.overrides = machine.Overrides(
            cpus=None if num_cpus is None else whole_number("num_cpus", num_cpus, 1),
            gpus=None if num_gpus is None else whole_number("num_gpus", num_gpus, 0),
            memory=None if memory is None else int(positive_number("memory", memory)),
            custom=parse_resources(resources or {}, "covey.init(resources)"),
            local_mode=local_mode,
        )


def is_initialized() -> bool:
    return machine.overrides is not None


def shutdown() -> None:
    """Forget what `init` was told."""
    from covey.experiment.runner import current_trial

    if current_trial() is None:
        machine.overrides = None


def cluster_resources() -> dict[str, float]:
    """What covey may use, under Ray's keys."""
    found = machine.current_machine()
    gpus = {"GPU": float(len(found.gpus))} if found.gpus else {}
    return {"CPU": float(found.cpus), "memory": float(found.free_memory), **gpus, **found.custom}


def available_resources() -> dict[str, float]:
    """The same as `cluster_resources`, since nothing holds a resource between runs."""
    return cluster_resources()
