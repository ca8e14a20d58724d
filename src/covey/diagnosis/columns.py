"""Which columns of an encoded observation a transcript keeps, and what the user calls them."""

import enum
import math
from dataclasses import dataclass

import numpy as np

from covey.common.arrays import Array, Ints
from covey.envs.checking_encoder import CheckingEncoder
from covey.envs.fields import BESIDE_MASK, field_name, field_text
from covey.envs.spaces import FieldPath, SpaceData, box_bounds, leaves

MOST_COLUMNS = 1200  # of an observation that is kept whole
SAMPLED_COLUMNS = 64  # of each field of a larger one


class Kind(enum.Enum):
    AMOUNTS = enum.auto()
    CATEGORIES = enum.auto()  # one-hot
    FLAGS = enum.auto()
    GRID = enum.auto()  # an image, or a board of whole numbers
    MASK = enum.auto()
    LISTS = enum.auto()  # the sums of the rows of all Sequences


@dataclass(frozen=True, eq=False)
class Field:
    path: FieldPath
    kind: Kind
    space: SpaceData
    columns: slice  # in a transcript's observations
    kept: Ints  # which of the field's encoded values those are
    has_changed: Array  # for each of its encoded values, whether or not that is kept

    @property
    def name(self) -> str:
        """As `drop_fields` takes it."""
        return field_name(self.path)

    @property
    def text(self) -> str:
        """As Python would write it."""
        return field_text(self.path)

    @property
    def is_complete(self) -> bool:
        return self.kind is not Kind.LISTS and len(self.kept) == len(self.has_changed)

    @property
    def column_names(self) -> list[str]:
        if self.kind is Kind.LISTS:
            return [f"the sum of column {at} of the observation's lists" for at in self.kept]
        if self.kind is not Kind.CATEGORIES:
            return [self._element(at, self.space["shape"]) for at in self.kept]
        sizes, starts = np.ravel(self.space["n"]), np.ravel(self.space["start"])
        offsets = np.cumsum(sizes) - sizes
        elements = np.searchsorted(offsets, self.kept, side="right") - 1
        values = self.kept - offsets[elements] + starts[elements]
        shape = list(np.shape(self.space["n"]))
        return [f"{self._element(at, shape)} == {value}" for at, value in zip(elements, values, strict=True)]

    def _element(self, index: int, shape: list[int]) -> str:
        if math.prod(shape) == 1:
            return self.text
        return self.text + str([int(at) for at in np.unravel_index(index, shape)])


class Layout:
    """`kept` picks a transcript's columns from an encoder's row."""

    def __init__(self, encoder: CheckingEncoder, mask_in_info: bool) -> None:
        self._encoder, self._mask_in_info = encoder, mask_in_info
        self._spans = list(encoder.columns.items())
        fixed = max((span.stop for _, span in self._spans), default=0)
        self._lists = slice(fixed, encoder.width)
        spans = [span for _, span in self._spans] + [self._lists]
        self.kept = np.concatenate([span.start + self._kept_of(span) for span in spans])
        self.is_sampled = len(self.kept) < encoder.width

    def _kept_of(self, span: slice) -> Ints:
        width = span.stop - span.start
        if self._encoder.width <= MOST_COLUMNS or width <= SAMPLED_COLUMNS:
            return np.arange(width)
        return np.sort(np.random.default_rng(0).choice(width, SAMPLED_COLUMNS, replace=False))

    def fields(self, has_changed: Array) -> tuple[Field, ...]:
        """`has_changed` has a flag for each column of the encoder's row."""
        spaces = dict(leaves(self._encoder.space))
        parts = [
            (self._users_path(path), self._kind(path, spaces[path]), spaces[path], span) for path, span in self._spans
        ]
        if self._lists.start < self._lists.stop:
            parts.append(((), Kind.LISTS, {}, self._lists))
        fields, start = [], 0
        for path, kind, space, span in parts:
            kept = self._kept_of(span)
            fields.append(Field(path, kind, space, slice(start, start + len(kept)), kept, has_changed[span]))
            start += len(kept)
        return tuple(fields)

    def _users_path(self, path: FieldPath) -> FieldPath:
        if self._mask_in_info and path[:1] == (BESIDE_MASK,):  # covey has added that level
            return path[1:]
        return path

    def _kind(self, path: FieldPath, space: SpaceData) -> Kind:
        if path[:1] == (self._encoder.mask_key,):
            return Kind.MASK
        if "n" in space:
            return Kind.CATEGORIES
        if space["kind"] == "MultiBinary":
            return Kind.FLAGS
        is_whole = np.dtype(space["dtype"]).kind != "f"
        if len(space["shape"]) > 2 or (is_whole and len(space["shape"]) == 2):
            return Kind.GRID
        low, high = box_bounds(space)
        if is_whole and (high - low <= 1).all():
            return Kind.FLAGS
        return Kind.AMOUNTS
