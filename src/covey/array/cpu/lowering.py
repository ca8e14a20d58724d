"""From a graph's arrays to instructions. Views cost nothing, and a few pairs of ops become one instruction."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from covey.array.core import Array, Input, Variable, asarray, elementwise
from covey.array.cpu.emitter import Emitter, is_matrix_product
from covey.array.cpu.instructions import Instruction
from covey.array.cpu.layout import ELEMENTWISE
from covey.array.cpu.views import Buffer, View, of_caller, usual_lane_axis
from covey.array.errors import refused
from covey.array.graph import AdamStep, Graph, in_order
from covey.common.arrays import Floats

_ELEMENTWISE = frozenset(ELEMENTWISE)


class Lowered(NamedTuple):
    """A graph's instructions, in three phases that follow each other."""

    computing: list[Instruction]
    reporting: list[Instruction]  # the checks and the outputs
    updating: list[Instruction]
    constants: list[tuple[Buffer, Floats]]


def _adam_operands(step: AdamStep) -> list[list[Array]]:
    """For each weight, the kernel's operands after the weight and its moments."""
    logs = [math.log(beta) if beta else -math.inf for beta in step.betas]
    size = elementwise("adam_step_size", step.learning_rate, step.step, *logs)
    epsilon = elementwise("adam_epsilon", step.epsilon, step.step, logs[1])
    kept = 1 - step.learning_rate * step.weight_decay if step.weight_decay else asarray(1.0)
    scalars = step.gradient_scale, epsilon, asarray(1 - step.betas[0]), asarray(1 - step.betas[1]), kept
    return [
        [gradient, size * step.units[weight] if weight in step.units else size, *scalars]
        for weight, gradient in zip(step.weights, step.gradients, strict=True)
    ]


class _Lowering:
    def __init__(self, roots: Sequence[Array], variables: Mapping[Variable, View], is_parallel: bool) -> None:
        self.emit, self._variables = Emitter(is_parallel), variables
        self.views: dict[Array, View] = {}
        arrays = in_order(roots)
        self._uses = collections.Counter([*roots, *(source for x in arrays for source in x.inputs)])
        self._fused: dict[Array, Array] = {}  # by an array, the input that its instruction computes too
        self._from_inputs: set[Array] = set()
        for x in arrays:
            if x.op == "input" or not self._from_inputs.isdisjoint(x.inputs):
                self._from_inputs.add(x)
            if (inner := self._fusable_input(x)) is not None:
                self._fused[x] = inner
        skipped = set(self._fused.values())
        for x in arrays:
            if x not in skipped:
                self.views[x] = self._lowered(x)

    def _is_product(self, x: Array) -> bool:
        return x.op == "contract" and x.inputs[0].size > 0 and is_matrix_product(*x.options, x.shape)  # type: ignore[call-arg]

    def _fusable_input(self, x: Array) -> Array | None:
        for inner in x.inputs if x.op in ("add", "relu", "sum") else ():
            if self._uses[inner] > 1:
                continue
            if x.op == "sum":
                fits = inner.op in ("multiply", "square")
            elif x.op == "add":
                # A product that all rows share has the sum's shape in a batch of one. Fused, it would round otherwise.
                is_shared = x in self._from_inputs and inner not in self._from_inputs
                fits = inner.shape == x.shape and not is_shared and self._is_product(inner)
            else:
                fits = self._is_product(inner) or (inner.op == "add" and self._fused.get(inner, inner).op == "contract")
            if fits:
                return inner
        for inner in x.inputs if x.op == "add" else ():
            if inner.op == "multiply" and inner.shape == x.shape and self._uses[inner] == 1:
                return inner
        return None

    def _product(self, x: Array) -> View:
        """`x` is a contraction, perhaps with something added to it, and perhaps through a ReLU after that."""
        is_relu, start = x.op == "relu", None
        if is_relu:
            x = self._fused[x]
        if x.op == "add":
            (other,) = (source for source in x.inputs if source is not self._fused[x])
            x, start = self._fused[x], self.views[other]
        (a, b), (a_labels, b_labels, labels) = x.inputs, x.options
        if not a.size:
            return self.emit.constant(0.0).broadcast(x.shape)
        return self.emit.contract((self.views[a], a_labels), (self.views[b], b_labels), labels, start, is_relu)

    def _lowered(self, x: Array) -> View:
        emit = self.emit
        if isinstance(x, Variable):
            return self.variable(x)
        if isinstance(x, Input):
            return of_caller(x.source)
        if 0 in x.shape:
            return emit.constant(0.0).broadcast(x.shape)
        if x.op == "sum" and x in self._fused:
            inner = self._fused[x]
            factors = [self.views[source].broadcast(inner.shape) for source in (inner.inputs[0], inner.inputs[-1])]
            return emit.reduce("dot", factors, x.options)
        if x in self._fused and self._fused[x].op == "multiply":
            (other,) = (source for source in x.inputs if source is not self._fused[x])
            return emit.elementwise(
                "product_plus", [self.views[one] for one in (*self._fused[x].inputs, other)], x.shape
            )
        if x.op == "contract" or x in self._fused:
            return self._product(x)

        inputs = [self.views[source] for source in x.inputs]
        if x.op in _ELEMENTWISE:
            return emit.elementwise(x.op, inputs, x.shape)
        match x.op:
            case "constant":
                return emit.constant(x.options[0])
            case "stop_gradient" | "gradient":
                return inputs[0]
            case "reshape":
                return emit.reshape(inputs[0], x.shape)
            case "permute":
                return inputs[0].permuted(x.options)
            case "broadcast":
                return inputs[0].broadcast(x.shape)
            case "slice":
                return inputs[0].sliced(*x.options)
            case "windows":
                return inputs[0].windows(*x.options)
            case "overlap_add":
                return emit.overlap_add(inputs[0], x.shape, *x.options)
            case "concat":
                return emit.concat(inputs, x.options[0], x.shape)
            case "sum" | "max":
                return emit.reduce(x.op, inputs, x.options)
            case "gather":
                return emit.gather(inputs[0], inputs[1], x.options[0], x.shape)
            case "scatter_add":
                return emit.scatter_add(inputs[0], inputs[1], x.options[0], x.shape)
            case "unpack_bytes":
                return _as_bytes(inputs[0], x)
        raise refused("This graph calls torch, so only the torch back end can run it.")

    def variable(self, variable: Variable) -> View:
        if variable not in self._variables:
            raise refused(f"The graph uses a variable of shape {variable.shape} that its back end does not hold.")
        return self._variables[variable]

    def detach_from(self, value: Array, changed: set[Buffer]) -> None:
        """Copy it if it is a view of memory that is written before it is read."""
        view = self.views[value]
        if view.buffer in changed:
            self.views[value] = self.emit.elementwise("identity", [view], view.shape)

    def operand_for(self, variable: Variable, value: Array) -> View:
        """`value` laid out as the variable is."""
        view = self.emit.as_floats(self.views[value]).broadcast(variable.shape)
        return self.emit.along(view, usual_lane_axis(view.shape), may_repeat=True) if view.shape else view

    def take_instructions(self) -> list[Instruction]:
        taken, self.emit.instructions = self.emit.instructions, []
        return taken


def _as_bytes(words: View, x: Array) -> View:
    if words.buffer.kind != "caller" or (words.shape[-1] > 1 and words.strides[-1] != 4):
        raise refused("Bytes can be unpacked only from an input's own rows, or from slices of them.")
    return View(words.buffer, words.offset, x.shape, (*words.strides[:-1], 1), is_bytes=True)


def lowered(graph: Graph, variables: Mapping[Variable, View], is_parallel: bool) -> Lowered:
    graph.validate()
    updates: list[tuple[str, list[Variable], list[Array]]] = []  # an op, the variables that it writes, and its inputs
    for step in graph.adam_steps:
        kept = zip(step.weights, step.first_moments, step.second_moments, strict=True)
        updates += [("adam", list(own), inputs) for own, inputs in zip(kept, _adam_operands(step), strict=True)]
    updates += [("identity", [variable], [value]) for variable, value in graph.assignments.items()]

    roots = [*graph.checks, *(value for _, value in graph.outputs), *(x for _, _, inputs in updates for x in inputs)]
    lowering = _Lowering(roots, variables, is_parallel)
    emit, views = lowering.emit, lowering.views
    passed_on = {views[x].buffer for x in roots}
    changed = {buffer for buffer in passed_on if buffer.owner is not None and graph.may_overwrite(buffer.owner)}
    for _, value in graph.outputs:
        lowering.detach_from(value, changed)
    changed |= {lowering.variable(variable).buffer for _, written, _ in updates for variable in written}
    for _, _, inputs in updates:
        for value in inputs:
            lowering.detach_from(value, changed)
    operands = [[lowering.operand_for(written[0], x) for x in inputs] for _, written, inputs in updates]
    checks = [emit.as_floats(views[check]) for check in graph.checks]
    computing = lowering.take_instructions()

    for number, check in enumerate(checks, 1):
        emit.check(check, number)
    for destination, value in graph.outputs:
        emit.copy(of_caller(destination), views[value].broadcast(destination.shape))
    reporting = lowering.take_instructions()

    for (op, written, _), sources in zip(updates, operands, strict=True):
        if written[0].size:
            emit.lanewise(op, [*map(lowering.variable, written), *sources], usual_lane_axis(written[0].shape))
    return Lowered(computing, reporting, lowering.take_instructions(), emit.constants)
