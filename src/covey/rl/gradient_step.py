"""From an algorithm's losses to one program that takes a gradient step, or says which term stopped being finite."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from covey import array as xp
from covey import nn
from covey.array import Array, Graph, Variable
from covey.array.cpu.backend import CpuProgram
from covey.array.graph import in_order
from covey.common.arrays import Floats
from covey.common.errors import DivergenceError
from covey.nn.traces import SEEDS
from covey.rl.learner import Learner

if TYPE_CHECKING:
    from covey.array.cpu.calls import Call

Terms = Mapping[str, Array]  # scalars that add up to a loss, by what an error calls them
GRADIENT_NORM = "grad_gnorm"


class Losses(NamedTuple):
    by_optimiser: Mapping[str, Terms]  # one that is left out takes no step
    statistics: Mapping[str, Array]
    outputs: Sequence[tuple[Floats, Array]] = ()  # further results, and where each is to be written


class Controls:
    """The numbers that a learner's steps read each time, and those that they report."""

    def __init__(self, optimisers: int, statistics: Sequence[str]) -> None:
        self.rates = np.zeros(optimisers, np.float32)
        self.limits = np.array([math.inf, 1e-8], np.float32)  # of a gradient's norm, and Adam's epsilon
        self.clock = np.zeros(optimisers + 1, np.float32)  # as `set_clock` fills it
        self.names = list(statistics)
        self.statistics = np.full(len(statistics), math.nan, np.float32)

    @property
    def steps_taken(self) -> Array:
        """By the last optimiser, before this step."""
        return xp.Input(self.clock)[-2] - 1


def total(terms: Terms) -> Array:
    return functools.reduce(operator.add, terms.values())


class _Turn:
    """The graph of one step."""

    def __init__(
        self, learner: Learner, controls: Controls, losses: Callable[[], Losses], units: Mapping[Variable, Array]
    ) -> None:
        self._learner = learner
        clock, rates, (grad_clip, epsilon) = xp.Input(controls.clock), xp.Input(controls.rates), _each(controls.limits)
        with nn.tracing(clock[-1]) as trace:
            self._losses = losses()
        self.couples_rows = trace.couples_rows
        self.due = [name in self._losses.by_optimiser for name in learner.optimisers]
        self._terms = [
            (own, name, term) for own, terms in self._losses.by_optimiser.items() for name, term in terms.items()
        ]
        self.graph = Graph(list(self._losses.outputs), [term for _, _, term in self._terms], trace.updates)

        norms = []
        for position, (name, adam) in enumerate(learner.optimisers.items()):
            if self.due[position]:
                gradients = self._gradients(total(self._losses.by_optimiser[name]), name)
                own_units = {weight: unit for weight, unit in units.items() if weight in gradients}
                gradients |= {weight: gradients[weight] * unit for weight, unit in own_units.items()}
                norms.append(xp.norm(list(gradients.values())))
                scale = nn.clipping_scale(norms[-1], grad_clip)
                if gradients:
                    step = adam.step(gradients, clock[position], rates[position], epsilon, scale, own_units)
                    self.graph.adam_steps.append(step)
        norm = norms[0] if len(norms) == 1 else xp.norm(norms)
        self.graph.checks.append(norm)
        for name, value in {**self._losses.statistics, GRADIENT_NORM: norm}.items():
            if name in controls.names:
                self.graph.outputs.append((controls.statistics[controls.names.index(name), ...], value))

    def _gradients(self, loss: Array, optimiser: str) -> dict[Variable, Array]:
        used = set(in_order([loss]))
        weights = [weight for weight in self._learner.optimisers[optimiser].first_moments if weight in used]
        return dict(zip(weights, xp.gradients(loss, weights), strict=True)) if weights else {}

    def culprit(self, status: int) -> str:
        """What the failed check is about. The step's inputs must still be as it found them."""
        if status <= len(self._terms):
            return self._terms[status - 1][1]
        norms = [xp.norm(list(self._gradients(term, own).values())) for own, _, term in self._terms]
        status = self._learner.backend.compile(Graph(checks=norms))()
        return f"the gradient of {self._terms[status - 1][1]}" if status else "the gradient"


def _each(numbers: Floats) -> list[Array]:
    return [xp.Input(numbers[at, ...]) for at in range(len(numbers))]


class GradientStep:
    """Calling it takes a step. With two `losses`, the first is used once in every `period` steps, and else the second.

    `units` are powers of two. Adam sees those weights divided by them, so that its steps there are that much longer.
    """

    def __init__(
        self,
        learner: Learner,
        controls: Controls,
        losses: Sequence[Callable[[], Losses]],
        period: int = 1,
        units: Mapping[Variable, Array] | None = None,
    ) -> None:
        self._learner, self._controls, self._period = learner, controls, period
        self._turns = [_Turn(learner, controls, own, units or {}) for own in losses]
        self.couples_rows = any(turn.couples_rows for turn in self._turns)

    @functools.cached_property
    def _programs(self) -> list[xp.Program]:
        return [self._learner.backend.compile(turn.graph) for turn in self._turns]

    @functools.cached_property
    def call(self) -> "Call":
        """On the CPU back end, the step for other kernels to take. It returns 0 if all was finite."""
        from covey.array.cpu.calls import Call
        from covey.rl.kernels.updates import take_step

        turns = []
        for program, turn in zip(self._programs, self._turns, strict=True):
            assert isinstance(program, CpuProgram)
            turns.append([program.call.address, *turn.due])
        own = self._learner.steps, self._controls.clock, self._learner.seed % SEEDS
        return Call.of(take_step, *own, np.array(turns, np.int64), self._period)

    def __call__(self) -> None:
        """Raises, and changes nothing, if a loss or a gradient is not finite. With torch, call it `on_torch`."""
        status = self._take_on_torch() if self._learner.device else self.call()
        if status:
            raise DivergenceError(f"{self._turns[self._next_turn].culprit(status)} stopped being finite")

    @property
    def _next_turn(self) -> int:
        return 1 if self._learner.steps[-1] % self._period else 0

    def _take_on_torch(self) -> int:
        from covey.rl.kernels.updates import set_clock

        turn = self._next_turn
        set_clock(self._learner.steps, self._controls.clock, self._learner.seed % SEEDS)
        status = self._programs[turn]()
        if not status:
            self._learner.steps += self._turns[turn].due
        return status
