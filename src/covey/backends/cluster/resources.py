"""covey's names for resources, and Ray's."""

import math
from collections.abc import Iterable, Mapping

_RAYS = {"cpu": "CPU", "gpu": "GPU"}
_OURS = {theirs: ours for ours, theirs in _RAYS.items()}
GROUP_MARK = "bundle_group_"  # with a placement group's id, among the resources of the node that holds it
STEPS = 10_000  # Ray counts in these fractions of one


def bundle(needs: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Rounded down, so that three thirds still fit into one. Ray refuses a bundle of nothing."""
    found = {_RAYS.get(name, name): math.floor(amount * STEPS + 1e-6) / STEPS for name, amount in needs}
    return {name: amount for name, amount in found.items() if amount} or {"memory": 1}


def amounts(resources: Mapping[str, float]) -> dict[str, float]:
    """Without those that Ray keeps for itself."""
    return {
        _OURS.get(name, name): amount
        for name, amount in resources.items()
        if "_group_" not in name and name != "object_store_memory" and not name.startswith("node:")
    }
