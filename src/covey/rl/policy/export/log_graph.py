"""The ends of an exported policy that was learned from a log: it takes and gives that log's own labels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from covey.array.onnx_graph import OnnxGraph
from covey.rl.policy.log_format import LogColumn, LogFormat

COLUMNS_KEY = "observation_columns"  # in the model's metadata, for an observation that is one vector


def _stored_labels(column: LogColumn) -> tuple[Any, str, list[Any]]:
    """Their type, ONNX's word for a list of that, and the labels."""
    if column.has_texts:
        return object, "strings", list(column.labels)
    if isinstance(column.labels[0], float):
        return np.float32, "floats", list(column.labels)
    return np.int64, "int64s", list(map(int, column.labels))


def category_input(graph: OnnxGraph, name: str, column: LogColumn, shape: list[int]) -> str:
    """Each label's value in the space. An unknown one is an index out of range, for which the runtime raises."""
    (dtype, word, labels), count = _stored_labels(column), len(column.labels)
    keys = {f"keys_{word}": labels}
    places = graph.look_up(graph.input(name, dtype, shape), **keys, values_int64s=range(count), default_int64=count)
    return graph.op("Gather", np.arange(count, dtype=np.int64) + column.start, places)


def add_actions(graph: OnnxGraph, log_format: LogFormat, picks: list[str], amounts: str) -> None:
    """An output for each column. `amounts` has the values of all those that are no choices, in the log's units."""
    unused_picks: Iterator[str] = iter(picks)
    start = 0
    for column in log_format.acted:
        name = "action" if len(log_format.acted) == 1 else f"action.{column.heading}"
        if column.labels:
            dtype, word, labels = _stored_labels(column)
            values = {f"values_{word}": labels}
            graph.output(name, graph.look_up(next(unused_picks), keys_int64s=range(len(labels)), **values), dtype, [])
            continue
        own = graph.columns(amounts, start, start + column.size)
        start += column.size
        graph.output(name, graph.op("Round", own) if column.is_whole else own, np.float32, [column.size])
