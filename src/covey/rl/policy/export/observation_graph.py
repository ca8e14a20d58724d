"""What an `ObservationEncoder` does, as ONNX operations on a model's inputs."""

import itertools
import math

import numpy as np

from covey.array.onnx_graph import OnnxGraph
from covey.envs.lists import MASK_SUFFIX, RowList, item_space
from covey.envs.spaces import FieldPath, SpaceData, leaf_shape, leaves
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.export.log_graph import category_input


def value_name(root: str, path: FieldPath) -> str:
    return ".".join(map(str, (root, *path)))


class ObservationGraph:
    """It adds an input for each field. A Sequence becomes padded rows, with a further input for their mask."""

    def __init__(self, graph: OnnxGraph, description: PolicyDescription) -> None:
        self._graph, self._description, self._frames = graph, description, description.body.frames
        self._leaves = dict(leaves(description.observation_space))
        self._inputs: dict[FieldPath, str] = {}
        self._sequence_masks: dict[FieldPath, str] = {}
        rows = {own.path: own.rows for own in description.lists}
        categories = description.log_format.categories if description.log_format else {}
        for path, leaf in self._leaves.items():
            if path in categories:
                frames = [self._frames] if self._frames > 1 else []
                self._inputs[path] = category_input(graph, value_name("observation", path), categories[path], frames)
                continue
            if "item" not in leaf:
                self._inputs[path] = self._input(value_name("observation", path), leaf, [])
                continue
            for inner, part in leaves(leaf["item"], path):
                self._inputs[inner] = self._input(value_name("observation", inner), part, [rows[path]])
            mask = {"kind": "MultiBinary", "shape": []}
            self._sequence_masks[path] = self._input(value_name("observation", path) + MASK_SUFFIX, mask, [rows[path]])

    def _input(self, name: str, leaf: SpaceData, rows: list[int]) -> str:
        dtype = {"MultiBinary": np.int8, "Discrete": np.int64}.get(leaf["kind"]) or leaf["dtype"]
        frames = [self._frames] if self._frames > 1 else []
        return self._graph.input(name, dtype, [*frames, *rows, *leaf_shape(leaf)])

    def _floats(self, value: str, *shape: int) -> str:
        return self._graph.reshape(self._graph.cast(value, np.float32), [self._frames, *shape])

    def images(self) -> list[str]:
        return [self._floats(self._inputs[image.path], *image.shape) for image in self._description.body.images]

    def _numbers(self, path: FieldPath, leaf: SpaceData, *rows: int) -> str:
        """As (batch, frames, *rows, numbers)."""
        graph, shape = self._graph, [*rows, math.prod(leaf_shape(leaf))]
        if "n" not in leaf:
            return self._floats(self._inputs[path], *shape)
        flat = graph.reshape(graph.cast(self._inputs[path], np.int64), [self._frames, *shape])
        indices = graph.op("Sub", flat, np.ravel(leaf["start"]).astype(np.int64))
        return graph.one_hot(indices, np.ravel(leaf["n"]).tolist())

    def vector(self) -> str:
        """All but the images as (batch, frames, numbers), or nothing if there are only images."""
        description = self._description
        by_start = {
            columns.start: self._numbers(path, self._leaves[path])
            for path, columns in description.columns.items()
            if columns.start < min(columns.stop, description.vector_size)
        }
        presence = [self._presence(own) for own in description.lists]
        for own, table, is_there in zip(description.lists, description.tables, presence, strict=True):
            by_start[table.start], by_start[table.first_presence] = self._table(own, table.width, is_there), is_there
        if description.pointers:
            of_env = [by_start.pop(start) for start in sorted(by_start) if start >= description.mask.start]
            by_start[description.mask.start] = self._action_mask(of_env, presence)
        return self._graph.op("Concat", *map(by_start.get, sorted(by_start)), axis=2) if by_start else ""

    def _ones(self, count: int) -> str:
        """As (batch, frames, count)."""
        batch = self._graph.op("Shape", next(iter(self._inputs.values())), start=0, end=1)
        shape = self._graph.op("Concat", batch, np.array([self._frames, count], np.int64), axis=0)
        return self._graph.op("Expand", np.float32(1), shape)

    def _presence(self, own: RowList) -> str:
        if own.is_sequence:
            return self._floats(self._sequence_masks[own.path], own.rows)
        return self._floats(self._inputs[own.mask], own.rows) if own.mask else self._ones(own.rows)

    def _table(self, own: RowList, width: int, is_there: str) -> str:
        """Padding may hold NaN, so it is replaced before any arithmetic."""
        graph, item = self._graph, item_space(self._description.observation_space, own)
        parts = [self._numbers(path, leaf, own.rows) for path, leaf in leaves(item, own.path)]
        is_there = graph.reshape(graph.cast(is_there, bool), [self._frames, own.rows, 1])
        table = graph.op("Where", is_there, graph.op("Concat", *parts, axis=3), np.float32(0))
        return graph.reshape(table, [self._frames, own.rows * width])

    def _action_mask(self, of_env: list[str], presence: list[str]) -> str:
        """The env's own, if it has one, without the rows that are not there."""
        description, parts = self._description, list[str]()
        pointers = {pointer.choice: pointer for pointer in description.pointers}
        for choice, options in enumerate(description.actions.choices):
            if pointer := pointers.get(choice):
                before, after = ([self._ones(count)] if count else [] for count in (pointer.before, pointer.after))
                parts += itertools.chain(before, [presence[pointer.list_index]], after)
            else:
                parts.append(self._ones(options))
        allowed = self._graph.op("Concat", *parts, axis=2)
        return self._graph.op("Mul", allowed, self._graph.op("Concat", *of_env, axis=2)) if of_env else allowed
