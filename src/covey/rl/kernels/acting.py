"""From raw observations to actions, for all of a worker's envs in one call."""

import math

import numpy as np

from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.rl.kernels.jit import entry, inlined, inner
from covey.rl.kernels.mlp import forward
from covey.rl.moments import COUNT, MEAN, SQUARES
from covey.rl.network import CHUNK_ROWS, OUTPUT, STRIDE

NO_FILTER, FROZEN_FILTER, LEARNING_FILTER = range(3)
# Slots of an actor's integer options, and of its float options.
FILTER, EXPLORE, MASK_START, MASK_SIZE = range(4)
OBSERVATION_CLIP, LOG_STD_CLIP = range(2)
ALL_WELL = -1


@inner
def _include(moments: Doubles, values: Floats) -> None:
    for column in range(len(values)):
        moments[COUNT, column] += 1
        deviation = values[column] - moments[MEAN, column]
        moments[MEAN, column] += deviation / moments[COUNT, column]
        moments[SQUARES, column] += deviation * (values[column] - moments[MEAN, column])


@entry("void(f8[:, ::1], f8, f4[::1], f4[::1])")
def normalise(moments: Doubles, clip: float, raw: Floats, out: Floats) -> None:
    """RLlib's MeanStdFilter. With no statistics yet, observations pass unchanged."""
    for column in range(len(raw)):
        count, mean = moments[COUNT, column], moments[MEAN, column]
        variance = moments[SQUARES, column] / (count - 1) if count > 1 else mean * mean if count else 1.0
        out[column] = min(max((raw[column] - mean) / (math.sqrt(variance) + 1e-8), -clip), clip)


@entry("u8(u8, f4[::1])")
def fold(digest: np.uint64, observation: Floats) -> np.uint64:
    """Add an observation to a checksum (FNV-1a over its 32-bit words)."""
    for value in observation:
        digest = (digest ^ np.uint64(np.float32(value).view(np.uint32))) * np.uint64(0x100000001B3)
    return digest


@inner
def _is_acceptable(observation: Floats, bounds: Floats, mask: Floats, choices: Ints) -> bool:
    within = True
    for column in range(len(observation)):
        within &= (observation[column] >= bounds[0, column]) & (observation[column] <= bounds[1, column])
    if len(mask):
        start = 0
        for size in choices:
            allowed = False
            for at in range(start, start + size):
                allowed |= mask[at] != 0
            within &= allowed
            start += size
    return within


@inner
def _choose(logits: Floats, mask: Floats, explore: bool, noise: float) -> int:
    best = -1
    for at in range(len(logits)):
        if (not len(mask) or mask[at]) and (best < 0 or logits[at] > logits[best]):
            best = at
    if not explore:
        return best
    highest, total = np.float64(logits[best]), 0.0
    for at in range(len(logits)):
        if not len(mask) or mask[at]:
            total += math.exp(logits[at] - highest)
    remaining = total * 0.5 * math.erfc(-noise / math.sqrt(2.0))  # a normal draw, made uniform
    for at in range(len(logits)):
        if not len(mask) or mask[at]:
            remaining -= math.exp(logits[at] - highest)
            if remaining < 0:
                return at
    return best


@inlined
def _first_suspect(first: int, last: int, choices: Ints, switches: Ints, bounds: Floats, current: Floats) -> int:
    mask_start, mask_end = switches[MASK_START], switches[MASK_START] + switches[MASK_SIZE]
    for env in range(first, last):
        if not _is_acceptable(current[env, : bounds.shape[1]], bounds, current[env, mask_start:mask_end], choices):
            return env
    return ALL_WELL


@inlined
def _filter(switches: Ints, limits: Doubles, moments: Doubles, raw: Floats, seen: Floats) -> None:
    if switches[FILTER] == LEARNING_FILTER:
        _include(moments[0], raw)
        _include(moments[1], raw)
    if switches[FILTER] != NO_FILTER:
        normalise(moments[0], limits[OBSERVATION_CLIP], raw, seen)
    else:
        for column in range(len(raw)):
            seen[column] = raw[column]


@inlined
def _pick(
    head: Floats, raw: Floats, choices: Ints, switches: Ints, limits: Doubles, tail: Floats, chosen: Floats
) -> None:
    """`tail` is the part of a record after the network's input."""
    mask, action, at = tail[: switches[MASK_SIZE]], tail[switches[MASK_SIZE] :], 0
    continuous, explore = len(chosen) - len(choices), switches[EXPLORE] != 0
    for column in range(len(mask)):
        mask[column] = raw[switches[MASK_START] + column]
    for index, options in enumerate(choices):
        action[index] = _choose(head[at : at + options], mask[at : at + options], explore, action[index])
        at += options
    for index in range(continuous):
        log_std = min(max(head[at + continuous + index], -limits[LOG_STD_CLIP]), limits[LOG_STD_CLIP])
        deviation = math.exp(log_std) * action[len(choices) + index] if explore else 0.0
        action[len(choices) + index] = head[at + index] + deviation
    for index in range(len(action)):
        chosen[index] = action[index]


@entry(
    "i8(i8, i8, i8[:, ::1], f4[::1], i8[::1], i8[::1], f8[::1], f8[:, :, ::1], f4[:, ::1], f4[:, ::1], "
    "f4[::1], f4[:, ::1], i8[::1], u8[::1], f4[:, :, ::1])"
)
def act(
    first: int,
    last: int,
    layers: Ints,
    parameters: Floats,
    choices: Ints,
    switches: Ints,
    limits: Doubles,
    moments: Doubles,
    bounds: Floats,
    current: Floats,
    scratch: Floats,
    chosen: Floats,
    filled: Ints,
    digests: Array,
    records: Floats,
) -> int:
    """Choose an action for envs `first` to `last` (exclusive), and add a record for each.

    A record is the network's input, the mask, and the action. It arrives with normal noise in the action's place.
    `moments` holds the filter's statistics, then those gathered since the last merge.
    Returns ALL_WELL, or, before anything has changed, the first env whose observation needs a closer look.
    """
    suspect = _first_suspect(first, last, choices, switches, bounds, current)
    if suspect != ALL_WELL:
        return suspect
    size = current.shape[1]
    inputs, activations = scratch[len(scratch) - CHUNK_ROWS * size :], scratch
    for start in range(first, last, CHUNK_ROWS):
        rows = min(CHUNK_ROWS, last - start)
        for row in range(rows):
            raw, record, seen = current[start + row], records[start + row, filled[start + row]], inputs[row * size :]
            digests[start + row] = fold(digests[start + row], raw)
            _filter(switches, limits, moments, raw, seen)
            for column in range(size):
                record[column] = seen[column]

        forward(layers, parameters, inputs, rows, activations)

        for row in range(rows):
            env, head = start + row, activations[layers[-1, OUTPUT] + row * layers[-1, STRIDE] :]
            _pick(head, current[env], choices, switches, limits, records[env, filled[env], size:], chosen[env])
            filled[env] += 1
    return ALL_WELL


@entry("i8(i8, i8, i8[::1], i8[::1], f8[::1], f8[:, :, ::1], f4[:, ::1], f4[:, ::1], u8[::1], f4[:, ::1])")
def observe(
    first: int,
    last: int,
    choices: Ints,
    switches: Ints,
    limits: Doubles,
    moments: Doubles,
    bounds: Floats,
    current: Floats,
    digests: Array,
    seen: Floats,
) -> int:
    """What `act` does before its network, for a network that runs elsewhere. `seen` gets all but the images."""
    suspect = _first_suspect(first, last, choices, switches, bounds, current)
    if suspect != ALL_WELL:
        return suspect
    for env in range(first, last):
        digests[env] = fold(digests[env], current[env])
        _filter(switches, limits, moments, current[env, : bounds.shape[1]], seen[env - first])
    return ALL_WELL


@entry("void(i8, f4[:, ::1], i8[::1], i8[::1], f8[::1], f4[:, ::1], f4[:, ::1], i8[::1], f4[:, :, ::1])")
def pick(
    first: int,
    heads: Floats,
    choices: Ints,
    switches: Ints,
    limits: Doubles,
    current: Floats,
    chosen: Floats,
    filled: Ints,
    records: Floats,
) -> None:
    """What `act` does after its network."""
    inputs = records.shape[2] - switches[MASK_SIZE] - chosen.shape[1]
    for env in range(first, first + len(heads)):
        _pick(
            heads[env - first], current[env], choices, switches, limits, records[env, filled[env], inputs:], chosen[env]
        )
        filled[env] += 1
