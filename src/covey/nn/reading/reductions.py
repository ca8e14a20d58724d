"""Rules for torch's reductions and products."""

import math
import string
from collections.abc import Sequence

import numpy as np

from covey import array as xp
from covey.array import Array
from covey.array.core import contract
from covey.nn.reading.elementwise import Rule, safe_sqrt
from covey.nn.reading.errors import Unsupported
from covey.nn.reading.shapes import reshaped, transposed

Dims = int | Sequence[int] | None


def _axes(x: Array, dims: Dims) -> tuple[int, ...]:
    if isinstance(dims, int) and x.ndim:
        return (dims,)
    if isinstance(dims, Sequence) and dims and x.ndim:
        return tuple(dims)
    return tuple(range(x.ndim))


def first_largest(x: Array, axis: int, keepdim: bool = False) -> list[Array]:
    """The largest values and their indices. Of values that tie, the first takes the whole gradient."""
    axis %= x.ndim
    indices = xp.argmax(x, axis, keepdims=True)
    is_first = indices == xp.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
    # Where the largest is NaN no index matches, and the result must still be NaN.
    values = xp.sum(xp.where(xp.where(x == x, is_first, 1), x, 0), axis, keepdim)
    return [values, reshaped(indices, values.shape)]


def _max(x: Array, dim: int | None = None, keepdim: bool = False) -> Array | list[Array]:
    return xp.max(x) if dim is None else first_largest(x, dim, keepdim)


def _min(x: Array, dim: int | None = None, keepdim: bool = False) -> Array | list[Array]:
    if dim is None:
        return xp.min(x)
    values, indices = first_largest(-x, dim, keepdim)
    return [-values, indices]


def _argmax(x: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    return xp.argmax(x.reshape(-1)) if dim is None else xp.argmax(x, dim, keepdim)


def _variance(x: Array, dims: Dims = None, correction: float | None = None, keepdim: bool = False) -> Array:
    axes = _axes(x, dims)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return xp.sum(xp.square(x - xp.mean(x, axes, keepdims=True)), axes, keepdim) / max(count, 0)


def _norm(x: Array, order: float = 2, dims: Dims = None, keepdim: bool = False, dtype: object = None) -> Array:
    if order == 2:
        return safe_sqrt(xp.sum(xp.square(x), _axes(x, dims), keepdim))
    if order == 1:
        return xp.sum(abs(x), _axes(x, dims), keepdim)
    raise Unsupported(f"of order {order}")


def _logsumexp(x: Array, dims: Dims, keepdim: bool = False) -> Array:
    largest = xp.stop_gradient(xp.max(x, _axes(x, dims), keepdims=True))
    shift = xp.where(abs(largest) == math.inf, 0, largest)
    total = xp.sum(xp.exp(x - shift), _axes(x, dims), keepdim)
    return xp.log(total) + reshaped(shift, total.shape)


def _cumsum(x: Array, axis: int, dtype: object = None) -> Array:
    is_included = np.tri(x.shape[axis])
    return transposed(xp.sum(xp.where(is_included, transposed(x, axis)[..., None, :], 0), -1), axis)


def _add_product(start: Array, a: Array, b: Array, beta: float = 1, alpha: float = 1) -> Array:
    product = (a @ b) * alpha
    return product + start * beta if beta else product


def _einsum(equation: str, *operands: Array | Sequence[Array]) -> Array:
    arrays = [x for operand in operands for x in ([operand] if isinstance(operand, Array) else operand)]
    terms, labels = _spelled_out(equation.replace(" ", ""), arrays)
    if any(len(set(term)) < len(term) for term in terms):
        raise Unsupported("with a diagonal")
    x, x_labels = _summed_out(arrays[0], terms[0], labels + "".join(terms[1:]))
    for at in range(1, len(arrays)):
        later = labels + "".join(terms[at + 1 :])
        y, y_labels = _summed_out(arrays[at], terms[at], later + x_labels)
        kept = "".join(label for label in dict.fromkeys(later) if label in x_labels + y_labels)
        x, x_labels = contract(x, x_labels, y, y_labels, kept), kept
    return xp.permute_dims(x, [x_labels.index(label) for label in labels])


def _spelled_out(equation: str, arrays: Sequence[Array]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with letters in place of "..."."""
    left, arrow, labels = equation.partition("->")
    if not arrow:
        labels = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    terms = left.split(",")
    counts = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, arrays, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(counts)]
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, counts, strict=True)]
    return terms, labels.replace("...", spare)


def _summed_out(x: Array, labels: str, needed: str) -> tuple[Array, str]:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return xp.sum(x, axes), "".join(label for label in labels if label in needed)


RULES: dict[str, Rule] = {
    "sum": lambda x, dims=None, keepdim=False, dtype=None: xp.sum(x, _axes(x, dims), keepdim),
    "mean": lambda x, dims=None, keepdim=False, dtype=None: xp.mean(x, _axes(x, dims), keepdim),
    "amax": lambda x, dims=None, keepdim=False: xp.max(x, _axes(x, dims), keepdim),
    "amin": lambda x, dims=None, keepdim=False: xp.min(x, _axes(x, dims), keepdim),
    "any": lambda x, dims=None, keepdim=False: xp.max(x != 0, _axes(x, dims), keepdim),
    "all": lambda x, dims=None, keepdim=False: ~xp.max(x == 0, _axes(x, dims), keepdim),
    "max": _max,
    "min": _min,
    "argmax": _argmax,
    "argmin": lambda x, *options: _argmax(-x, *options),
    "var": _variance,
    "std": lambda *args, **options: safe_sqrt(_variance(*args, **options)),
    "linalg_vector_norm": _norm,
    "logsumexp": _logsumexp,
    "cumsum": _cumsum,
    "_softmax": lambda x, axis, half_to_float: xp.softmax(x, axis),
    "_log_softmax": lambda x, axis, half_to_float: xp.log_softmax(x, axis),
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), xp.matmul),
    **dict.fromkeys(("addmm", "baddbmm"), _add_product),
}

# By the names of torch's Python functions, whose own ops would merge the batch axis with others.
FUNCTIONS: dict[str, Rule] = {
    "matmul": lambda input, other: input @ other,
    "einsum": _einsum,
}
