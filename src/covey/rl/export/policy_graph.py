"""What `Policy.act` does, as ONNX operations: encode, filter, run the network, mask, choose and scale."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from covey.common.arrays import Doubles, Floats
from covey.envs.actions import box_scaling, discrete_options
from covey.envs.spaces import FieldPath, leaves
from covey.rl import moments
from covey.rl.blueprint import Blueprint
from covey.rl.design import Design
from covey.rl.export.graph import Graph

_ACTIVATIONS = {"tanh": "Tanh", "relu": "Relu", "linear": "Identity"}


def policy_model(blueprint: Blueprint, weights: Mapping[str, Floats], filter_moments: Doubles) -> Any:
    graph, design, mask = Graph(), blueprint.design or Design(), blueprint.new_encoder().mask
    raw, images = _observations(graph, blueprint, design)
    vector = raw
    if raw and blueprint.filters_observations:
        centred = graph.op("Sub", graph.cast(raw, np.float64), filter_moments[moments.MEAN])
        scaled = graph.cast(graph.op("Div", centred, moments.divisor(filter_moments)), np.float32)
        vector = graph.op("Clip", scaled, *np.array([-1, 1], np.float32) * np.float32(blueprint.observation_clip))
    if blueprint.design:
        heads, states = _torch_network(graph, blueprint, weights, [vector] * bool(vector) + images)
    else:
        heads, states = _mlp(graph, blueprint, weights, vector), []

    shape, picks, logits = blueprint.actions, [], graph.columns(heads, 0, sum(blueprint.actions.choices))
    if mask.stop:
        newest = graph.reshape(graph.columns(raw, design.frames - 1, design.frames), [blueprint.vector_size])
        is_allowed = graph.cast(graph.columns(newest, mask.start, mask.stop), bool)
        logits = graph.op("Where", is_allowed, logits, np.float32(-np.inf))
    for start, stop in itertools.pairwise(itertools.accumulate(shape.choices, initial=0)):
        picks.append(graph.op("ArgMax", graph.columns(logits, start, stop), axis=1))
    means = graph.columns(heads, sum(shape.choices), sum(shape.choices) + shape.continuous)
    _actions(graph, blueprint, picks, means)

    if design.sees_action:
        parts = [graph.one_hot(graph.op("Concat", *picks, axis=1), shape.choices)] if picks else []
        states.append(graph.op("Concat", *parts, *[means] * bool(shape.continuous), axis=1))
    for number, (state, size) in enumerate(zip(states, _state_sizes(blueprint), strict=True)):
        graph.output(f"next_state.{number}", state, np.float32, [size])
    return graph.finished()


def _name(root: str, path: FieldPath) -> str:
    return ".".join(map(str, (root, *path)))


def _observations(graph: Graph, blueprint: Blueprint, design: Design) -> tuple[str, list[str]]:
    """All but the images as (batch, frames, numbers), or nothing if there are only images. And the images."""
    parts, images, frames = [], [], design.frames
    for path, leaf in leaves(blueprint.observation_space):
        shape = list(np.shape(leaf["n"]) if "n" in leaf else leaf["shape"])
        dtype = {"MultiBinary": np.int8, "Discrete": np.int64}.get(leaf["kind"]) or leaf["dtype"]
        given = graph.input(_name("observation", path), dtype, [frames] * (frames > 1) + shape)
        if image := next((image for image in design.images if image.path == path), None):
            images.append(graph.reshape(given if image.is_bytes else graph.cast(given, np.float32), [frames, *shape]))
        elif "n" in leaf:
            flat = graph.reshape(graph.cast(given, np.int64), [frames, math.prod(shape)])
            indices = graph.op("Sub", flat, np.ravel(leaf["start"]).astype(np.int64))
            parts.append(graph.one_hot(indices, np.ravel(leaf["n"]).tolist()))
        elif math.prod(shape):
            parts.append(graph.reshape(graph.cast(given, np.float32), [frames, math.prod(shape)]))
    return graph.op("Concat", *parts, axis=2) if parts else "", images


def _mlp(graph: Graph, blueprint: Blueprint, weights: Mapping[str, Floats], vector: str) -> str:
    def linear(x: str, name: str) -> str:
        return graph.op("Gemm", x, weights[f"{name}.weight"], weights[f"{name}.bias"], transB=1)

    architecture, x = blueprint.architecture, graph.reshape(vector, [blueprint.vector_size])
    for depth in range(len(architecture.hidden)):
        x = linear(x, f"{'shared' if architecture.shared else 'policy'}.hidden{depth}")
        x = graph.op(_ACTIVATIONS[architecture.activation], x)
    return linear(x, "policy.head")


def _state_sizes(blueprint: Blueprint) -> list[int]:
    """The recurrent state's, then the previous action's."""
    parts = (*blueprint.layout.states, blueprint.layout.action) if blueprint.design else ()
    return [part.stop - part.start for part in parts if part.stop > part.start]


def _torch_network(
    graph: Graph, blueprint: Blueprint, weights: Mapping[str, Floats], observed: list[str]
) -> tuple[str, list[str]]:
    from covey.rl.with_torch.tracing import traced

    assert blueprint.design is not None
    states = [graph.input(f"state.{at}", np.float32, [size]) for at, size in enumerate(_state_sizes(blueprint))]
    previous = [states.pop()] if blueprint.design.sees_action else []
    if blueprint.design.sees_reward:
        previous.append(graph.reshape(graph.input("reward", np.float32, []), [1]))
    previous = [graph.op("Concat", *previous, axis=1)] if previous else []
    heads, *states = graph.include(traced(blueprint, weights), [*observed, *previous, *states])
    return heads, states


def _actions(graph: Graph, blueprint: Blueprint, picks: list[str], means: str) -> None:
    unused_picks, column = iter(picks), 0
    for path, leaf in leaves(blueprint.action_space):
        if (options := discrete_options(leaf)) is None:
            scaling = box_scaling(leaf, blueprint.normalize_actions, blueprint.clip_actions)
            working = np.promote_types(leaf["dtype"], np.float32)
            scale, centre, low, high = (array.astype(working) for array in scaling)
            x = graph.cast(graph.columns(means, column, column := column + len(scale)), working)
            for kind, operand in (("Mul", scale), ("Add", centre), ("Max", low), ("Min", high)):
                x = graph.op(kind, x, operand)
            graph.output(_name("action", path), x, leaf["dtype"], leaf["shape"])
        else:
            lowest = options[1]
            indices = graph.op("Concat", *itertools.islice(unused_picks, lowest.size), axis=1)
            x = graph.op("Add", indices, lowest.ravel().astype(np.int64))
            graph.output(_name("action", path), x, lowest.dtype, lowest.shape)
