"""What the checkpoints of RLlib's two API stacks have in common."""

import base64
import io
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from covey.common.arrays import Array
from covey.common.nested import Config
from covey.compat.importing.networks import Layer, Stack, activation_named
from covey.compat.importing.pickles import attributes, code_of, read_pickle
from covey.compat.importing.trained import Filter, RefusedError
from covey.envs.actions import UNBOUNDED, discrete_options
from covey.envs.images import grids
from covey.envs.spaces import SpaceData, box_bounds, leaves

FILTER_MARGIN = 1e-6  # which RLlib adds to a standard deviation


def read_file(path: Path) -> Any:
    if not path.exists() and any(path.parent.glob(f"{path.stem}.msgp*ck")):
        raise RefusedError("it is in RLlib's msgpack format, which lacks the config. Save it in the usual one")
    return read_pickle(path.read_bytes(), path)


def options_of(config: Any) -> Config:
    """From an AlgorithmConfig or a dict. The class keeps some options under a name with an underscore in front."""
    given = attributes(config)
    return {**given, **{name[1:]: value for name, value in given.items() if name[:1] == "_" and value is not None}}


def as_data(value: Any) -> Any:
    """With a name in the place of each class, function or object."""
    if isinstance(value, dict):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(as_data, value))
    code = code_of(value)
    if code is None:
        return value
    return code if isinstance(value, type) else replace(code, name=f"{code.name}()")


def stored_array(value: Any) -> Array:
    """RLlib writes some arrays as text."""
    if isinstance(value, str):
        value = np.load(io.BytesIO(zlib.decompress(base64.b64decode(value))), allow_pickle=False)
    return np.asarray(value)


def read_filter(options: Mapping[str, Any], statistics: Any, space: SpaceData) -> Filter:
    """From a MeanStdFilter's options and its RunningStat. `space` is that of what reaches it."""
    if not all(options.get(name, True) for name in ("demean", "destd", "de_mean_to_zero", "de_std_to_one")):
        raise RefusedError("its MeanStdFilter only shifts or only scales")
    if "shape" in space and np.dtype(space.get("dtype", "i1")).kind != "f":
        raise RefusedError("its MeanStdFilter rounds its results, since the observations are whole numbers")
    state = attributes(statistics)
    count, mean = state["num_pushes"], stored_array(state["mean_array"]).ravel()
    if count < 2:
        raise RefusedError("its MeanStdFilter has seen no observations")
    squares = stored_array(state["sum_sq_diff_array" if "sum_sq_diff_array" in state else "std_array"]).ravel()
    divisor = np.sqrt(np.maximum(squares, 0) / (count - 1)) + FILTER_MARGIN
    clip = options.get("clip") or options.get("clip_by_value") or None
    if clip is None:  # an input of a million would wreck further training
        divisor = np.where(squares > 0, divisor, np.inf)
    return Filter(np.full(len(mean), count), mean, divisor, clip)


def require_scalable(actions: SpaceData, config: Config) -> None:
    """RLlib scales a Box only if all its numbers have both bounds, and covey scales each number that has them."""
    for _, leaf in leaves(actions):
        if leaf["kind"] == "MultiBinary":
            raise RefusedError("its actions are MultiBinary")
        if leaf["kind"] == "Box" and config["normalize_actions"]:
            bounds = np.abs(box_bounds(leaf))
            if not ((bounds < UNBOUNDED).all() or np.isinf(bounds).all()):
                raise RefusedError("it has normalize_actions with a Box that has only some of its bounds")


def in_coveys_order(head: Layer, actions: SpaceData, has_free_log_std: bool) -> Layer:
    """RLlib has the outputs of one part of an action after another's. covey has all logits, means, then log-stds."""
    if has_free_log_std:
        if actions["kind"] != "Box":
            raise RefusedError(f"it has free_log_std with {actions['kind']} actions")
        return head
    logits, means, log_stds = list[int](), list[int](), list[int]()
    start = 0
    for _, leaf in leaves(actions):
        options = discrete_options(leaf)
        size = int(options[0].sum()) if options else math.prod(leaf["shape"])
        for outputs in (logits,) if options else (means, log_stds):
            outputs.extend(range(start, start + size))
            start += size
    if start != len(head.bias):
        raise RefusedError(f"its network has {len(head.bias)} outputs, where its actions need {start}")
    return head.with_units(logits + means + log_stds)


def with_convolutions(
    stack: Stack, layers: Sequence[Layer], model: Config, space: SpaceData, last_padding: str
) -> Stack:
    """`stack` behind those layers. RLlib gives them bytes as they are, and covey as shares of the highest."""
    if not model.get("conv_filters"):
        raise RefusedError("it has default conv_filters, whose strides are not stored")
    (image,) = grids(space, None)
    if not image.has_channels_last:
        raise RefusedError(f"it has images of the shape {image.shape}, in which covey finds other channels")
    steps = []
    for depth, (layer, (_, _, stride, *padding)) in enumerate(zip(layers, model["conv_filters"], strict=True), 1):
        if (np.array(layer.weight.shape[2:]) < stride).any():
            raise RefusedError("it has a convolution whose stride is longer than its kernel")
        steps.append((stride, padding[0] if padding else last_padding if depth == len(layers) else "same"))
    first = Layer(layers[0].weight * (image.highest if image.is_bytes else 1), layers[0].bias)
    activation = activation_named(model.get("conv_activation", "relu"))
    return replace(stack, convolutions=[first, *layers[1:]], steps=steps, conv_activation=activation)


def atoms_of(config: Config) -> Config | None:
    if config.get("num_atoms", 1) == 1:
        return None
    return {name: config[name] for name in ("num_atoms", "v_min", "v_max")}
