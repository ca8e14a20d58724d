"""Emits the instructions for operations on views. It chooses layouts, which never change a result's bits."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from covey.array.core import Shape, with_size
from covey.array.cpu import layout
from covey.array.cpu.instructions import (
    LEAST_SHARED_COST,
    PASS_COST,
    Instruction,
    Loop,
    elementwise_op,
    in_memory_order,
    loops_over,
    merged,
    once,
    reduction_op,
    take_longest,
    widened,
)
from covey.array.cpu.layout import FLOAT, LANES
from covey.array.cpu.views import FEW_ROWS, SMALL_BATCH, Buffer, View, lanes_first, strides_for, usual_lane_axis
from covey.common.arrays import Floats

Labelled = tuple[View, str]  # with a letter for each axis
_FOLDED: dict[str, np.ufunc] = {
    name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide", "negative")
}


class Emitter:
    """With `is_parallel`, large instructions keep the rows that threads share."""

    def __init__(self, is_parallel: bool) -> None:
        self.instructions: list[Instruction] = []
        self.constants: list[tuple[Buffer, Floats]] = []
        self._is_parallel = is_parallel
        self._numbers: dict[str, View] = {}  # by their digits, which tell 0 from -0
        self._values: dict[Buffer, float] = {}  # of those
        self._copies: dict[tuple[View, int], View] = {}

    def fresh(self, shape: Shape, lane_axis: int, order: list[int] | None = None) -> View:
        strides, size = strides_for(shape, order or lanes_first(len(shape), lane_axis))
        return View(Buffer("scratch", size), 0, shape, strides)

    def constant(self, values: NDArray[Any] | float) -> View:
        if isinstance(values, float) and values.hex() in self._numbers:
            return self._numbers[values.hex()]
        shape = np.shape(values)
        strides, size = strides_for(shape, lanes_first(len(shape), usual_lane_axis(shape)))
        view, memory = View(Buffer("constant", size), 0, shape, strides), np.zeros(size // FLOAT, np.float32)
        self.constants.append((view.buffer, memory))
        with np.errstate(over="ignore"):
            if isinstance(values, float):
                self._numbers[values.hex()], memory[:] = view, values
                self._values[view.buffer] = values
            else:
                as_strided(memory, shape, strides)[...] = values
        return view

    def along(self, view: View, axis: int, may_repeat: bool = False) -> View:
        """The same values, as vectors along an axis. With `may_repeat`, one value for all lanes will do."""
        if view.is_along(axis):
            return view
        compact = view.unbroadcast()
        if compact.shape[axis] == 1 and may_repeat and not view.is_bytes:
            return view
        compact = compact.arranged(with_size(compact.shape, axis, view.shape[axis]), compact.strides)
        if (compact, axis) not in self._copies:
            order = lanes_first(len(view.shape), axis)
            if view.buffer.kind == "caller":  # so that its memory is read in order
                order[1:] = sorted(order[1:], key=lambda other: view.strides[other])
            self._copies[compact, axis] = self.fresh(compact.shape, axis, order)
            self.copy(self._copies[compact, axis], compact, axis)
        return self._copies[compact, axis].broadcast(view.shape)

    def copy(self, target: View, source: View, lane_axis: int | None = None) -> None:
        """With `lane_axis`, whole vectors may be written along that axis of the target."""
        if 0 in target.shape:
            return
        if lane_axis is not None:
            gives_vectors = not target.shape or source.is_along(lane_axis) or not source.strides[lane_axis]
            if gives_vectors and not source.is_bytes:
                self.lanewise("identity", [target, source], lane_axis)
                return
        loops = in_memory_order(loops_over([target, source]))
        lanes = loops.pop(0) if loops else once(2)
        loops.sort(key=lambda loop: abs(loop.strides[1]) or math.inf)
        rows = loops.pop(0) if loops else once(2)
        if rows.count > lanes.count and lanes.count < FEW_ROWS:
            lanes, rows = rows, lanes
        op = layout.COPY_BYTES if source.is_bytes else layout.COPY
        self.instructions.append(Instruction(op, [target, source], lanes, rows, once(2), outer=loops))

    def reshape(self, view: View, shape: Shape) -> View:
        if (reshaped := view.reshaped(shape)) is not None:
            return reshaped
        lane_axis = usual_lane_axis(shape)
        result = self.fresh(shape, lane_axis)
        if (target := result.reshaped(view.shape)) is not None:
            self.copy(target, view, 0 if lane_axis == 0 and view.shape[0] == shape[0] else None)
            return result
        strides = tuple(FLOAT * math.prod(view.shape[axis + 1 :]) for axis in range(len(view.shape)))
        in_order = self.fresh((math.prod(shape),), 0).arranged(view.shape, strides)
        self.copy(in_order, view)
        return self.reshape(in_order, shape)

    def _lane_axis_for(self, views: Sequence[View], shape: Shape) -> int:
        """That of the largest of them, so that it needs no copy."""
        if not shape or shape[0] > SMALL_BATCH:
            return 0
        largest = max(views, key=lambda view: math.prod(view.unbroadcast().shape))
        axis = largest.lane_axis()
        return usual_lane_axis(shape) if axis is None else axis

    def lanewise(self, op: str, operands: Sequence[View], lane_axis: int, can_be_shared: bool = True) -> None:
        """All operands have one shape, and give vectors along `lane_axis` or one value for all of its lanes."""
        loops = loops_over(operands)
        lanes = loops.pop(lane_axis) if loops else once(len(operands))
        if lanes.count == 1:
            lanes = Loop(1, tuple([0 if view.buffer.kind == "caller" else FLOAT for view in operands]))
        loops = in_memory_order(loops)
        is_large = math.prod(operands[0].shape) // LANES * PASS_COST >= LEAST_SHARED_COST
        if not (self._is_parallel and can_be_shared and is_large):
            lanes = widened(lanes, loops)
        rows, depth = take_longest(loops, len(operands)), once(len(operands))
        self.instructions.append(
            Instruction(elementwise_op(op), operands, lanes, rows, depth, outer=loops, can_be_shared=can_be_shared)
        )

    def _folded(self, op: str, inputs: Sequence[View]) -> View | None:
        """The result of arithmetic on numbers, or of a product with 1. Gradients begin with many of those."""
        if op not in _FOLDED:
            return None
        numbers = [self._values.get(view.buffer) for view in inputs]
        if None not in numbers:
            with np.errstate(all="ignore"):
                return self.constant(float(_FOLDED[op](*np.array(numbers, np.float32))))
        if op == "multiply" and 1 in numbers:
            return inputs[1 - numbers.index(1)]
        return None

    def elementwise(self, op: str, inputs: Sequence[View], shape: Shape) -> View:
        if (folded := self._folded(op, inputs)) is not None:
            return folded.broadcast(shape)
        views = [view.broadcast(shape) for view in inputs]
        if not shape:
            return self.elementwise(op, views, (1,)).arranged((), ())
        lane_axis = self._lane_axis_for(views, shape)
        result = self.fresh(shape, lane_axis)
        self.lanewise(op, [result, *[self.along(view, lane_axis, may_repeat=True) for view in views]], lane_axis)
        return result

    def concat(self, parts: Sequence[View], axis: int, shape: Shape) -> View:
        lane_axis = self._lane_axis_for(parts, shape)
        result, start = self.fresh(shape, lane_axis), 0
        for part in parts:
            stop = start + part.shape[axis]
            fills_vectors = axis != lane_axis or (start % LANES == 0 and (stop % LANES == 0 or stop == shape[axis]))
            self.copy(result.sliced(axis, start, stop), part, lane_axis if fills_vectors else None)
            start = stop
        return result

    def _zeros(self, shape: Shape, lane_axis: int) -> View:
        result = self.fresh(shape, lane_axis)
        self.copy(result, self.constant(0.0).broadcast(shape), lane_axis)
        return result

    def overlap_add(self, parts: View, shape: Shape, axis: int, size: int, step: int) -> View:
        """The adjoint of `windows`."""
        if not axis:  # the windows must not lie along the lanes
            total = self.overlap_add(self.reshape(parts, (1, *parts.shape)), (1, *shape), 1, size, step)
            return total.arranged(shape, total.strides[1:])
        total, parts = self._zeros(shape, 0), self.along(parts, 0, may_repeat=True)
        places = total.windows(axis, size, step)
        # Windows overlap, so the order of the loops decides the bits, and must not depend on threads.
        self.lanewise("add", [places, places, parts], 0, can_be_shared=False)
        return total

    def gather(self, source: View, indices: View, axis: int, shape: Shape) -> View:
        result = self.fresh(shape, usual_lane_axis(shape))
        self._by_index(layout.GATHER, result, source, indices, axis)
        return result

    def scatter_add(self, values: View, indices: View, axis: int, shape: Shape) -> View:
        result = self._zeros(shape, usual_lane_axis(shape))
        self._by_index(layout.SCATTER_ADD, result, values, indices, axis)
        return result

    def _by_index(self, op: int, target: View, source: View, indices: View, axis: int) -> None:
        views = [target, self.as_floats(source), self.as_floats(indices)]
        indexed = 1 if op == layout.GATHER else 0
        shape, table = views[1 - indexed].shape, views[indexed]
        views[indexed] = table.sliced(axis, 0, 1)
        loops = merged(loops_over([view.broadcast(shape) for view in views]))
        lanes, rows = (loops.pop(0) if loops else once(3) for _ in range(2))
        depth = Loop(table.shape[axis], (table.strides[axis],) * 3)
        self.instructions.append(Instruction(op, views, lanes, rows, depth, outer=loops, can_be_shared=bool(indexed)))

    def as_floats(self, view: View) -> View:
        if not view.is_bytes:
            return view
        return self.elementwise("identity", [view], view.shape)

    def reduce(self, kind: str, inputs: Sequence[View], axes: tuple[int, ...]) -> View:
        """A reduction over the first axis is done along the lanes. Any other is one chain, which every row shares."""
        full = inputs[0].shape
        kept = [axis for axis in range(len(full)) if axis not in axes]
        shape, is_along = tuple(full[axis] for axis in kept), axes[0] == 0
        if is_along:
            lane_axis = usual_lane_axis(full) if usual_lane_axis(full) in axes else 0
            result = self.fresh(shape, usual_lane_axis(shape))
        else:
            lane_axis = self._lane_axis_for(inputs, full)
            lane_axis = lane_axis if lane_axis in kept else 0
            result = self.fresh(shape, kept.index(lane_axis))
        strides = dict(zip(kept, result.strides, strict=True))
        spread = result.arranged(full, tuple(strides.get(axis, 0) for axis in range(len(full))))
        operands = [spread, *[self.along(view, lane_axis) for view in inputs]]
        loops = loops_over(operands)
        summed = [loops[axis] for axis in axes if axis != lane_axis]
        free = [loops[axis] for axis in kept if axis != lane_axis]
        self._emit_reduction(reduction_op(kind, is_along), operands, loops[lane_axis], summed, free)
        return result

    def _emit_reduction(
        self, op: int, operands: Sequence[View], lanes: Loop, summed: list[Loop], free: list[Loop]
    ) -> None:
        free = in_memory_order(free)
        if lanes.count == 1:  # its strides may be anything, but the kernel steps through floats once it is widened
            lanes = Loop(1, (FLOAT,) * len(operands))
        if op < layout.ALONG:
            summed, lanes = merged(summed), widened(lanes, free)
        else:  # here the bits depend on what the kernel's own loop covers, so that must not follow the layout
            summed = [loop for loop in summed if loop.count > 1]
        depth = summed.pop(0) if summed else once(len(operands))
        rows = take_longest(free, len(operands))
        self.instructions.append(Instruction(op, operands, lanes, rows, depth, summed, free))

    def contract(self, a: Labelled, b: Labelled, labels: str, start: View | None = None, is_relu: bool = False) -> View:
        """`start` and `is_relu` are only for those of which `is_matrix_product` holds."""
        sizes = dict(zip(a[1] + b[1], a[0].shape + b[0].shape, strict=True))
        shape = tuple(sizes[label] for label in labels)
        summed = [label for label in b[1] if label not in labels]
        if not sizes:
            return self.elementwise("multiply", [a[0], b[0]], ())
        if not is_matrix_product(a[1], b[1], labels, shape):
            is_along = not labels or labels[0] not in a[1] or labels[0] not in b[1]
            lane = summed[0] if is_along else labels[0]
            result = self.fresh(shape, usual_lane_axis(shape) if is_along else 0)
            factors = [(self.along(view, own.index(lane)), own) for view, own in (a, b)]
            operands = [(result, labels), *factors]
            loops = _loops_by_label(operands, sizes)
            lanes = loops.pop(lane)
            depths = [loops.pop(label) for label in summed if label != lane]
            views = [view for view, _ in operands]
            self._emit_reduction(reduction_op("dot", is_along), views, lanes, depths, list(loops.values()))
            return result

        (a, b), lane = (b, a) if labels[0] in a[1] else (a, b), labels[0]
        own_axis = a[0].lane_axis()
        if shape[0] <= SMALL_BATCH and own_axis is not None and a[1][own_axis] in labels and a[1][own_axis] not in b[1]:
            a, b, lane = b, a, a[1][own_axis]  # with so few rows, the units fill vectors better
        result = self.fresh(shape, labels.index(lane))
        first = self.constant(0.0) if start is None else start
        operands = [
            (result, labels),
            (self.as_floats(a[0]), a[1]),
            (self.along(b[0], b[1].index(lane)), b[1]),
            (self.along(first.broadcast(shape), labels.index(lane), may_repeat=True), labels),
        ]
        loops = _loops_by_label(operands, sizes)
        lanes, depths = loops.pop(lane), merged([loops.pop(label) for label in summed])
        if lanes.count == 1:
            lanes = Loop(1, (FLOAT, 0, FLOAT, 0))
        free = in_memory_order(list(loops.values()))
        lanes = widened(lanes, free)
        rows, depth = take_longest(free, 4, still=2), depths.pop(0) if depths else once(4)
        views = [view for view, _ in operands]
        self.instructions.append(Instruction(layout.PRODUCT, views, lanes, rows, depth, depths, free, int(is_relu)))
        return result

    def check(self, value: View, number: int) -> None:
        self.instructions.append(Instruction(layout.CHECK, [value], once(1), once(1), once(1), option=number))


def is_matrix_product(a_labels: str, b_labels: str, labels: str, shape: Shape) -> bool:
    """Else it is a dot product: for each row of a batch that both factors have, or over that batch for few results."""
    if not labels or (labels[0] in a_labels and labels[0] in b_labels):
        return False
    sums_batch = a_labels[:1] == b_labels[:1] and a_labels[0] not in labels
    return not (sums_batch and shape[0] <= FEW_ROWS)


def _loops_by_label(operands: Sequence[Labelled], sizes: dict[str, int]) -> dict[str, Loop]:
    strides = [dict(zip(labels, view.strides, strict=True)) for view, labels in operands]
    return {label: Loop(size, tuple([own.get(label, 0) for own in strides])) for label, size in sizes.items()}
