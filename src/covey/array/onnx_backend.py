"""Writes arrays as ONNX operations that take a batch of any size.

A trace has fixed shapes. It is therefore made with a prime number of rows, and a size that is a multiple of that prime
is taken to grow with the batch. Whatever does not depend on an input is computed here, and stored as a constant.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.array.core import Array, Shape, broadcast_to, permute_dims, reshape, with_size
from covey.array.graph import in_order
from covey.array.numpy_backend import Evaluator
from covey.array.onnx_graph import OnnxGraph
from covey.common.errors import ConfigError

EXAMPLE_ROWS = 59  # 29, 37 and 47 divide the observation sizes of MuJoCo's Humanoid and Ant

_ELEMENTWISE = {
    **{name: name.capitalize() for name in ("add", "abs", "sqrt", "floor", "exp", "log", "tanh", "sigmoid", "relu")},
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "minimum": "Min",
    "maximum": "Max",
}
_COMPARISONS = {"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal"}
_REARRANGEMENTS = {"stop_gradient", "reshape", "permute", "broadcast", "slice", "windows"}
_SHORTCUTS = {"linear", "conv2d", "softmax", "log_softmax"}


def example_rows(sizes: Iterable[int]) -> int:
    """The rows to trace with: the first prime from EXAMPLE_ROWS on that divides none of a network's sizes."""
    taken = {size for size in sizes if size}
    primes = (number for number in itertools.count(EXAMPLE_ROWS) if all(number % part for part in range(2, number)))
    return next(prime for prime in primes if all(size % prime for size in taken))


def add_arrays(
    graph: OnnxGraph, results: Sequence[Array], given: Mapping[Array, str | NDArray[Any]], rows: int = EXAMPLE_ROWS
) -> list[str]:
    """Add what computes `results` to the graph, and return the names of their float32 values.

    `given` has the name of a float32 value for each input, and the values of each variable. The arrays must have been
    traced with a batch of `rows`.
    """
    writer = _Writer(graph, given, _Batch(graph, given, rows))
    return [writer.floats(result) for result in results]


def _ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def _is_number(x: Array, number: float) -> bool:
    return x.op == "constant" and not x.shape and x.options[0] == number


def _parts(y: Array) -> tuple[str, tuple[Array, ...], tuple[Any, ...]]:
    """The op, inputs and options that `y` is written with."""
    if y.shortcut and y.shortcut.name in _SHORTCUTS and all(x.size for x in y.shortcut.inputs):
        return y.shortcut
    if y.op == "call_torch":
        return y.op, y.inputs[: y.options[1]], y.options
    if not y.size or (y.op == "contract" and not y.inputs[0].size):
        return "zeros", (), ()
    return y.op, y.inputs, y.options


class _Batch:
    """Which sizes grow with the batch, and what they are when the model runs."""

    def __init__(self, graph: OnnxGraph, given: Mapping[Array, str | NDArray[Any]], rows: int) -> None:
        self._graph, self._given, self._rows = graph, given, rows
        self._size = ""

    def grows(self, size: int) -> bool:
        return size > 0 and size % self._rows == 0

    def axis(self, shape: Shape) -> int | None:
        return next((axis for axis, size in enumerate(shape) if self.grows(size)), None)

    def is_in(self, x: Array) -> bool:
        return self.axis(x.shape) is not None

    def sizes(self, *traced: int) -> str:
        """A vector of these sizes, for the batch that the model is given."""
        if self.axis(traced) is None:
            return self._graph.constant(_ints(*traced))
        for_each_row = _ints(*[size // self._rows if self.grows(size) else 0 for size in traced])
        fixed = _ints(*[0 if self.grows(size) else size for size in traced])
        return self._graph.op("Add", self._graph.op("Mul", self._rows_at_run_time(), for_each_row), fixed)

    def _rows_at_run_time(self) -> str:
        if self._size:
            return self._size
        for x, name in self._given.items():
            axis = self.axis(x.shape)
            if isinstance(name, str) and axis is not None:
                size = self._graph.op("Shape", name, start=axis, end=axis + 1)
                self._size = self._graph.op("Div", size, _ints(x.shape[axis] // self._rows))
                return self._size
        raise self._refused("none of its inputs has the batch as an axis")

    def check(self, y: Array) -> None:
        """Raise an error if `y` would be wrong for a batch of another size."""
        op, inputs, options = _parts(y)
        if op in ("call_torch", "result", "zeros"):
            return
        is_from_batch = any(map(self.is_in, inputs))
        if op in ("slice", "windows", "gather", "scatter_add") and self.grows(inputs[0].shape[options[0]]):
            is_whole_batches = op == "slice" and not any(end % self._rows for end in options[1:])
            if not is_whole_batches:
                raise self._refused(f"it takes a {op} along the batch, of an array of shape {inputs[0].shape}")
        if op == "concat" and len({self.grows(x.shape[options[0]]) for x in inputs}) > 1:
            raise self._refused("it joins a fixed number of rows to the batch")
        if is_from_batch and not self.is_in(y):
            raise self._refused(f"its {op} of an array of shape {inputs[0].shape} combines the rows of the batch")
        makes_batch = self.is_in(y) and not is_from_batch and op not in ("input", "constant", "broadcast")
        if makes_batch or y.size % self._rows**2 == 0:
            raise self._refused(
                f"its {op} of shape {y.shape} either pairs the rows of the batch with each other, or has a fixed size "
                f"that is a multiple of {self._rows}"
            )

    def one_row(self, constant: Array) -> NDArray[np.float32]:
        """The values that a constant repeats along the batch."""
        values = np.asarray(constant.options[0], np.float32)
        row = np.take(values, [0], self.axis(constant.shape))
        if not np.array_equal(values, np.broadcast_to(row, values.shape), equal_nan=True):
            raise self._refused(f"its constant of shape {constant.shape} differs from row to row")
        return row

    def _refused(self, cause: str) -> ConfigError:
        return ConfigError(
            f"This model cannot be exported for batches of any size: {cause}. It was traced with {self._rows} rows."
        )


class _Writer:
    """Truth values stay ONNX's booleans until a float is needed."""

    def __init__(self, graph: OnnxGraph, given: Mapping[Array, str | NDArray[Any]], batch: _Batch) -> None:
        self._graph, self._op, self._batch = graph, graph.op, batch
        self._floats = {x: name for x, name in given.items() if isinstance(name, str)}
        self._known = {x: values for x, values in given.items() if not isinstance(values, str)}
        self._truths: dict[Array, str] = {}
        self._fixed: set[Array] = set()  # those that are the same at every run
        self._booleans: set[Array] = set()  # those that were computed as truth values
        self._calls: dict[Array, list[str]] = {}
        self._visited: set[Array] = set()

    def floats(self, x: Array) -> str:
        self._visit(x)
        if x not in self._floats:
            if x in self._fixed:
                self._floats[x] = self._graph.constant(self._values(x))
            else:
                self._floats[x] = self._graph.cast(self._truths[x], np.float32)
        return self._floats[x]

    def _truth(self, x: Array) -> str:
        if x not in self._truths:
            if x in self._fixed:
                self._truths[x] = self._graph.constant(self._values(x) != 0)
            else:
                self._truths[x] = self._graph.cast(self.floats(x), bool)
        return self._truths[x]

    def _values(self, x: Array) -> NDArray[Any]:
        if not x.size:
            return np.zeros(x.shape, np.float32)
        return Evaluator([x])(self._known)[0].astype(np.float32)

    def _visit(self, result: Array) -> None:
        for y in in_order([result], lambda x: () if x in self._visited else _parts(x)[1]):
            if y not in self._visited:
                self._batch.check(y)
                self._write(y)
                self._visited.add(y)

    def _write(self, y: Array) -> None:
        op, inputs, options = _parts(y)
        if y in self._floats:
            return
        if op in ("input", "variable") and y not in self._known:
            raise ConfigError(f"Exporting needs a value for every {op}, but has none for one of shape {y.shape}.")
        if op == "call_torch":
            self._calls[y] = self._call_torch(options[0], inputs)
        elif not self._batch.is_in(y) and all(x in self._fixed for x in inputs):
            self._fixed.add(y)
        elif truth := self._logic(y, op, inputs):
            self._truths[y] = truth
            self._booleans.add(y)
        else:
            self._floats[y] = self._arithmetic(y, op, inputs, options)

    def _call_torch(self, function: Any, inputs: Sequence[Array]) -> list[str]:
        from covey.array.onnx_torch import exported

        model = exported(function, [x.shape for x in inputs], [self._batch.axis(x.shape) for x in inputs])
        return self._graph.include(model, [self.floats(x) for x in inputs])

    def _logic(self, y: Array, op: str, inputs: Sequence[Array]) -> str | None:
        """`y` as booleans, if it is a truth value. The operators ~, & and | are traced as `equal` and `where`."""
        if op == "equal" and inputs[0] in self._booleans and _is_number(inputs[1], 0):
            return self._op("Not", self._truth(inputs[0]))
        if op in _COMPARISONS:
            return self._op(_COMPARISONS[op], *map(self.floats, inputs))
        if op == "where" and inputs[1] in self._booleans and _is_number(inputs[2], 0):
            return self._op("And", self._truth(inputs[0]), self._truth(inputs[1]))
        if op == "where" and _is_number(inputs[1], 1) and inputs[2] in self._booleans:
            return self._op("Or", self._truth(inputs[0]), self._truth(inputs[2]))
        if op in _REARRANGEMENTS and inputs[0] in self._booleans:
            return self._rearranged(y, self._truth(inputs[0]))
        return None

    def _arithmetic(self, y: Array, op: str, inputs: Sequence[Array], options: Sequence[Any]) -> str:
        if op in _ELEMENTWISE:
            return self._op(_ELEMENTWISE[op], *map(self.floats, inputs))
        if op in _REARRANGEMENTS:
            return self._rearranged(y, self.floats(inputs[0]))
        match op:
            case "zeros":
                return self._op("ConstantOfShape", self._batch.sizes(*y.shape))
            case "constant":
                return self._op("Expand", self._batch.one_row(y), self._batch.sizes(*y.shape))
            case "square":
                return self._op("Mul", self.floats(inputs[0]), self.floats(inputs[0]))
            case "expm1":  # as tanh(x / 2) * (exp(x) + 1), which stays accurate near 0
                x = self.floats(inputs[0])
                tanh = self._op("Tanh", self._op("Mul", x, np.float32(0.5)))
                return self._op("Mul", tanh, self._op("Add", self._op("Exp", x), np.float32(1)))
            case "lerp":
                start, end, share = map(self.floats, inputs)
                return self._op("Add", start, self._op("Mul", share, self._op("Sub", end, start)))
            case "where":
                return self._op("Where", self._truth(inputs[0]), *map(self.floats, inputs[1:]))
            case "concat":
                return self._op("Concat", *map(self.floats, inputs), axis=options[0])
            case "sum" | "max":
                return self._op(f"Reduce{op.capitalize()}", self.floats(inputs[0]), _ints(*options), keepdims=0)
            case "softmax":
                return self._op("Softmax", self.floats(inputs[0]), axis=options[0])
            case "log_softmax":
                return self._op("LogSoftmax", self.floats(inputs[0]), axis=options[0])
            case "linear":
                return self._linear(*inputs)
            case "conv2d":
                stride, ((top, bottom), (left, right)) = options
                sizes = {"kernel_shape": inputs[1].shape[2:], "strides": stride, "pads": (top, left, bottom, right)}
                return self._op("Conv", *map(self.floats, inputs), **sizes)
            case "contract":
                return self._contract(y)
            case "gather":
                return self._gather(y)
            case "scatter_add":
                return self._scatter_add(y)
            case "result":
                return self._calls[inputs[0]][int(options[0])]
        raise ConfigError(f"ONNX has no op {op}. A model that is exported cannot draw noise or take gradients.")

    def _rearranged(self, y: Array, value: str) -> str:
        match y.op:
            case "reshape":
                return self._op("Reshape", value, _ints(*[-1 if self._batch.grows(size) else size for size in y.shape]))
            case "permute":
                return self._op("Transpose", value, perm=y.options)
            case "broadcast":
                return self._op("Expand", value, self._batch.sizes(*y.shape))
            case "slice":
                axis, start, stop = y.options
                if self._batch.grows(y.shape[axis]):
                    return self._op("Slice", value, self._batch.sizes(start), self._batch.sizes(stop), _ints(axis))
                return self._graph.columns(value, start, stop, axis)
            case "windows":
                axis, size, step = y.options
                places = step * _ints(*range(y.shape[axis]))[:, None] + _ints(*range(size))
                order = [at for at in range(y.ndim) if at != axis + 1] + [axis + 1]
                return self._op("Transpose", self._op("Gather", value, places, axis=axis), perm=order)
        return value

    def _linear(self, x: Array, weight: Array, *bias: Array) -> str:
        if x.ndim == 2 and all(part.ndim <= 2 for part in bias):
            return self._op("Gemm", *map(self.floats, (x, weight, *bias)), transB=1)
        product = self._op("MatMul", self.floats(x), self.floats(weight.mT))
        if bias:
            return self._op("Add", product, self.floats(bias[0]))
        return product

    def _contract(self, y: Array) -> str:
        """As a stack of matrix products, since many runtimes lack Einsum."""
        (a, b), (a_labels, b_labels, labels) = y.inputs, y.options
        sizes = dict(zip(a_labels + b_labels, a.shape + b.shape, strict=True))
        stacked = [label for label in labels if label in a_labels and label in b_labels]
        rows = [label for label in labels if label not in b_labels]
        columns = [label for label in labels if label not in a_labels]
        summed = [label for label in a_labels if label not in labels]

        def as_matrices(x: Array, its_labels: str, first: list[str], second: list[str]) -> Array:
            ordered = permute_dims(x, [its_labels.index(label) for label in stacked + first + second])
            sides = [math.prod(sizes[label] for label in side) for side in (first, second)]
            return reshape(ordered, [*ordered.shape[: len(stacked)], *sides])

        left, right = as_matrices(a, a_labels, rows, summed), as_matrices(b, b_labels, summed, columns)
        product = Array("input", (), (*left.shape[:-1], right.shape[-1]))
        self._floats[product] = self._op("MatMul", self.floats(left), self.floats(right))
        found = stacked + rows + columns
        unfolded = reshape(product, [sizes[label] for label in found])
        return self.floats(permute_dims(unfolded, [found.index(label) for label in labels]))

    def _places(self, indices: Array, size: int) -> tuple[str, str]:
        """Indices that ONNX accepts, and where they were in range."""
        given, zero = self.floats(indices), np.float32(0)
        is_valid = self._op("And", self._op("LessOrEqual", zero, given), self._op("Less", given, np.float32(size)))
        return self._graph.cast(self._op("Where", is_valid, given, zero), np.int64), is_valid

    def _gather(self, y: Array) -> str:
        (x, indices), (axis,) = y.inputs, y.options
        size = x.shape[axis]
        if indices.size == indices.shape[axis]:  # whole slices are picked, as by an embedding
            places, is_valid = self._places(indices, size)
            picked = self._op("Gather", self.floats(x), self._op("Reshape", places, _ints(-1)), axis=axis)
        else:
            places, is_valid = self._places(broadcast_to(indices, y.shape), size)
            source = self.floats(broadcast_to(x, with_size(y.shape, axis, size)))
            picked = self._op("GatherElements", source, places, axis=axis)
        return self._op("Where", is_valid, picked, np.float32(math.nan))

    def _scatter_add(self, y: Array) -> str:
        (values, indices), (axis,) = y.inputs, y.options
        places, is_valid = self._places(broadcast_to(indices, values.shape), y.shape[axis])
        shape = with_size(values.shape, axis, y.shape[axis])
        zeros = self._op("ConstantOfShape", self._batch.sizes(*shape))
        added = self._op("Where", is_valid, self.floats(values), np.float32(math.nan))
        total = self._op("ScatterElements", zeros, places, added, axis=axis, reduction="add")
        if shape == y.shape:
            return total
        return self._op("ReduceSum", total, _ints(*[at for at in range(y.ndim) if shape[at] != y.shape[at]]))
