"""What `Policy.act` does, as ONNX operations: encode, filter, run the network, mask, choose and scale."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from covey.common.arrays import Doubles, Floats
from covey.envs.actions import box_scaling, discrete_options
from covey.envs.spaces import FieldPath, leaves
from covey.rl.data import moments
from covey.rl.kernels.layout import MEAN
from covey.rl.policy.body import Body
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.export.graph import Graph

_ACTIVATIONS = {"tanh": "Tanh", "relu": "Relu", "linear": "Identity"}


def policy_model(description: PolicyDescription, weights: Mapping[str, Floats], filter_moments: Doubles) -> Any:
    graph, body, mask = Graph(), description.body, description.new_encoder().mask
    raw, images = _observations(graph, description, body)
    vector = raw
    if raw and description.filters_observations:
        centred = graph.op("Sub", graph.cast(raw, np.float64), filter_moments[MEAN])
        scaled = graph.cast(graph.op("Div", centred, moments.divisor(filter_moments)), np.float32)
        vector = graph.op("Clip", scaled, *np.array([-1, 1], np.float32) * np.float32(description.observation_clip))
    if not description.is_mlp:
        heads, states = _torch_network(graph, description, weights, [vector, *images] if vector else images)
    else:
        heads, states = _mlp(graph, description, weights, vector), []

    shape, picks, logits = description.actions, [], graph.columns(heads, 0, sum(description.actions.choices))
    if mask.stop:
        newest = graph.reshape(graph.columns(raw, body.frames - 1, body.frames), [description.vector_size])
        is_allowed = graph.cast(graph.columns(newest, mask.start, mask.stop), bool)
        logits = graph.op("Where", is_allowed, logits, np.float32(-np.inf))
    for start, stop in itertools.pairwise(itertools.accumulate(shape.choices, initial=0)):
        picks.append(graph.op("ArgMax", graph.columns(logits, start, stop), axis=1))
    means = graph.columns(heads, sum(shape.choices), sum(shape.choices) + shape.continuous)
    if description.head.kind in ("squashed", "deterministic"):
        means = graph.op("Tanh", means)
    _actions(graph, description, picks, means)

    if body.sees_action:
        parts = [graph.one_hot(graph.op("Concat", *picks, axis=1), shape.choices)] if picks else []
        states.append(graph.op("Concat", *([*parts, means] if shape.continuous else parts), axis=1))
    for number, (state, size) in enumerate(zip(states, _state_sizes(description), strict=True)):
        graph.output(f"next_state.{number}", state, np.float32, [size])
    return graph.finished()


def _name(root: str, path: FieldPath) -> str:
    return ".".join(map(str, (root, *path)))


def _observations(graph: Graph, description: PolicyDescription, body: Body) -> tuple[str, list[str]]:
    """All but the images as (batch, frames, numbers), or nothing if there are only images. And the images."""
    parts, images, frames = [], [], body.frames
    for path, leaf in leaves(description.observation_space):
        shape = list(np.shape(leaf["n"]) if "n" in leaf else leaf["shape"])
        dtype = {"MultiBinary": np.int8, "Discrete": np.int64}.get(leaf["kind"]) or leaf["dtype"]
        given = graph.input(_name("observation", path), dtype, [frames, *shape] if frames > 1 else shape)
        if image := next((image for image in body.images if image.path == path), None):
            images.append(graph.reshape(given if image.is_bytes else graph.cast(given, np.float32), [frames, *shape]))
        elif "n" in leaf:
            flat = graph.reshape(graph.cast(given, np.int64), [frames, math.prod(shape)])
            indices = graph.op("Sub", flat, np.ravel(leaf["start"]).astype(np.int64))
            parts.append(graph.one_hot(indices, np.ravel(leaf["n"]).tolist()))
        elif math.prod(shape):
            parts.append(graph.reshape(graph.cast(given, np.float32), [frames, math.prod(shape)]))
    return graph.op("Concat", *parts, axis=2) if parts else "", images


def _mlp(graph: Graph, description: PolicyDescription, weights: Mapping[str, Floats], vector: str) -> str:
    x, network = graph.reshape(vector, [description.vector_size]), description.network
    for weight, bias, layer in network.layers("policy", network.flat(weights)):
        x = graph.op(_ACTIVATIONS[layer.activation], graph.op("Gemm", x, weight.copy(), bias.copy()))
    return x


def _state_sizes(description: PolicyDescription) -> list[int]:
    """The recurrent state's, then the previous action's."""
    parts = *description.layout.states, description.layout.action
    return [part.stop - part.start for part in parts if part.stop > part.start]


def _torch_network(
    graph: Graph, description: PolicyDescription, weights: Mapping[str, Floats], observed: list[str]
) -> tuple[str, list[str]]:
    from covey.rl.with_torch.tracing import traced

    states = [graph.input(f"state.{at}", np.float32, [size]) for at, size in enumerate(_state_sizes(description))]
    previous = [states.pop()] if description.body.sees_action else []
    if description.body.sees_reward:
        previous.append(graph.reshape(graph.input("reward", np.float32, []), [1]))
    previous = [graph.op("Concat", *previous, axis=1)] if previous else []
    heads, *states = graph.include(traced(description, weights), [*observed, *previous, *states])
    return heads, states


def _actions(graph: Graph, description: PolicyDescription, picks: list[str], means: str) -> None:
    unused_picks, column = iter(picks), 0
    for path, leaf in leaves(description.action_space):
        if (options := discrete_options(leaf)) is None:
            scaling = box_scaling(leaf, description.normalize_actions, description.clip_actions)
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
