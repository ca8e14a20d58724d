"""What `Policy.act` does, as ONNX operations: encode, filter, run the network, mask, choose and scale."""

import itertools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from covey import array as xp
from covey import nn
from covey.array.onnx_backend import add_arrays, example_rows
from covey.array.onnx_graph import OnnxGraph
from covey.common.arrays import Doubles, Floats
from covey.envs.actions import box_scaling, discrete_options
from covey.envs.spaces import leaves
from covey.rl.data import moments
from covey.rl.kernels.layout import MEAN
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.export import log_graph
from covey.rl.policy.export.observation_graph import ObservationGraph, value_name
from covey.rl.policy.inference import inference_for
from covey.rl.policy.inputs import Inputs
from covey.rl.policy.log_format import LogFormat


def policy_model(description: PolicyDescription, weights: Mapping[str, Floats], filter_moments: Doubles) -> Any:
    graph, body, mask = OnnxGraph(), description.body, description.new_encoder().mask
    observations = ObservationGraph(graph, description)
    raw, images = observations.vector(), observations.images()
    vector = raw
    if raw and description.filters_observations:
        centred = graph.op("Sub", graph.cast(raw, np.float64), filter_moments[MEAN])
        scaled = graph.cast(graph.op("Div", centred, moments.divisor(filter_moments)), np.float32)
        vector = graph.op("Clip", scaled, *np.array([-1, 1], np.float32) * np.float32(description.observation_clip))
    heads, states = _network(graph, description, weights, vector, images)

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
    if description.log_format:
        _logged_actions(graph, description, description.log_format, picks, means)
    else:
        _actions(graph, description, picks, means)

    if body.sees_action:
        parts = [graph.one_hot(graph.op("Concat", *picks, axis=1), shape.choices)] if picks else []
        states.append(graph.op("Concat", *([*parts, means] if shape.continuous else parts), axis=1))
    for number, (state, size) in enumerate(zip(states, _state_sizes(description), strict=True)):
        graph.output(f"next_state.{number}", state, np.float32, [size])
    return graph.finished()


def _state_sizes(description: PolicyDescription) -> list[int]:
    """The recurrent state's, then the previous action's."""
    parts = *description.layout.states, description.layout.action
    return [part.stop - part.start for part in parts if part.stop > part.start]


def _network(
    graph: OnnxGraph, description: PolicyDescription, weights: Mapping[str, Floats], vector: str, images: list[str]
) -> tuple[str, list[str]]:
    """Its outputs for greedy play, and its next state."""
    body, layout, inference = description.body, description.layout, inference_for(description)
    inference.load(weights)
    variables = inference.network.acting_variables()
    given: dict[xp.Array, Any] = {variable: weights[name] for name, variable in variables.items()}
    shapes = [(body.frames, description.vector_size), *(image.shape for image in body.images)]
    shapes += [variable.shape for variable in variables.values()]
    shapes += [(*description.lengths, sum(description.lengths), description.mask_width, description.actions.outputs)]
    rows = example_rows(size for shape in shapes for size in shape)

    def traced(name: str, *shape: int) -> xp.Array:
        if not name:
            return xp.zeros((rows, *shape))
        given[placeholder := xp.Input(np.broadcast_to(np.float32(0), (rows, *shape)))] = name
        return placeholder

    states = [graph.input(f"state.{at}", np.float32, [size]) for at, size in enumerate(_state_sizes(description))]
    previous = [states.pop()] if body.sees_action else []
    if body.sees_reward:
        previous.append(graph.reshape(graph.input("reward", np.float32, []), [1]))
    inputs = Inputs(
        traced(vector, body.frames, description.vector_size),
        [traced(name, body.frames, *image.shape) for name, image in zip(images, body.images, strict=True)],
        traced(graph.op("Concat", *previous, axis=1) if previous else "", layout.reward.stop - layout.action.start),
        [traced(name, part.stop - part.start) for name, part in zip(states, layout.states, strict=True)],
    )
    with nn.tracing():
        heads, _, state = inference.network.acting(inputs)
    name, *next_states = add_arrays(graph, [heads, *state], given, rows)
    return name, next_states


def _logged_actions(
    graph: OnnxGraph, description: PolicyDescription, log_format: LogFormat, picks: list[str], means: str
) -> None:
    boxes = [leaf for _, leaf in leaves(description.action_space) if leaf["kind"] == "Box"]
    if boxes:
        scaling = np.hstack([box_scaling(box, description.normalize_actions, True) for box in boxes])
        for kind, operand in zip(("Mul", "Add", "Max", "Min"), scaling, strict=True):
            means = graph.op(kind, means, operand)
    log_graph.add_actions(graph, log_format, picks, means)
    if log_format.is_vector:
        graph.note(log_graph.COLUMNS_KEY, json.dumps([column.heading for column in log_format.observed]))


def _actions(graph: OnnxGraph, description: PolicyDescription, picks: list[str], means: str) -> None:
    unused_picks, column = iter(picks), 0
    for path, leaf in leaves(description.action_space):
        if (options := discrete_options(leaf)) is None:
            scaling = box_scaling(leaf, description.normalize_actions, description.clip_actions)
            working = np.promote_types(leaf["dtype"], np.float32)
            scale, centre, low, high = (array.astype(working) for array in scaling)
            x = graph.cast(graph.columns(means, column, column := column + len(scale)), working)
            for kind, operand in (("Mul", scale), ("Add", centre), ("Max", low), ("Min", high)):
                x = graph.op(kind, x, operand)
            graph.output(value_name("action", path), x, leaf["dtype"], leaf["shape"])
        else:
            lowest = options[1]
            indices = graph.op("Concat", *itertools.islice(unused_picks, lowest.size), axis=1)
            x = graph.op("Add", indices, lowest.ravel().astype(np.int64))
            graph.output(value_name("action", path), x, lowest.dtype, lowest.shape)
