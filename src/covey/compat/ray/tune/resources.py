"""Resource requests in Ray's form."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from covey.compat.ray import ray_names
from covey.placement.demand import parse_resources


class PlacementGroupFactory:
    """On one machine the bundles simply add up, so `strategy` has nothing to decide."""

    def __init__(self, bundles: Sequence[Mapping[str, float]], strategy: str = "PACK") -> None:
        self.bundles = [{name: amount for name, amount in bundle.items() if amount} for bundle in bundles]
        self.strategy = strategy

    @property
    def required_resources(self) -> dict[str, float]:
        total: dict[str, float] = collections.defaultdict(float)
        for bundle in self.bundles:
            for name, amount in parse_resources(bundle, "PlacementGroupFactory").items():
                total[name.upper() if name in ("cpu", "gpu") else name] += amount
        return dict(total)

    def to_json(self) -> dict[str, float]:
        """As `resources_per_trial` takes it."""
        return {name.lower() if name in ("CPU", "GPU") else name: n for name, n in self.required_resources.items()}

    def __repr__(self) -> str:
        return f"PlacementGroupFactory({self.bundles})"


def as_amounts(request: Any) -> Any:
    """A request as a dict, or as a function from a config to one."""
    if isinstance(request, PlacementGroupFactory):
        return request.required_resources
    return (lambda config: as_amounts(request(config))) if callable(request) else request


__getattr__ = ray_names.fallback(__name__)
