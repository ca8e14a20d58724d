"""Where a policy's network runs. Every process works that out alike from the description alone."""

import dataclasses
from typing import TYPE_CHECKING, Any

from covey.array.cpu.backend import CpuBackend
from covey.rl.policy.architectures import network_for
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.network import NamedWeights, Network
from covey.rl.policy.towers import Scheme
from covey.rl.with_torch import has_torch

if TYPE_CHECKING:
    from covey.rl.with_torch.modules import Modules, Verdict

_verdicts: "dict[Any, Verdict]" = {}
_ASKED = "learner='torch' asks for it"


def _verdict(description: PolicyDescription) -> "Verdict":
    """On reading the user's modules. A search has many descriptions that are alike, and tries only one."""
    key = repr(description), *(body.custom for body in (description.body, *description.critics))
    if key not in _verdicts:
        from covey.rl.with_torch.modules import try_reading

        _verdicts[key] = try_reading(description)
    return _verdicts[key]


def reading_obstacle(description: PolicyDescription) -> str:
    """Why a module of the user's cannot be read into the graph. Empty if all can, or if there is none."""
    if not description.has_users_modules:
        return ""
    return _ASKED if description.backend == "torch" else _verdict(description).of_any


def readable_network(
    description: PolicyDescription,
    seed: int = 0,
    scheme: Scheme = Scheme(),
    is_copy: bool = True,
) -> "tuple[Network, Modules | None]":
    """A network whose graphs need no torch, and the user's modules in it. It must have no `reading_obstacle`."""
    if not description.has_users_modules:
        return network_for(description, scheme=scheme), None
    from covey.rl.with_torch.modules import Modules

    modules = Modules(description, is_copy=is_copy)
    network = modules.network(seed, scheme)
    modules.read_all(_verdict(description))
    return network, modules


def for_acting(description: PolicyDescription) -> PolicyDescription:
    """Without the critics of the user's, which would need torch."""
    critics = tuple(dataclasses.replace(body, custom=None) for body in description.critics)
    return dataclasses.replace(description, critics=critics) if description.has_users_modules else description


def acts_on_torch(description: PolicyDescription) -> bool:
    """Else workers act on the CPU back end, whichever one trains the network."""
    if reading_obstacle(for_acting(description)):
        return True
    if description.backend == "native" or not (description.body.images or description.body.is_custom):
        return False
    return has_torch() and description.has_gpu_workers


class NativeWeights:
    """The variables that workers need, laid out as at the start of a native learner's vector."""

    def __init__(self, description: PolicyDescription, network: Network | None = None) -> None:
        self.network = network or readable_network(for_acting(description))[0]
        self.variables = self.network.acting_variables()
        self.backend = CpuBackend(dict.fromkeys(self.variables.values()))


def acting_parameters(description: PolicyDescription, weights: NamedWeights) -> Any:
    """What workers need of a policy's weights: one vector, or for torch all of them by name."""
    if acts_on_torch(description):
        return weights
    native = NativeWeights(description)
    weights = native.network.checked(weights)
    for name, variable in native.variables.items():
        native.backend.write(variable, weights[name])
    return native.backend.flat
