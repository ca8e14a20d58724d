"""The types that settings are declared with, and the amounts among them that have a limit."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, NamedTuple

from annotated_types import Ge, Gt, Interval, Lt

from covey.common import limits

Count = Annotated[int, Ge(1)]
Whole = Annotated[int, Ge(0)]
Amount = Annotated[float, Ge(0), Lt(float("inf"))]
Positive = Annotated[float, Gt(0)]
Fraction = Annotated[float, Interval(ge=0, le=1)]
Activation = Literal["tanh", "relu", "linear"]
MemoryCell = Literal["gru", "lstm", "mingru", "attention"]
Pair = Count | tuple[Count, Count]
ConvFilter = tuple[Count, Pair, Pair] | tuple[Count, Pair, Pair, Literal["same", "valid"]]  # channels, kernel, stride
Reduction = Literal["last", "mean", "sum", "min", "max"]


class Limited(NamedTuple):
    """An amount that an option asks for, and the most that it may be."""

    option: str
    amount: float
    limit: int
    phrase: str = "{}"  # for the amount, with the option's name to fill in


def layer_counts(option: str, sizes: Sequence[int]) -> Iterator[Limited]:
    """The depth and the width of the layers that an option lists."""
    yield Limited(option, len(sizes), limits.LAYERS, "The length of {}")
    yield Limited(option, max(sizes, default=0), limits.UNITS, "The widest of {}")
