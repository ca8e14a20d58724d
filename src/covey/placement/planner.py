"""Which waiting trials start now, where, and with what. It depends only on the nodes and on what is given out."""

import collections
import dataclasses
import heapq
import math
from collections.abc import Hashable, Iterable, Sequence

from covey.common.wording import counted, gibibytes, listed
from covey.placement.demand import Demand, Grant, amount_of
from covey.placement.feasibility import TOLERANCE, is_feasible, shortfall
from covey.placement.machine import Capacity, Machine


class _Free:
    """What is left of a node."""

    def __init__(self, machine: Machine, position: int, lent_cpus: float) -> None:
        """Trials claim `lent_cpus` here themselves when they use them, so those may look like another job's."""
        self.machine, self.position, self.trials = machine, position, 0
        taken = self.taken = {**machine.taken, "cpu": max(0, machine.taken.get("cpu", 0) - lent_cpus)}
        self.cpus, self.memory = machine.cpus - taken["cpu"], machine.free_memory - taken.get("memory", 0)
        self.custom = {name: amount - taken.get(name, 0) for name, amount in machine.custom.items()}
        self.devices = {
            device: min(max(at + 1.0 - taken.get("gpu", 0), 0), 1) for at, device in enumerate(machine.gpus)
        }

    def take(self, grant: Grant, sign: int) -> None:
        self.trials += sign
        self.cpus -= sign * grant.cpus
        self.memory -= sign * grant.memory
        for device in grant.devices:
            self.devices[device] = self.devices.get(device, 0) - sign * min(grant.gpus, 1)
        for name, amount in grant.custom.items():
            self.custom[name] = self.custom.get(name, 0) - sign * amount

    def pick_devices(self, gpus: float) -> tuple[str, ...]:
        """Fractions fill the fullest device that has room, which keeps whole devices for those that need them."""
        roomy = [device for device, free in self.devices.items() if free + TOLERANCE >= min(gpus, 1)]
        return tuple(sorted(roomy, key=self.devices.__getitem__)[: math.ceil(gpus)])

    def lacks(self, demand: Demand) -> str:
        """The name of a resource."""
        if demand.gpus and len(self.pick_devices(demand.gpus)) < math.ceil(demand.gpus):
            return "gpu"
        for name, amount in demand.custom.items():
            if amount > self.custom.get(name, 0) + TOLERANCE:
                return name
        if demand.cpus > self.cpus + TOLERANCE:
            return "cpu"
        # An estimate may slow the run down, but never stops it: one trial always starts.
        return "memory" if max(demand.memory, demand.expected_memory if self.trials else 0) > self.memory else ""

    def has_spare_cpu_for(self, demand: Demand) -> bool:
        return self.cpus + TOLERANCE >= 1 and demand.memory_per_spare_cpu <= self.memory

    def entry(self) -> tuple[bool, float, int]:
        """In a heap: nodes without GPUs first, so that those with them stay free, and then the emptiest."""
        return bool(self.devices), -self.cpus, self.position


def _kind(demand: Demand) -> Hashable:
    return demand.cpus, demand.gpus, demand.memory, demand.expected_memory, demand.exclusive, *demand.custom.items()


class Ledger:
    """What is free, kept up to date as trials come and go, so that a decision need not look at every node."""

    def __init__(self, capacity: Capacity, running: Iterable[Grant] = ()) -> None:
        running, lent = list(running), collections.Counter[str]()
        for grant in running:
            lent.update(grant.remote_cpus)
        self.capacity, self._trials = capacity, 0
        self._nodes = [_Free(node, at, lent[node.node]) for at, node in enumerate(capacity.nodes)]
        self._by_id = {free.machine.node: free for free in self._nodes}
        self._roomy = {free.position for free in self._nodes if free.cpus > TOLERANCE}
        self._held = collections.Counter[str]()  # on all nodes, since one licence server may serve them all
        self._reasons: dict[Hashable, str] = {}
        for grant in running:
            self._take(grant, 1)

    def _take(self, grant: Grant, sign: int) -> None:
        self._trials += sign
        if grant.exclusive:
            self._held[grant.exclusive] += sign
        if free := self._by_id.get(grant.node):  # unless it has left
            free.take(grant, sign)
        for node, cpus in ((grant.node, 0), *grant.remote_cpus.items()):
            if free := self._by_id.get(node):
                free.cpus -= sign * cpus
                (self._roomy.add if free.cpus > TOLERANCE else self._roomy.discard)(free.position)

    def release(self, grant: Grant) -> None:
        self._take(grant, -1)

    def loan(self, grant: Grant) -> int:
        """A running trial's even share of its node's idle CPUs. They stay free for any trial that is to start."""
        free = self._by_id.get(grant.node)
        return max(0, math.floor(free.cpus / max(1, free.trials) + TOLERANCE)) if free else 0

    def admit(self, waiting: Sequence[Demand], most_at_once: int | None = None) -> dict[int, Grant]:
        """Grants by position in `waiting`. CPUs go to as many trials as fit; only then are spare ones dealt out."""
        if not waiting:
            return {}
        grants: dict[int, Grant] = {}
        heap, refused = sorted(self._nodes[at].entry() for at in self._roomy), set[Hashable]()
        for position, demand in enumerate(waiting):
            if (most_at_once is not None and self._trials >= most_at_once) or _kind(demand) in refused:
                continue
            if self._held[demand.exclusive]:
                continue
            passed, free = [], None
            while heap and not free:
                passed.append(self._nodes[heapq.heappop(heap)[-1]])
                free = None if passed[-1].lacks(demand) else passed[-1]
            if not (free or demand.cpus):
                free = next((node for node in self._nodes if not node.lacks(demand)), None)
            if free:
                memory, devices = max(demand.memory, demand.expected_memory), free.pick_devices(demand.gpus)
                where = free.machine.node
                grants[position] = Grant(
                    demand.cpus, demand.gpus, devices, memory, demand.custom, where, exclusive=demand.exclusive
                )
                self._take(grants[position], 1)
            else:
                refused.add(_kind(demand))
            for node in passed:
                if node.position in self._roomy:
                    heapq.heappush(heap, node.entry())
        for grow in (self._grown_at_home, self._grown_afield):
            growing = collections.deque(grants)
            while growing and self._roomy:
                position = growing.popleft()
                if grown := grow(grants[position], waiting[position]):
                    self._take(grants[position], -1)
                    self._take(grown, 1)
                    grants[position] = grown
                    growing.append(position)
        return grants

    def _grown_at_home(self, grant: Grant, demand: Demand) -> Grant | None:
        if not (grant.cpus < demand.useful_cpus and self._by_id[grant.node].has_spare_cpu_for(demand)):
            return None
        return dataclasses.replace(grant, cpus=grant.cpus + 1, memory=grant.memory + demand.memory_per_spare_cpu)

    def _grown_afield(self, grant: Grant, demand: Demand) -> Grant | None:
        if grant.cpus + sum(grant.remote_cpus.values()) >= demand.roaming_cpus:
            return None
        others = (self._nodes[at] for at in self._roomy if self._nodes[at].machine.node != grant.node)
        node = next((free.machine.node for free in others if free.has_spare_cpu_for(demand)), None)
        return (
            dataclasses.replace(grant, remote_cpus={**grant.remote_cpus, node: grant.remote_cpus.get(node, 0) + 1})
            if node
            else None
        )

    def waits_for(self, demand: Demand, most_at_once: int | None = None) -> str:
        """What `demand` lacks, in words, or nothing if it could start."""
        if most_at_once is not None and self._trials >= most_at_once:
            return f"a turn ({counted(most_at_once, 'trial')} at a time)"
        if self._held[demand.exclusive]:
            return f"its turn with {demand.exclusive}"
        if len(self._nodes) == 1:
            return self._reason(demand)
        # On many nodes that takes a while, and it changes little until they do.
        reason = self._reasons[_kind(demand)] = self._reasons.get(_kind(demand)) or self._reason(demand)
        return reason

    def _reason(self, demand: Demand) -> str:
        if not is_feasible(self.capacity, demand):
            return f"a node with {listed(amount_of(name, amount) for name, amount in demand.needs.items() if amount)}"
        lacking = [(free, free.lacks(demand)) for free in self._nodes if not shortfall(free.machine, demand)]
        if not all(resource for _, resource in lacking):
            return ""
        resource = collections.Counter(resource for _, resource in lacking).most_common(1)[0][0]
        needed = amount_of(resource, demand.needs[resource])
        if resource == "memory":
            needed = f"{gibibytes(max(demand.memory, demand.expected_memory))} of memory"
        taken = sum(free.taken.get(resource, 0) for free, _ in lacking)
        return needed + (f" (other jobs hold {amount_of(resource, taken)})" if taken > TOLERANCE else "")


def admit(
    capacity: Capacity, running: Iterable[Grant], waiting: Sequence[Demand], most_at_once: int | None = None
) -> dict[int, Grant]:
    return Ledger(capacity, running).admit(waiting, most_at_once)


def waiting_for(capacity: Capacity, running: Iterable[Grant], demand: Demand, most_at_once: int | None = None) -> str:
    return Ledger(capacity, running).waits_for(demand, most_at_once)


def concurrency(capacity: Capacity, sample: Sequence[Demand], trials: int | None, most_at_once: int | None) -> int:
    """How many of `trials` run at once, if they are like those in `sample`."""
    enough = max(len(sample), math.ceil(sum(node.cpus for node in capacity.nodes) / max(sample[0].cpus, 0.1)))
    bare = [dataclasses.replace(demand, useful_cpus=0, roaming_cpus=0) for demand in sample[:enough]]
    return len(admit(capacity, [], [bare[at % len(bare)] for at in range(min(trials or enough, enough))], most_at_once))
