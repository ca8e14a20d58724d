"""A network while it learns: its weights, targets and optimisers on one back end, and the steps that change them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from covey import array as xp
from covey import nn
from covey.array import Backend, Graph, Variable
from covey.array.cpu.backend import CpuBackend
from covey.array.cpu.threads import Threads
from covey.common.arrays import Floats
from covey.common.errors import ConfigError, DivergenceError
from covey.rl.learner_choice import torch_device
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.network import NamedWeights, Network, require_same_shapes
from covey.rl.policy.placement import NativeWeights, acts_on_torch, readable_network
from covey.rl.policy.towers import Scheme
from covey.rl.sampling.resources import Resources
from covey.rl.settings import Settings
from covey.rl.streams import Purpose, stream
from covey.store.state import State

if TYPE_CHECKING:
    from covey.rl.with_torch.modules import Modules

EVERYTHING = ("",)  # as the beginnings of names
EXTRA = "policy.extra."  # begins the names in an extra module, which the policy's optimiser therefore trains
COST = "cost"  # with a number, it begins the names in the critic of a cost
LARGEST_WEIGHT = 1e19  # the square of a larger one is not finite. Behind a tanh, the loss would never show it
LEAST_LENGTH = 1e-12  # so that a row of zeros stays as it is
_MOMENTS = "adam_first", "adam_second"


class Parts(NamedTuple):
    """How an algorithm divides its network. A part is the variables whose names begin with one of some strings."""

    optimisers: Mapping[str, tuple[str, ...]] = {"network": EVERYTHING}  # by a name for each
    with_targets: tuple[str, ...] = ()
    with_unit_rows: tuple[str, ...] = ()  # where each unit's incoming weights are kept at length 1


def _part(variables: Mapping[str, Variable], beginnings: tuple[str, ...]) -> dict[str, Variable]:
    return {name: variable for name, variable in variables.items() if name.startswith(beginnings)}


def _of_costs(critics: Sequence[nn.Module]) -> dict[str, Variable]:
    return {
        f"{COST}{number}.{name}": variable
        for number, critic in enumerate(critics)
        for name, variable in critic.variables().items()
    }


class Learner:
    """It starts with fresh weights, which are the same on either back end. Making one loads no Numba."""

    backend: Backend

    def __init__(
        self,
        settings: Settings,
        description: PolicyDescription,
        resources: Resources,
        threads: Threads | None = None,
        parts: Parts = Parts(),
        scheme: Scheme | None = None,
    ) -> None:
        self.description, self.threads = description, threads or Threads()
        self.device = torch_device(settings, description, resources.cpus, resources.gpus)
        self.seed = int(np.random.default_rng(stream(settings.seed, Purpose.WEIGHTS)).integers(2**62))
        scheme = scheme or Scheme(settings.model.initializer)
        self.network, self._modules = self._new_network(scheme, is_copy=False)
        self.target = self._new_network(Scheme(), is_copy=True)[0] if parts.with_targets else self.network
        self.variables = self.network.variables()
        self.size = sum(variable.size for variable in self.variables.values())
        self.extra_module = self._new_extra_module(settings)
        extra = self.extra_module.variables() if self.extra_module else {}
        self._extra = {f"{EXTRA}{name}": variable for name, variable in extra.items()}
        count = len(settings.steering_limits)
        self.cost_critics = self._new_cost_critics(self.network, scheme, count)
        self.cost_targets = self._new_cost_critics(self.target, scheme, count if parts.with_targets else 0)
        self._costs, self._cost_targets = _of_costs(self.cost_critics), _of_costs(self.cost_targets)
        self._trained = self.variables | self._extra | self._costs
        self._targets = _part(self.target.variables(), parts.with_targets)
        self._with_unit_rows = [own for own in _part(self.variables, parts.with_unit_rows).values() if own.ndim == 2]
        self.optimisers = {
            name: nn.Adam([variable for variable in _part(self._trained, part).values() if variable.is_trained])
            for name, part in parts.optimisers.items()
        }
        self.steps = np.zeros(len(self.optimisers), np.int64)
        self.backend = self._new_backend()
        self._signature = self._modules.signature() if self._modules and not self.device else None
        self._acting: Any = None
        self._acting_steps = -1  # when a copy for the workers was made
        self._blends: dict[float, xp.Program] = {}
        rng = np.random.default_rng(stream(settings.seed, Purpose.WEIGHTS))
        self.set_weights(self.network.initial_values(rng))
        self._write(self._extra, {name: variable.initial(rng) for name, variable in self._extra.items()})
        self.set_cost_weights({name: variable.initial(rng) for name, variable in self._costs.items()})

    def _new_extra_module(self, settings: Settings) -> nn.Module | None:
        """One of the user's that trains with the policy, but is no part of it."""
        return None

    def _new_cost_critics(self, network: Any, scheme: Scheme, count: int) -> Sequence[Any]:
        """Modules beside `network`, in a learner that limits can steer. They are no part of the policy either."""
        return []

    def _new_network(self, scheme: Scheme, is_copy: bool) -> "tuple[Network, Modules | None]":
        if not self.device:
            return readable_network(self.description, self.seed, scheme, is_copy)
        from covey.rl.with_torch.modules import Modules

        self.device.limit_memory()
        modules = Modules(self.description, self.device, is_copy)
        return modules.network(self.seed, scheme), modules

    def _moments(self) -> list[dict[Variable, Variable]]:
        """The first and the second, by their weights."""
        adams = self.optimisers.values()
        return [
            {weight: moment for adam in adams for weight, moment in adam.first_moments.items()},
            {weight: moment for adam in adams for weight, moment in adam.second_moments.items()},
        ]

    def _new_backend(self) -> Backend:
        named = self.network.acting_variables() | self._trained
        towers = {variable: name.partition(".")[0] for name, variable in named.items()}
        for moments in self._moments():
            towers |= {moment: towers[weight] for weight, moment in moments.items()}
        targets = self._targets | self._cost_targets
        towers |= {variable: f"target {name.partition('.')[0]}" for name, variable in targets.items()}
        if not self.device:
            return CpuBackend(towers, towers, self.threads)
        from covey.array.torch_backend import TorchBackend

        with self.device.in_use():
            return TorchBackend(towers, self.device.name)

    @contextlib.contextmanager
    def on_torch(self) -> Iterator[None]:
        """For running its programs, where torch does that. A user's dropout is seeded by the count of steps."""
        with contextlib.ExitStack() as stack:
            if self.device:
                stack.enter_context(self.device.in_use())
                if self.description.has_users_modules:
                    stack.enter_context(self.device.seeded(self.seed + int(self.steps[-1])))
            yield

    def target_program(self, tau: float) -> xp.Program:
        """It moves the targets a share `tau` of the way to the weights, and copies what is not trained.

        It also brings the rows that are kept at length 1 back to it. Before a normalisation, their length changes
        nothing but how far a step turns them, so learning would slow down as they grew.
        """
        if tau not in self._blends:
            graph = Graph()
            for name, target in (self._targets | self._cost_targets).items():
                weight = self._trained[name]
                graph.assignments[target] = xp.lerp(target, weight, tau) if weight.is_trained and tau < 1 else weight
            for weight in self._with_unit_rows:
                length = xp.sqrt(xp.sum(xp.square(weight), 1, keepdims=True))
                graph.assignments[weight] = weight / xp.maximum(length, LEAST_LENGTH)
            self._blends[tau] = self.backend.compile(graph)
        return self._blends[tau]

    def update_target(self, tau: float) -> None:
        if self.device:
            with self.device.in_use():
                self.target_program(tau)()
        else:
            self.target_program(tau)()

    def require_sound(self) -> None:
        """Call it after each iteration, before anything is saved."""
        for name, variable in self._trained.items():
            if (
                variable.is_trained
                and not (largest := abs(self.backend.read(variable)).max(initial=0)) < LARGEST_WEIGHT
            ):
                fate = f"has grown to {largest:.0e}" if np.isfinite(largest) else "stopped being finite"
                raise DivergenceError(f"a weight ({name}) {fate}. Lower the learning rate.")
        if self._modules and self._signature is not None and self._modules.signature() != self._signature:
            raise ConfigError(
                "The custom_model now computes something else than when covey read it, so its forward uses a Python "
                "value that has changed. Set learner='torch', which runs the module as it is at every step."
            )

    def acting_parameters(self) -> Any:
        """What workers need of the weights. It may change with the next step."""
        if self._acting is None:
            self._acting = self._source_for_acting()
        return self._acting()

    def _source_for_acting(self) -> Callable[[], Any]:
        backend, acting = self.backend, self.network.acting_variables()
        if not acts_on_torch(self.description):
            if isinstance(backend, CpuBackend):
                start = backend.start_up_to(list(dict.fromkeys(acting.values()))[-1])
                return lambda: start
            return self._copy_into(NativeWeights(self.description, self.network).backend, acting)
        if self.device and self.device.name == "cpu":
            from covey.rl.with_torch.inference import following

            tensors = backend.tensors  # type: ignore[attr-defined]
            return following({name: tensors[variable] for name, variable in self.variables.items()})
        return self.get_weights

    def _copy_into(self, native: CpuBackend, acting: Mapping[str, Variable]) -> Callable[[], Floats]:
        def refreshed() -> Floats:
            if self._acting_steps != self.steps[-1]:
                self._acting_steps = int(self.steps[-1])
                for variable in acting.values():
                    native.write(variable, self.backend.read(variable))
            return native.flat

        return refreshed

    def _read(self, variables: Mapping[str, Variable]) -> dict[str, Floats]:
        return {name: self.backend.read(variable) for name, variable in variables.items()}

    def _write(self, variables: Mapping[str, Variable], values: NamedWeights) -> None:
        self._acting_steps = -1
        with self.on_torch():
            for name, variable in variables.items():
                self.backend.write(variable, values[name])

    def get_weights(self) -> dict[str, Floats]:
        return self._read(self.variables)

    def set_weights(self, weights: NamedWeights) -> None:
        """The targets become copies of them."""
        weights = self.network.checked(weights)
        self._write(self.variables, weights)
        self._write(self._targets, weights)

    def get_cost_weights(self) -> dict[str, Floats]:
        return self._read(self._costs)

    def set_cost_weights(self, weights: NamedWeights) -> None:
        """Their targets become copies of them."""
        require_same_shapes(weights, self._costs)
        self._write(self._costs, weights)
        self._write(self._cost_targets, weights)

    def get_variable(self, name: str) -> Floats:
        return self.backend.read(self._trained[name])

    def set_variable(self, name: str, values: Floats) -> None:
        """In the network, and in its target."""
        for variables in (self._trained, self._targets | self._cost_targets):
            self._write({name: variables[name]} if name in variables else {}, {name: values})

    def scale_variables(self, names: Sequence[str], factor: float) -> None:
        """In the network, and in its target."""
        for variables in (self._trained, self._targets | self._cost_targets):
            scaled = {name: variables[name] for name in names if name in variables}
            self._write(scaled, {name: values * factor for name, values in self._read(scaled).items()})

    def _named_moments(self) -> Iterator[tuple[str, dict[str, Variable]]]:
        for key, moments in zip(_MOMENTS, self._moments(), strict=True):
            yield key, {name: moments[weight] for name, weight in self._trained.items() if weight in moments}

    def save(self) -> State:
        """Weights and the optimisers' state, by name."""
        state: State = {"weights": self.get_weights(), "adam_steps": self.steps.tolist()}
        if self._targets:
            state["target"] = self._read(self._targets)
        if self._extra:
            state["extra"] = self._read(self._extra)
        if self._costs:
            state |= {"costs": self.get_cost_weights(), "cost_targets": self._read(self._cost_targets)}
        return state | {key: self._read(moments) for key, moments in self._named_moments()}

    def load(self, state: State) -> None:
        self.set_weights(state["weights"])
        self.steps[:] = state["adam_steps"]
        stored = [(self._targets, self.network.checked(state["weights"] | state.get("target", {})))]
        if self._extra and "extra" in state:
            require_same_shapes(state["extra"], self._extra)
            stored.append((self._extra, state["extra"]))
        if self._costs and "costs" in state:
            self.set_cost_weights(state["costs"])
            stored.append((self._cost_targets, state["cost_targets"]))
        for key, moments in self._named_moments():
            # A weight without moments was frozen until now.
            values = {name: state[key].get(name, np.zeros(moment.shape)) for name, moment in moments.items()}
            require_same_shapes(values, moments)
            stored.append((moments, values))
        for variables, given in stored:
            self._write(variables, given)
