"""A policy's network as a worker runs it: on the CPU back end, or with torch."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from covey import array as xp
from covey import nn
from covey.array.cpu.backend import CpuProgram
from covey.array.cpu.layout import VECTOR, padded
from covey.array.cpu.views import SMALL_BATCH
from covey.common.arrays import Floats
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import unpack
from covey.rl.policy.network import NamedWeights
from covey.rl.policy.placement import NativeWeights, acts_on_torch
from covey.rl.settings import Settings


class Pass(NamedTuple):
    """`run` fills `outputs` and `states` from `inputs` and `seed`. They may have more rows than were asked for."""

    run: Callable[[], Any]
    inputs: Floats
    seed: Floats
    outputs: Floats
    states: Floats  # the parts of the state side by side


class ActingNetwork(Protocol):
    most_rows: int  # of one pass

    def load(self, parameters: Any) -> Any:
        """What `use` takes, of this network or of another like it."""

    def use(self, weights: Any) -> None: ...

    def for_rows(self, rows: int) -> Pass: ...


def _arrays(description: PolicyDescription, rows: int) -> list[Floats]:
    layout = description.layout
    widths = layout.width, description.head.outputs(description.actions), layout.width - layout.reward.stop
    inputs, outputs, states = (np.zeros((rows, width), np.float32) for width in widths)
    return [inputs, np.zeros(1, np.float32), outputs, states]


class _Native:
    most_rows = 128  # so that activations stay in the cache

    def __init__(self, description: PolicyDescription, explores: bool) -> None:
        self._description, self._own = description, NativeWeights(description)
        self._explores = explores and self._own.network.explores_by_itself
        self._weights = self._own.backend.flat
        self._compiled: dict[int, tuple[CpuProgram, Pass]] = {}

    def load(self, parameters: Floats) -> Floats:
        """A learner in this process lends its own."""
        if parameters is self._weights:
            return parameters
        assert len(parameters) == len(self._own.backend.flat)
        if parameters.ctypes.data % VECTOR == 0:
            return parameters
        self._own.backend.flat[:] = parameters
        return self._own.backend.flat

    def use(self, weights: Floats) -> None:
        if weights is not self._weights:
            self._weights = weights
            for program, _ in self._compiled.values():
                program.use_variables_in(weights)

    def for_rows(self, rows: int) -> Pass:
        rows = padded(rows) if rows > SMALL_BATCH else rows
        if rows not in self._compiled:
            inputs, seed, outputs, states = arrays = _arrays(self._description, rows)
            with nn.tracing(xp.Input(seed)[0] if self._explores else None):
                heads, _, state = self._own.network.acting(unpack(self._description, xp.Input(inputs)))
            graph = xp.Graph([(outputs, heads), (states, xp.concat(state, 1))] if state else [(outputs, heads)])
            program = self._own.backend.compile(graph)
            program.use_variables_in(self._weights)
            self._compiled[rows] = program, Pass(program.call, *arrays)
        return self._compiled[rows][1]


class _OnTorch:
    most_rows = 4096

    def __init__(self, description: PolicyDescription, settings: Settings, explores: bool) -> None:
        self._description, self._settings, self._explores = description, settings, explores
        self._in_use: Any = None

    @functools.cached_property
    def _inference(self) -> Any:
        from covey.rl.with_torch.devices import Device
        from covey.rl.with_torch.inference import TorchInference

        device = Device(self._settings.num_gpus_per_worker, max(1, int(self._settings.num_cpus_per_worker)))
        return TorchInference(self._description, device)

    def load(self, parameters: NamedWeights) -> Any:
        self._inference.load(parameters)
        return self._inference

    def use(self, weights: Any) -> None:
        self._in_use = weights

    def for_rows(self, rows: int) -> Pass:
        inputs, seed, outputs, states = arrays = _arrays(self._description, rows)

        def run() -> None:
            draws = self._explores and self._in_use.needs_seed
            outputs[:], _, state = self._in_use(inputs, seed=int(seed[0]) if draws else None)
            if state:
                np.concatenate(state, axis=1, out=states)

        return Pass(run, *arrays)


def acting_network(description: PolicyDescription, settings: Settings, explores: bool) -> ActingNetwork:
    if acts_on_torch(description):
        return _OnTorch(description, settings, explores)
    return _Native(description, explores)
