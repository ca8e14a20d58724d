"""What a trial needs, and what it is given."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import as_number
from covey.common.wording import counted, gibibytes, listed

PROCESS_MEMORY = 100 * 2**20  # a guess at a Python process that has done little


@dataclass(frozen=True)
class Demand:
    """`cpus`, `gpus`, `memory` and `custom` are hard needs. The rest only shapes how the machine is shared."""

    cpus: float = 1
    gpus: float = 0
    memory: int = 0
    custom: Mapping[str, float] = field(default_factory=dict)
    useful_cpus: float = 0  # it can use this many in all, if they are spare
    roaming_cpus: float = 0  # up to this many in all, spare ones serve it on other nodes too
    borrows_cpus: bool = False  # its threads can use idle ones of its node, and give them back at any step
    expected_memory: int = PROCESS_MEMORY
    memory_per_spare_cpu: int = 0
    least_memory: Mapping[str, int] = field(default_factory=dict)  # by what needs it: less, and it cannot run at all
    least_roaming_memory: Mapping[str, int] = field(default_factory=dict)  # the same, but a cluster can spread it
    exclusive: str = ""  # something that only one trial at a time can have, such as a simulator with one licence
    asked: str = "1 CPU"  # the request in the user's own terms, with its sum
    origins: Mapping[str, str] = field(default_factory=dict)  # by resource: the settings that asked for it

    @property
    def needs(self) -> dict[str, float]:
        return {"cpu": self.cpus, "gpu": self.gpus, "memory": self.memory, **self.custom}

    def with_explicit(self, resources: Mapping[str, Any], origin: str) -> "Demand":
        """Let `resources`, as in {"cpu": 2, "gpu": 0.5}, replace what was worked out from the config."""
        amounts = parse_resources(resources, origin)
        said = f"{origin}={dict(resources)}"
        changes: dict[str, Any] = {"origins": {**self.origins, **dict.fromkeys(amounts, said)}}
        if "cpu" in amounts:
            changes |= {"cpus": amounts.pop("cpu"), "useful_cpus": 0, "roaming_cpus": 0, "borrows_cpus": False}
        if "gpu" in amounts:
            changes["gpus"] = amounts.pop("gpu")
        if "memory" in amounts:
            changes["memory"] = int(amounts.pop("memory"))
        asked = said if self.asked == Demand.asked else f"{said}, in place of {self.asked}"
        return dataclasses.replace(self, **changes, custom={**self.custom, **amounts}, asked=asked)


@dataclass(frozen=True)
class Grant:
    cpus: float
    gpus: float = 0
    devices: tuple[str, ...] = ()
    memory: int = 0  # the hard need or the estimate, whichever is greater
    custom: Mapping[str, float] = field(default_factory=dict)
    node: str = ""
    remote_cpus: Mapping[str, int] = field(default_factory=dict)  # spare CPUs on other nodes
    exclusive: str = ""

    def __str__(self) -> str:
        parts = [counted(self.cpus, "CPU")] + ([counted(self.gpus, "GPU")] if self.gpus else [])
        parts += [f"{amount:g} {name}" for name, amount in self.custom.items()]
        return listed(
            parts + ([f"{counted(sum(self.remote_cpus.values()), 'CPU')} on other nodes"] if self.remote_cpus else [])
        )


def parse_resources(resources: Mapping[str, Any], origin: str) -> dict[str, float]:
    """Amounts by name. "cpu", "gpu" and "memory" (bytes) may be in any case; other names are custom resources."""
    if not isinstance(resources, Mapping):
        raise ConfigError(f"{origin} must be a dict such as {{'cpu': 2, 'gpu': 0.5}}; got {resources!r}.")
    amounts: dict[str, float] = {}
    if not isinstance(custom := resources.get("custom_resources") or {}, Mapping):
        raise ConfigError(f"{origin}: custom_resources must be a dict of amounts; got {custom!r}.")
    given = {**resources, **custom}
    given.pop("custom_resources", None)
    for name, amount in given.items():
        if isinstance(amount, bool) or not 0 <= as_number(amount) < float("inf"):
            raise ConfigError(f"{origin}: the amount of {name!r} must be a number, 0 or more; got {amount!r}.")
        plain = str(name).lower().removeprefix("extra_")
        if plain in ("cpus", "gpus", "num_cpus", "num_gpus"):
            raise ConfigError(f"{origin}: write {plain[-4:-1]!r} instead of {name!r}.")
        key = plain if plain in ("cpu", "gpu", "memory") else str(name)
        amounts[key] = amounts.get(key, 0) + float(amount)
    return amounts


def amount_of(resource: str, amount: float) -> str:
    if resource == "memory":
        return f"{gibibytes(amount)} of memory"
    return counted(amount, resource.upper()) if resource in ("cpu", "gpu") else f"{amount:g} of {resource!r}"
