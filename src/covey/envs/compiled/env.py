"""The class that users derive a compiled env from."""

import inspect
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any, ClassVar

import gymnasium
import numpy as np

from covey.common.errors import EnvError
from covey.common.wording import brief, suggestion
from covey.envs.compiled.buffers import Buffer, Fields, parameter_tuple, state_record
from covey.envs.compiled.history import ParameterHistory
from covey.envs.observations import BadValueError
from covey.envs.spaces import space_data

ARGUMENTS = {
    "reset": ("state", "parameters", "rng", "observation"),
    "step": ("state", "action", "parameters", "rng", "observation"),
}
RETURNS = {
    "reset": "must return nothing, and write into `observation`",
    "step": "must return (reward, terminated, truncated), and write into `observation`",
}


class _FloatErrors:
    """Takes NumPy's reports of floating-point errors, in the place of its warnings."""

    def write(self, report: str) -> None:
        if re.search(r"in scalar (divide|floor_divide|remainder|divmod)", report):
            raise ZeroDivisionError("division by zero")
        warnings.warn(report.removeprefix("Warning: ").strip(), RuntimeWarning, stacklevel=2)


def _dividing_as_compiled() -> np.errstate:
    """The state holds NumPy's numbers, which would only warn of a division by zero where compiled code raises."""
    return np.errstate(divide="log", invalid="log", call=_FloatErrors())


class Core:
    """An env's functions and their memory. They run as Python unless it has been given a `compiler`."""

    def __init__(
        self,
        functions: Mapping[str, Callable[..., Any]],
        buffers: tuple[Buffer, Buffer],
        state: Mapping[str, Any],
        parameters: Mapping[str, Any],
        info: Sequence[str],
    ) -> None:
        self.functions, (self.observation, self.action), self.info = functions, buffers, tuple(info)
        self.state, self.parameters = state_record(state), parameter_tuple(parameters)
        self.rng, self.outcome = np.random.default_rng(), np.zeros(3)
        self.compiler: Callable[[Core], tuple[Any, Any]] | None = None
        self.step_seconds = 0.0  # of the last compiled step, without the Python around it
        self._calls: tuple[Any, Any] | None = None
        self.history = ParameterHistory()
        self.replayed: ParameterHistory | None = None  # set while a saved episode is played again
        for role, function in functions.items():
            if not inspect.isfunction(plain := getattr(function, "py_func", function)):
                raise EnvError(f"A CompiledEnv's {role} must be a plain function, not a method; got {brief(function)}.")
            if len(inspect.signature(plain).parameters) != len(ARGUMENTS[role]):
                raise EnvError(f"A CompiledEnv's {role} must take ({', '.join(ARGUMENTS[role])}), and nothing else.")
        numbers = [name for name in state if not self.state.dtype[name].shape]
        for name in [info] if isinstance(info, str) else info:
            if name not in numbers or isinstance(info, str):
                raise EnvError(
                    f"info must be a list of single numbers in state; got {name!r}.{suggestion(name, numbers)}"
                )

    def change_parameters(self, changes: Mapping[str, Any]) -> None:
        old = self.parameters._asdict()
        self.parameters, self._calls = parameter_tuple(old | changes), None
        self.history.record(old, {name: getattr(self.parameters, name) for name in changes})

    def restore_parameters(self, saved: Mapping[str, Any]) -> None:
        """Unlike a change, this is not recorded. A parameter that the env no longer has is left out."""
        if saved:
            values = {name: saved.get(name, value) for name, value in self.parameters._asdict().items()}
            self.parameters, self._calls = parameter_tuple(values), None

    def set_compiler(self, compiler: Callable[["Core"], tuple[Any, Any]]) -> None:
        self.compiler, self._calls = compiler, None

    def calls(self) -> tuple[Any, Any] | None:
        """Of the compiled reset and step, with all their arguments."""
        if self.compiler and not self._calls:
            self._calls = self.compiler(self)
        return self._calls

    def reset(self) -> None:
        if self.replayed:
            self.restore_parameters(self.replayed.at_reset)
        self.history.begin_episode()
        self.observation.clear()
        if calls := self.calls():
            calls[0]()
            return
        with _dividing_as_compiled():
            returned = self.functions["reset"](Fields(self.state), self.parameters, self.rng, self.observation.argument)
        if returned is not None:
            raise BadValueError(f"reset {RETURNS['reset']}")

    def step(self) -> Sequence[Any]:
        if self.replayed:
            self.restore_parameters(self.replayed.by_step.get(self.history.steps, {}))
        self.history.steps += 1
        self.observation.clear()
        if calls := self.calls():
            started = perf_counter()
            calls[1]()
            self.step_seconds = perf_counter() - started
            return self.outcome.tolist()
        state, action, observation = Fields(self.state), self.action.argument, self.observation.argument
        with _dividing_as_compiled():
            returned = self.functions["step"](state, action, self.parameters, self.rng, observation)
        if not (isinstance(returned, tuple) and len(returned) == 3 and not any(map(np.ndim, returned))):
            raise BadValueError(f"step {RETURNS['step']}; it returned {brief(returned)}")
        return returned

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_calls": None, "parameters": self.parameters._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.parameters = parameter_tuple(state["parameters"])


class CompiledEnv(gymnasium.Env[Any, Any]):
    """An env made of two plain functions. Training and evaluation compile them; elsewhere they run as Python.

    reset(state, parameters, rng, observation)
    step(state, action, parameters, rng, observation) -> reward, terminated, truncated

    Both change `state` and write all of `observation` in place. `state` declares fields, as in
    {"day": int, "stock": (float, 3)}. `parameters` holds numbers and arrays that the functions only read. `info` names
    fields of the state to report with each step.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": []}  # type: ignore[misc]

    def __init__(
        self,
        reset: Callable[..., None],
        step: Callable[..., tuple[Any, Any, Any]],
        observation_space: gymnasium.Space[Any],
        action_space: gymnasium.Space[Any],
        state: Mapping[str, Any],
        parameters: Mapping[str, Any] | None = None,
        info: Sequence[str] = (),
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        observation = Buffer(space_data(observation_space, "observation_space"), "observation")
        action = Buffer(space_data(action_space, "action_space"), "action")
        self._core = Core({"reset": reset, "step": step}, (observation, action), state, parameters or {}, info)
        self._np_random, self._np_random_seed = self._core.rng, -1

    @property
    def state(self) -> Any:
        """Its fields are attributes, which can also be set."""
        return Fields(self._core.state)

    @property
    def parameters(self) -> Any:
        return self._core.parameters

    def set_parameters(self, **changes: Any) -> None:
        """For a curriculum. They take effect at the next step, and checkpoints keep them."""
        known = self.parameters._asdict()
        for name in changes.keys() - known.keys():
            raise EnvError(f"{type(self).__name__} has no parameter {name!r}.{suggestion(name, known)}")
        self._core.change_parameters(changes)

    @property
    def np_random(self) -> np.random.Generator:
        return self._core.rng

    @np_random.setter
    def np_random(self, value: np.random.Generator) -> None:
        self._core.rng.bit_generator.state = value.bit_generator.state  # compiled code holds the generator's address
        self._np_random_seed = -1

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.np_random, self._np_random_seed = gymnasium.utils.seeding.np_random(seed)
        if options:
            raise EnvError(f"A CompiledEnv's reset() takes no options; got {brief(options)}. Use set_parameters().")
        self._core.reset()
        return self._core.observation.read(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        core = self._core
        core.action.write(action)
        reward, terminated, truncated = core.step()
        info = {name: core.state[name].item() for name in core.info}
        return core.observation.read(), float(reward), bool(terminated), bool(truncated), info

    def get_state(self) -> dict[str, Any]:
        """For checkpoints, which hold the generator too."""
        return {name: self._core.state[name][0].tolist() for name in self._core.state.dtype.names or ()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        if sorted(state) != sorted(names := self._core.state.dtype.names or ()):
            raise EnvError(f"The saved state has the fields {list(state)}, and this env {list(names)}.")
        for name, value in state.items():
            self._core.state[name][0] = np.reshape(value, self._core.state.dtype[name].shape)
