"""Making the user's modules for a network, and finding out whether they can be read into its graph."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch

from covey.common.errors import ConfigError
from covey.common.notices import collecting
from covey.envs.spaces import gymnasium_space
from covey.nn.torch_module import Reading
from covey.rl.policy.architectures import network_for
from covey.rl.policy.body import Body
from covey.rl.policy.custom_model import make
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.network import Network
from covey.rl.policy.towers import Scheme
from covey.rl.with_torch import devices
from covey.rl.with_torch.custom import CustomCritic, CustomPolicy, UsersModule
from covey.rl.with_torch.devices import Device
from covey.rl.with_torch.examples import made_up_rows
from covey.rl.with_torch.ownership import take_ownership

EXAMPLE_SEQUENCES, EXAMPLE_STEPS = (1, 5, 7), 3
PIXEL_WORK = 100  # roughly, the multiply-adds that convolutions spend on each number of an image


class Modules:
    """Those of one network. With `is_copy`, it only follows another's weights, as a target or an actor does."""

    def __init__(self, description: PolicyDescription, device: Device | None = None, is_copy: bool = True) -> None:
        self._description, self._device, self._is_copy = description, device or Device(), is_copy
        self.made: list[UsersModule] = []

    def network(self, seed: int = 0, scheme: Scheme = Scheme()) -> Network:
        """On the device, which is fitted to it."""
        device, description = self._device, self._description
        with device.in_use(), device.seeded(seed):
            network = network_for(description, self, scheme)
            if device.name == "cpu" and torch.cuda.is_available() and any(map(self._needs_gpu, self.made)):
                device.use_gpu()
                self.made.clear()
                return self.network(seed, scheme)
        pixels = description.body.frames * sum(math.prod(image.shape) for image in description.body.images)
        device.work_per_row = sum(variable.size for variable in network.variables().values()) + PIXEL_WORK * pixels
        return network

    def _module(self, body: Body, second_argument: Any) -> Any:
        spaces = self._description.observation_space, self._description.action_space
        module = make(body.custom, body.custom_config, *spaces, second_argument)
        if not any(weight.requires_grad for weight in module.parameters()):
            raise ConfigError(f"{type(module).__name__} has no parameters to train. Set its layers as attributes.")
        self._own(module)
        return module.to(self._device.name).eval()

    def _own(self, module: torch.nn.Module) -> None:
        take_ownership(module, self._is_copy)

    def policy(self, outputs: int, needs_values: bool) -> CustomPolicy:
        module = self._module(self._description.body, outputs)
        self.made.append(made := CustomPolicy(self._description, module, self._device.name, outputs, needs_values))
        return made

    def critic(self, body: Body) -> CustomCritic:
        module = self._module(body, gymnasium_space(self._description.action_space))
        self.made.append(made := CustomCritic(self._description, body, module, self._device.name))
        return made

    @torch.no_grad()
    def _needs_gpu(self, made: UsersModule) -> bool:
        """Whether a module on the CPU moves its own tensors to the GPU, as many do wherever they see one."""
        try:
            return made.passes()[0](made.example(made_up_rows(self._description, 2)), False)[0].device.type != "cpu"
        except Exception as error:  # a fault of another kind shows again on real observations
            return devices.GPU in str(error)

    def read_all(self, verdict: "Verdict") -> None:
        """From now on graphs hold their ops, and not calls of torch. The verdict must name no obstacle for them."""
        for made in self.made:
            made.custom.reading = verdict.readings[type(made)]

    def signature(self) -> list[Hashable]:
        """It changes when their forward passes do, as when they use a Python value that has been changed."""
        rows = made_up_rows(self._description, 2)
        with self._device.in_use():
            return [made.custom.signature(made.passes()[0], made.example(rows)) for made in self.made]


class _Trial(Modules):
    """Modules that are only tried, so that a layer from outside them stays the user's own."""

    def _own(self, module: torch.nn.Module) -> None:
        pass


class Verdict(NamedTuple):
    """By the kind of module, why it cannot be read, which is empty if it can, and else what reading it takes."""

    obstacles: dict[type[UsersModule], str]
    readings: dict[type[UsersModule], Reading | None]

    @property
    def of_any(self) -> str:
        return next(filter(None, self.obstacles.values()), "")


def try_reading(description: PolicyDescription) -> Verdict:
    verdict = Verdict({}, {})
    with collecting(), Device().in_use():  # the modules that are really used give the notices
        first, second = _Trial(description), _Trial(description)
        first.network()
        second.network()
        for made, twin in zip(first.made, second.made, strict=True):
            if type(made) not in verdict.obstacles:  # twin critics are alike
                verdict.obstacles[type(made)] = _obstacle(description, made, twin)
                verdict.readings[type(made)] = made.custom.reading
    return verdict


def _obstacle(description: PolicyDescription, made: UsersModule, twin: UsersModule) -> str:
    if isinstance(made, CustomPolicy) and made.has_distribution:
        return "it has an action distribution of its own"
    if isinstance(made, CustomPolicy) and made.has_own_loss:
        return "it has a custom_loss or metrics, which may run any Python code"
    of_twin = {id(variable.tensor) for variable in twin.custom.variables().values()}
    for name, variable in made.custom.variables().items():
        if variable.is_trained and id(variable.tensor) in of_twin:
            return f"all its instances share {name}"
        if variable.tensor.device.type != "cpu":
            return "it moves its tensors to the GPU"
    steps = EXAMPLE_STEPS if description.layout.states else 1
    try:
        examples = [made.example(made_up_rows(description, count * steps), steps) for count in EXAMPLE_SEQUENCES]
        for position, forward in reversed(list(enumerate(made.passes()))):  # the reading of the last is kept
            if reason := made.custom.try_reading(forward, examples, trains=not position):
                return reason
    except Exception as error:  # it may well run on real observations. If not, the user sees the error then
        return f"it raised {type(error).__name__} on made-up observations"
    return ""
