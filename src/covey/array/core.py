"""The traced array, and the ops behind its operators. An array has a shape, and remembers the op that made it."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, NoReturn, Union

import numpy as np
from numpy.typing import NDArray

from covey.array.errors import refused

Shape = tuple[int, ...]
Operand = Union["Array", float, NDArray[Any]]
Index = int | slice | EllipsisType | None
Initializer = Callable[[Shape, np.random.Generator], NDArray[Any]]

_numbers = itertools.count()


class Shortcut(NamedTuple):
    """A larger function that an array is the result of. A back end that has it may skip the ops in between."""

    name: str
    inputs: "tuple[Array, ...]"
    options: tuple[Any, ...] = ()


class Array:
    """Stands for float32 values that a back end computes later. Truth values are 0 and 1, and indices are whole floats.

    Arrays follow NumPy's rules for operators, indexing and broadcasting. Put the batch on the first axis: the CPU back
    end is fastest that way, and then gives a row the same bits in any batch.
    """

    __slots__ = ("inputs", "number", "op", "options", "shape", "shortcut")
    __array_ufunc__ = None  # so that NumPy leaves `ndarray + Array` to this class
    __hash__ = object.__hash__

    def __init__(self, op: str, inputs: "tuple[Array, ...]", shape: Shape, options: tuple[Any, ...] = ()) -> None:
        self.op, self.inputs, self.shape, self.options = op, inputs, shape, options
        self.number = next(_numbers)  # inputs always have lower ones
        self.shortcut: Shortcut | None = None

    def __repr__(self) -> str:
        return f"Array({self.op}, shape={self.shape})"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise refused("A scalar has no length.")
        return self.shape[0]

    def __iter__(self) -> "Iterator[Array]":
        return (self[row] for row in range(len(self)))

    def _refuse_values(self, *_: Any, **__: Any) -> NoReturn:
        raise refused(
            "A traced array has no values yet, so it cannot decide an `if`, or become a number or a NumPy array. Use "
            "where(condition, a, b), and the other functions of covey.array."
        )

    __bool__ = __float__ = __int__ = __index__ = __array__ = _refuse_values

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise refused("A traced array cannot be changed. Make a new one with where() or concat().")

    def __add__(self, other: Operand) -> "Array":
        return elementwise("add", self, other)

    def __sub__(self, other: Operand) -> "Array":
        return elementwise("subtract", self, other)

    def __rsub__(self, other: Operand) -> "Array":  # type: ignore[misc]
        return elementwise("subtract", other, self)

    def __mul__(self, other: Operand) -> "Array":
        if isinstance(other, int | float) and other == 1:
            return self
        return elementwise("multiply", self, other)

    def __truediv__(self, other: Operand) -> "Array":
        return elementwise("divide", self, other)

    def __rtruediv__(self, other: Operand) -> "Array":  # type: ignore[misc]
        return elementwise("divide", other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __pow__(self, exponent: float) -> "Array":
        """An exponent that is not a whole number needs positive values."""
        if not isinstance(exponent, int | float):
            raise refused("An exponent must be a Python number. For another, write exp(exponent * log(x)).")
        if exponent == 0.5:
            return elementwise("sqrt", self)
        if exponent != int(exponent):
            return elementwise("exp", elementwise("log", self) * exponent)
        if exponent < 0:
            return 1 / self**-exponent
        if exponent == 0:
            return broadcast_to(asarray(1.0), self.shape)
        if exponent == 1:
            return self
        even = elementwise("square", self ** (exponent // 2))
        return even * self if exponent % 2 else even

    def __neg__(self) -> "Array":
        return elementwise("negative", self)

    def __abs__(self) -> "Array":
        return elementwise("abs", self)

    def __lt__(self, other: Operand) -> "Array":  # type: ignore[misc]
        return elementwise("less", self, other)

    def __le__(self, other: Operand) -> "Array":  # type: ignore[misc]
        return elementwise("less_equal", self, other)

    def __gt__(self, other: Operand) -> "Array":  # type: ignore[misc]
        return elementwise("less", other, self)

    def __ge__(self, other: Operand) -> "Array":  # type: ignore[misc]
        return elementwise("less_equal", other, self)

    def __eq__(self, other: Operand) -> "Array":  # type: ignore[override]
        return elementwise("equal", self, other)

    def __ne__(self, other: Operand) -> "Array":  # type: ignore[override]
        return ~(self == other)

    def __invert__(self) -> "Array":
        return self == 0

    def __and__(self, other: Operand) -> "Array":
        return elementwise("where", self, asarray(other) != 0, 0)

    def __or__(self, other: Operand) -> "Array":
        return elementwise("where", self, 1, asarray(other) != 0)

    __rand__ = __and__
    __ror__ = __or__

    def __matmul__(self, other: Operand) -> "Array":
        return matmul(self, other)

    def __rmatmul__(self, other: Operand) -> "Array":
        return matmul(other, self)

    @property
    def mT(self) -> "Array":
        """With the last two axes swapped."""
        return permute_dims(self, (*range(self.ndim - 2), -1, -2))

    def reshape(self, *shape: int) -> "Array":
        return reshape(self, shape)

    def __getitem__(self, index: Index | tuple[Index, ...]) -> "Array":
        parts = _spelled_out(index if isinstance(index, tuple) else (index,), self.shape)
        x, axis, shape = self, 0, []
        for part in parts:
            if part is None:
                shape.append(1)
                continue
            x = _indexed(x, axis, part)
            if isinstance(part, slice):
                shape.append(x.shape[axis])
            axis += 1
        return reshape(x, shape)


class Input(Array):
    """Values from outside a graph. A compiled graph reads what `source` holds at each run."""

    __slots__ = ("source",)

    def __init__(self, source: NDArray[np.float32]) -> None:
        if source.dtype != np.float32:
            raise refused(f"An input must be float32, but this one is {source.dtype}.")
        super().__init__("input", (), source.shape)
        self.source = source


class Variable(Array):
    """Values that a back end keeps from one run to the next, such as weights. It starts at zero without `initializer`.

    One that is not `is_trained` gets no gradient, like a running mean. `dtype` is the type that it is stored as.
    """

    __slots__ = ("dtype", "initializer", "is_trained", "tensor")

    def __init__(
        self, shape: Shape, initializer: Initializer | None = None, is_trained: bool = True, dtype: Any = np.float32
    ) -> None:
        super().__init__("variable", (), shape)
        self.initializer, self.is_trained, self.dtype = initializer, is_trained, np.dtype(dtype)
        self.tensor: Any = None  # of a torch module that owns it. The torch back end then keeps the values there

    def initial(self, rng: np.random.Generator) -> NDArray[Any]:
        if self.initializer is None:
            return np.zeros(self.shape, self.dtype)
        return np.asarray(self.initializer(self.shape, rng), self.dtype)


def asarray(value: Operand | Sequence[float]) -> Array:
    """A number or a NumPy array as a constant. It is copied, so later changes to it have no effect."""
    if isinstance(value, Array):
        return value
    if isinstance(value, int | float):
        return Array("constant", (), (), (float(value),))
    if not isinstance(value, np.ndarray | np.generic | list | tuple):
        raise refused(f"An array or a number is needed here, but this is a {type(value).__name__}.")
    values = np.array(value, np.float64)
    return Array("constant", (), values.shape, (values if values.ndim else float(values),))


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape and shape != result:
            try:
                result = np.broadcast_shapes(result, shape) if result else shape
            except ValueError:
                raise refused(f"The shapes {' and '.join(map(str, shapes))} do not broadcast together.") from None
    return result


def elementwise(op: str, *operands: Operand) -> Array:
    inputs = tuple(map(asarray, operands))
    return Array(op, inputs, broadcast_shapes(*[x.shape for x in inputs]))


def checked_axis(axis: int, shape: Shape) -> int:
    """Counted from the front."""
    if not -len(shape) <= axis < len(shape):
        raise refused(f"An array of shape {shape} has no axis {axis}.")
    return axis % len(shape)


def reshape(x: Array, shape: Sequence[int]) -> Array:
    """The same values in another shape. One size may be -1, and is then whatever is left."""
    sizes = [int(size) for size in shape]
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)):
        sizes[sizes.index(-1)] = x.size // known
    if math.prod(sizes) != x.size or min(sizes, default=0) < 0:
        raise refused(f"An array of shape {x.shape} cannot be reshaped to {tuple(shape)}.")
    return x if tuple(sizes) == x.shape else Array("reshape", (x,), tuple(sizes))


def permute_dims(x: Array, axes: Sequence[int]) -> Array:
    """`x`, with its axes in the given order."""
    order = tuple(checked_axis(axis, x.shape) for axis in axes)
    if sorted(order) != list(range(x.ndim)):
        raise refused(f"{tuple(axes)} is no order of the axes of an array of shape {x.shape}.")
    if order == tuple(range(x.ndim)):
        return x
    return Array("permute", (x,), tuple(x.shape[axis] for axis in order), order)


def broadcast_to(x: Array, shape: Sequence[int]) -> Array:
    """`x`, repeated along the axes that it lacks or that have a size of 1."""
    if broadcast_shapes(x.shape, tuple(shape)) != tuple(shape):
        raise refused(f"An array of shape {x.shape} cannot be broadcast to {tuple(shape)}.")
    return x if x.shape == tuple(shape) else Array("broadcast", (x,), tuple(shape))


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def sliced(x: Array, axis: int, start: int, stop: int) -> Array:
    if (start, stop) == (0, x.shape[axis]):
        return x
    return Array("slice", (x,), with_size(x.shape, axis, stop - start), (axis, start, stop))


def windows(x: Array, axis: int, size: int, step: int) -> Array:
    """Stretches of `size` along an axis, `step` apart. That axis counts them, and a new last one runs through each."""
    axis = checked_axis(axis, x.shape)
    if not 0 < size <= x.shape[axis] or step < 1:
        raise refused(f"Windows of {size}, {step} apart, do not fit axis {axis} of an array of shape {x.shape}.")
    count = (x.shape[axis] - size) // step + 1
    return Array("windows", (x,), (*with_size(x.shape, axis, count), size), (axis, size, step))


def contract(a: Array, a_labels: str, b: Array, b_labels: str, labels: str) -> Array:
    """A sum of products, as in `einsum`. Each label is a letter that stands in two of the three places, or in all."""
    sizes = dict(zip(a_labels, a.shape, strict=False))
    fits = (len(a_labels), len(b_labels)) == (a.ndim, b.ndim)
    for label, size in zip(b_labels, b.shape, strict=False):
        fits = fits and sizes.setdefault(label, size) == size
    if not fits:
        raise refused(f"The shapes {a.shape} and {b.shape} do not fit the product {a_labels},{b_labels}->{labels}.")
    places = a_labels, b_labels, labels
    for label in {*sizes, *labels}:
        if sorted(place.count(label) for place in places) not in ([0, 1, 1], [1, 1, 1]):
            raise refused(f"In {a_labels},{b_labels}->{labels}, {label} must stand once each in two places or three.")
    return Array("contract", (a, b), tuple(sizes[label] for label in labels), places)


def matmul(left: Operand, right: Operand) -> Array:
    """The matrix product, as `left @ right` gives it."""
    a, b = asarray(left), asarray(right)
    if not (a.ndim and b.ndim and a.shape[-1] == b.shape[max(b.ndim - 2, 0)]):
        raise refused(f"The shapes {a.shape} and {b.shape} do not fit a matrix product.")
    row, column = "i" * (a.ndim > 1), "j" * (b.ndim > 1)
    stack = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    labels = "ABCDEFGH"[: len(stack)]
    a_labels, b_labels = row + "k", "k" + column
    if a.ndim > 2:
        a, a_labels = broadcast_to(a, stack + a.shape[-2:]), labels + a_labels
    if b.ndim > 2:
        b, b_labels = broadcast_to(b, stack + b.shape[-2:]), labels + b_labels
    return contract(a, a_labels, b, b_labels, labels + row + column)


def _spelled_out(parts: tuple[Index, ...], shape: Shape) -> list[int | slice | None]:
    """With an index for every axis."""
    for part in parts:
        if isinstance(part, bool) or not isinstance(part, int | np.integer | slice | EllipsisType | None):
            raise refused(
                "An index must be a number or a slice. To pick by an array, use take_along_axis() or where()."
            )
    missing = len(shape) - sum(part is not None and part is not ... for part in parts)
    if missing < 0 or parts.count(...) > 1:
        raise refused(f"There are too many indices for an array of shape {shape}.")
    spelled: list[int | slice | None] = []
    for part in parts if ... in parts else (*parts, ...):
        spelled += [slice(None)] * missing if isinstance(part, EllipsisType) else [part]
    return spelled


def _indexed(x: Array, axis: int, index: int | slice) -> Array:
    """A number leaves its axis there, with a size of 1."""
    size = x.shape[axis]
    if not isinstance(index, slice):
        if not -size <= index < size:
            raise refused(f"The index {index} is beyond axis {axis} of an array of shape {x.shape}.")
        return sliced(x, axis, int(index % size), int(index % size) + 1)
    start, stop, step = index.indices(size)
    if step < 0:
        raise refused("A slice cannot run backwards.")
    x = sliced(x, axis, start, max(start, stop))
    if step == 1 or x.shape[axis] <= 1:
        return x
    picked = windows(x, axis, 1, step)
    return reshape(picked, picked.shape[:-1])
