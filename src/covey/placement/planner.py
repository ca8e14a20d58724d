"""Which waiting trials start now, and with what. Pure functions of the machine and of what is already given out."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

from covey.common.errors import ResourceError
from covey.common.wording import counted, gibibytes
from covey.placement.demand import Demand, Grant, amount_of
from covey.placement.machine import Machine

TOLERANCE = 1e-9  # ten shares of 0.1 make one


def require_feasible(machine: Machine, demand: Demand) -> None:
    """Refuse a hard need that the machine could not meet even if idle."""
    if demand.gpus > 1 and demand.gpus != int(demand.gpus):
        raise ResourceError(
            f"Each trial needs {demand.gpus:g} GPUs ({demand.origins.get('gpu')}), but a share cannot span devices. "
            "Ask for a whole number, or for a fraction of one."
        )
    needs = {
        "cpu": (demand.cpus, machine.cpus, "Ask for fewer, or allow more with covey.init(num_cpus=...)."),
        "gpu": (demand.gpus, len(machine.gpus), _gpu_advice(machine)),
        "memory": (demand.memory, machine.free_memory, "Ask for less, or free some."),
    }
    for name, amount in demand.custom.items():
        advice = f"Ask for less, or declare it with covey.init(resources={{{name!r}: {amount:g}}})."
        needs[name] = (amount, machine.custom.get(name, 0), advice)
    for resource, (needed, available, advice) in needs.items():
        if needed > available + TOLERANCE:
            origin = f" ({demand.origins[resource]})" if resource in demand.origins else ""
            limit = f" ({machine.cpu_limit})" if resource == "cpu" and machine.cpu_limit else ""
            has = amount_of(resource, available) if available else "none"
            raise ResourceError(
                f"Each trial needs {amount_of(resource, needed)}{origin}, but this machine has {has}{limit}. {advice}"
            )


def _gpu_advice(machine: Machine) -> str:
    if machine.gpus:
        return f"Ask for {len(machine.gpus)} at most."
    return (
        "Set that to 0 to run on the CPU. If there should be a GPU, check nvidia-smi and CUDA_VISIBLE_DEVICES, "
        "or declare it with covey.init(num_gpus=1)."
    )


class _Free:
    """What is left of a machine."""

    def __init__(self, machine: Machine, running: Iterable[Grant]) -> None:
        self.cpus, self.memory, self.custom = machine.cpus, machine.free_memory, dict(machine.custom)
        self.devices = dict.fromkeys(machine.gpus, 1.0)
        self.trials = 0
        for grant in running:
            self.take(grant)

    def take(self, grant: Grant) -> None:
        self.trials += 1
        self.cpus -= grant.cpus
        self.memory -= grant.memory
        for device in grant.devices:
            self.devices[device] = self.devices.get(device, 0) - min(grant.gpus, 1)
        for name, amount in grant.custom.items():
            self.custom[name] = self.custom.get(name, 0) - amount

    def pick_devices(self, gpus: float) -> tuple[str, ...]:
        """Fractions fill the fullest device that has room, which keeps whole devices for those that need them."""
        roomy = [device for device, free in self.devices.items() if free + TOLERANCE >= min(gpus, 1)]
        return tuple(sorted(roomy, key=self.devices.__getitem__)[: math.ceil(gpus)])

    def lacks(self, demand: Demand, most_at_once: int | None) -> str:
        if most_at_once is not None and self.trials >= most_at_once:
            return f"a turn ({counted(most_at_once, 'trial')} at a time)"
        if len(self.pick_devices(demand.gpus)) < math.ceil(demand.gpus):
            return amount_of("gpu", demand.gpus)
        for name, amount in demand.custom.items():
            if amount > self.custom.get(name, 0) + TOLERANCE:
                return amount_of(name, amount)
        if demand.cpus > self.cpus + TOLERANCE:
            return amount_of("cpu", demand.cpus)
        # An estimate may slow the run down, but never stops it: one trial always starts.
        memory = max(demand.memory, demand.expected_memory if self.trials else 0)
        return f"{gibibytes(memory)} of memory" if memory > self.memory else ""


def waiting_for(machine: Machine, running: Iterable[Grant], demand: Demand, most_at_once: int | None = None) -> str:
    """What `demand` lacks, in words, or nothing if it could start."""
    return _Free(machine, running).lacks(demand, most_at_once)


def admit(
    machine: Machine, running: Iterable[Grant], waiting: Sequence[Demand], most_at_once: int | None = None
) -> dict[int, Grant]:
    """Grants by position in `waiting`. CPUs go to as many trials as fit; only then are spare ones dealt out."""
    free = _Free(machine, running)
    grants: dict[int, Grant] = {}
    for position, demand in enumerate(waiting):
        if not free.lacks(demand, most_at_once):
            memory = max(demand.memory, demand.expected_memory)
            grants[position] = Grant(demand.cpus, demand.gpus, free.pick_devices(demand.gpus), memory, demand.custom)
            free.take(grants[position])
    growing = list(grants)
    while growing:
        position = growing.pop(0)
        grant, demand = grants[position], waiting[position]
        if (
            free.cpus + TOLERANCE >= 1
            and grant.cpus < demand.useful_cpus
            and demand.memory_per_spare_cpu <= free.memory
        ):
            memory = grant.memory + demand.memory_per_spare_cpu
            grants[position] = dataclasses.replace(grant, cpus=grant.cpus + 1, memory=memory)
            free.cpus -= 1
            free.memory -= demand.memory_per_spare_cpu
            growing.append(position)
    return grants
