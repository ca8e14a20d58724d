"""Refusing a hard need that could not be met even if nothing else ran."""

from collections.abc import Mapping

from covey.common.errors import ResourceError
from covey.common.wording import gibibytes, listed
from covey.placement.demand import Demand, amount_of
from covey.placement.machine import Capacity, Cluster, Machine

TOLERANCE = 1e-9  # ten shares of 0.1 make one


def amounts(machine: Machine) -> dict[str, float]:
    return {"cpu": machine.cpus, "gpu": len(machine.gpus), "memory": machine.free_memory, **machine.custom}


def shortfall(machine: Machine, demand: Demand) -> str:
    """The first resource of which the machine has too little."""
    has = amounts(machine)
    return next((name for name, needed in demand.needs.items() if needed > has.get(name, 0) + TOLERANCE), "")


def is_feasible(capacity: Capacity, demand: Demand) -> bool:
    return any(not shortfall(node, demand) for node in capacity.nodes)


def require_room(least_memory: Mapping[str, int], available: int) -> None:
    if (needed := sum(least_memory.values())) > available:
        raise ResourceError(
            f"Each trial needs at least {gibibytes(needed)} of memory, most of it for "
            f"{max(least_memory, key=least_memory.__getitem__)}, but there is {gibibytes(available)}. Lower that, or "
            "free some memory."
        )


def require_feasible(capacity: Capacity, demand: Demand) -> None:
    if demand.gpus > 1 and demand.gpus != int(demand.gpus):
        raise ResourceError(
            f"Each trial needs {demand.gpus:g} GPUs ({demand.origins.get('gpu')}), but a share cannot span devices. "
            "Ask for a whole number, or for a fraction of one."
        )
    if not capacity.autoscales and capacity.nodes:
        least = {**demand.least_memory, **({} if isinstance(capacity, Cluster) else demand.least_roaming_memory)}
        require_room(least, max(node.free_memory for node in capacity.nodes))
    if capacity.autoscales or is_feasible(capacity, demand):
        return
    if isinstance(capacity, Cluster):
        raise ResourceError(_beyond_cluster(capacity, demand))
    resource = shortfall(capacity, demand)
    available = amounts(capacity).get(resource, 0)
    limit = f" ({capacity.cpu_limit})" if resource == "cpu" and capacity.cpu_limit else ""
    raise ResourceError(
        f"Each trial needs {_needed(demand, resource)}, but this machine has "
        f"{amount_of(resource, available) if available else 'none'}{limit}. {_advice(capacity, demand, resource)}"
    )


def _needed(demand: Demand, resource: str) -> str:
    origin = f" ({demand.origins[resource]})" if resource in demand.origins else ""
    return amount_of(resource, demand.needs[resource]) + origin


def _advice(machine: Machine, demand: Demand, resource: str) -> str:
    if resource == "gpu" and machine.gpus:
        return f"Ask for {len(machine.gpus)} at most."
    return {
        "cpu": "Ask for fewer, or allow more with covey.init(num_cpus=...).",
        "memory": "Ask for less, or free some.",
        "gpu": "Set that to 0 to run on the CPU. If there should be a GPU, check nvidia-smi and CUDA_VISIBLE_DEVICES, "
        "or declare it with covey.init(num_gpus=1).",
    }.get(
        resource,
        f"Ask for less, or declare it with covey.init(resources={{{resource!r}: {demand.needs[resource]:g}}}).",
    )


def _beyond_cluster(cluster: Cluster, demand: Demand) -> str:
    needs = [name for name, needed in demand.needs.items() if needed]
    most = {name: max((amounts(node).get(name, 0) for node in cluster.nodes), default=0) for name in needs}
    if short := next((name for name in needs if demand.needs[name] > most[name] + TOLERANCE), None):
        limit = f"more than {amount_of(short, most[short])}" if most[short] else "any"
        problem = f"{_needed(demand, short)}, but no node has {limit}"
    else:
        problem = f"{listed(_needed(demand, name) for name in needs)} on one node, but no node has all that"
    advice = "Ask for less. If the cluster adds such nodes on demand, say so with autoscale=True or --autoscale."
    return " ".join([f"Each trial needs {problem}.", advice, *cluster.left_out[:3]])
