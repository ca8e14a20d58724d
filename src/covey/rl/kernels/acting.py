"""From raw observations to actions, for all of a worker's envs in one call."""

import math

import numpy as np

from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.envs.batch.protocol import CONTINUES, CUT
from covey.rl.kernels.jit import entry, inlined, inner
from covey.rl.kernels.layout import CHUNK_ROWS, COUNT, MEAN, OUTPUT, SQUARES, STRIDE
from covey.rl.kernels.mlp import forward

NO_FILTER, FROZEN_FILTER, LEARNING_FILTER = range(3)
STOCHASTIC, Q_VALUES, SQUASHED, DETERMINISTIC = range(4)
HEADS = {"stochastic": STOCHASTIC, "q_values": Q_VALUES, "squashed": SQUASHED, "deterministic": DETERMINISTIC}
# Slots of an actor's integer options, and of its float options, which end with the fields of an `Exploration`.
FILTER, EXPLORE, MASK_START, MASK_SIZE, HEAD, KEEPS_RAW = range(6)
OBSERVATION_CLIP, LEAST_LOG_STD, MOST_LOG_STD, RANDOM_SHARE, TEMPERATURE, NOISE_DECAY, NOISE_STEP, NOISE_GAIN = range(8)
# A slot's cursors: its rows in this fragment, the row at which its episode began, that episode's steps in earlier
# fragments, and how far into its episode the first row is.
FILLED, EPISODE_START, EARLIER_STEPS, FIRST_STEP = range(4)
REWARD, ENDING = range(2)  # of a row's outcome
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


@inlined
def _uniform(noise: float) -> float:
    """From a normal draw."""
    return 0.5 * math.erfc(-noise / math.sqrt(2.0))


@inner
def _choose(logits: Floats, mask: Floats, temperature: float, noise: float) -> int:
    """An infinite temperature makes all allowed options equally likely, and 0 takes the best."""
    best = -1
    for at in range(len(logits)):
        if (not len(mask) or mask[at]) and (best < 0 or logits[at] > logits[best]):
            best = at
    if not temperature:
        return best
    highest, total = np.float64(logits[best]), 0.0
    for at in range(len(logits)):
        if not len(mask) or mask[at]:
            total += math.exp((logits[at] - highest) / temperature)
    remaining = total * noise
    for at in range(len(logits)):
        if not len(mask) or mask[at]:
            remaining -= math.exp((logits[at] - highest) / temperature)
            if remaining < 0:
                return at
    return best


@inlined
def _first_suspect(first: int, last: int, choices: Ints, switches: Ints, bounds: Floats, current: Floats) -> int:
    mask_start, mask_end = switches[MASK_START], switches[MASK_START] + switches[MASK_SIZE]
    for slot in range(first, last):
        if not _is_acceptable(current[slot, : bounds.shape[1]], bounds, current[slot, mask_start:mask_end], choices):
            return slot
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


@inner
def _continuous(
    outputs: Floats, index: int, count: int, switches: Ints, limits: Doubles, noise: float, drift: Floats
) -> float:
    """`drift` is the noise that a deterministic policy carries from step to step."""
    head, explore = switches[HEAD], switches[EXPLORE] != 0
    if explore and limits[RANDOM_SHARE]:
        return 2 * _uniform(noise) - 1
    if head == DETERMINISTIC:
        if not explore:
            return math.tanh(np.float64(outputs[index]))
        drift[index] = limits[NOISE_DECAY] * drift[index] + limits[NOISE_STEP] * noise
        return min(max(math.tanh(np.float64(outputs[index])) + limits[NOISE_GAIN] * drift[index], -1.0), 1.0)
    log_std = min(max(outputs[count + index], limits[LEAST_LOG_STD]), limits[MOST_LOG_STD])
    drawn = outputs[index] + (math.exp(log_std) * noise if explore else 0.0)
    return math.tanh(drawn) if head == SQUASHED else drawn


@inlined
def _pick(
    outputs: Floats,
    raw: Floats,
    choices: Ints,
    switches: Ints,
    limits: Doubles,
    record: Floats,
    chosen: Floats,
    drift: Floats,
) -> None:
    action, at = record[len(record) - len(chosen) :], 0
    mask = record[len(record) - len(chosen) - switches[MASK_SIZE] : len(record) - len(chosen)]
    for column in range(len(mask)):
        mask[column] = raw[switches[MASK_START] + column]
    for index, options in enumerate(choices):
        noise, temperature, share = 0.0, 0.0, limits[RANDOM_SHARE]
        if switches[EXPLORE]:
            noise, temperature = _uniform(action[index]), limits[TEMPERATURE]
            if noise < share:
                noise, temperature = noise / share, math.inf
        action[index] = _choose(outputs[at : at + options], mask[at : at + options], temperature, noise)
        at += options
    count, values = len(chosen) - len(choices), action[len(choices) :]
    for index in range(count):
        values[index] = _continuous(outputs[at:], index, count, switches, limits, values[index], drift)
    for index in range(len(action)):
        chosen[index] = action[index]


@inlined
def _begin_row(cursors: Ints, outcomes: Doubles, last_reward: float) -> None:
    """The row before it now has its reward, unless it ended an episode and so has had it."""
    if cursors[FILLED] > cursors[EPISODE_START]:
        outcomes[cursors[FILLED] - 1, REWARD] = last_reward
    outcomes[cursors[FILLED], ENDING] = CONTINUES


_OPTIONS = "i8[::1], i8[::1], f8[::1]"  # choices, switches, limits
_SEEING = "f8[:, :, ::1], f4[:, ::1], u8[::1]"  # moments, bounds, digests
_RECORDING = "f4[:, ::1], f8[::1], f4[:, ::1], f4[:, ::1], i8[:, ::1], f4[:, :, ::1], f8[:, :, ::1]"


@entry(f"i8(i8, i8, i8[:, ::1], f4[::1], f4[::1], {_OPTIONS}, {_SEEING}, {_RECORDING})")
def act(
    first: int,
    last: int,
    layers: Ints,
    parameters: Floats,
    scratch: Floats,
    choices: Ints,
    switches: Ints,
    limits: Doubles,
    moments: Doubles,
    bounds: Floats,
    digests: Array,
    current: Floats,
    last_rewards: Doubles,
    chosen: Floats,
    drifts: Floats,
    cursors: Ints,
    records: Floats,
    outcomes: Doubles,
) -> int:
    """Choose an action for slots `first` to `last` (exclusive), and add a record for each.

    A record is the network's input (or the raw observation), the mask, and the action. It arrives with normal noise
    in the action's place. `moments` holds the filter's statistics, then those gathered since the last merge.
    Returns ALL_WELL, or, before anything has changed, the first slot whose observation needs a closer look.
    """
    suspect = _first_suspect(first, last, choices, switches, bounds, current)
    if suspect != ALL_WELL:
        return suspect
    size = current.shape[1]
    inputs, activations = scratch[len(scratch) - CHUNK_ROWS * size :], scratch
    for start in range(first, last, CHUNK_ROWS):
        rows = min(CHUNK_ROWS, last - start)
        for row in range(rows):
            slot, seen = start + row, inputs[row * size :]
            raw, record = current[slot], records[slot, cursors[slot, FILLED]]
            digests[slot] = fold(digests[slot], raw)
            _filter(switches, limits, moments, raw, seen)
            kept = raw if switches[KEEPS_RAW] else seen
            for column in range(size):
                record[column] = kept[column]

        forward(layers, parameters, inputs, rows, activations)

        for row in range(rows):
            slot, outputs = start + row, activations[layers[-1, OUTPUT] + row * layers[-1, STRIDE] :]
            _begin_row(cursors[slot], outcomes[slot], last_rewards[slot])
            record = records[slot, cursors[slot, FILLED]]
            _pick(outputs, current[slot], choices, switches, limits, record, chosen[slot], drifts[slot])
            cursors[slot, FILLED] += 1
    return ALL_WELL


@entry(f"i8(i8, i8, {_OPTIONS}, {_SEEING}, f4[:, ::1], f4[:, ::1])")
def observe(
    first: int,
    last: int,
    choices: Ints,
    switches: Ints,
    limits: Doubles,
    moments: Doubles,
    bounds: Floats,
    digests: Array,
    current: Floats,
    seen: Floats,
) -> int:
    """What `act` does before its network, for a network that runs elsewhere. `seen` gets all but the images."""
    suspect = _first_suspect(first, last, choices, switches, bounds, current)
    if suspect != ALL_WELL:
        return suspect
    for slot in range(first, last):
        digests[slot] = fold(digests[slot], current[slot])
        _filter(switches, limits, moments, current[slot, : bounds.shape[1]], seen[slot - first])
    return ALL_WELL


@entry(f"void(i8, f4[:, ::1], {_OPTIONS}, {_RECORDING})")
def pick(
    first: int,
    outputs: Floats,
    choices: Ints,
    switches: Ints,
    limits: Doubles,
    current: Floats,
    last_rewards: Doubles,
    chosen: Floats,
    drifts: Floats,
    cursors: Ints,
    records: Floats,
    outcomes: Doubles,
) -> None:
    """What `act` does after its network."""
    for slot in range(first, first + len(outputs)):
        _begin_row(cursors[slot], outcomes[slot], last_rewards[slot])
        record = records[slot, cursors[slot, FILLED]]
        _pick(outputs[slot - first], current[slot], choices, switches, limits, record, chosen[slot], drifts[slot])
        cursors[slot, FILLED] += 1


@entry(
    "i8(i8, i8, f4[:, ::1], f8[::1], i8[:, ::1], f4[:, :, ::1], f8[:, :, ::1], f4[:, :, ::1], "
    "f4[:, ::1], f8[::1], u1[::1], i8[:, ::1])"
)
def close_fragment(
    first_stream: int,
    vector_size: int,
    current: Floats,
    last_rewards: Doubles,
    cursors: Ints,
    records: Floats,
    outcomes: Doubles,
    played: Floats,
    out_records: Floats,
    out_rewards: Doubles,
    out_endings: Array,
    out_spans: Ints,
) -> int:
    """Move all rows out, and add the actions of episodes that go on to `played`, as far as that has room.

    Returns the length of the longest such episode, or else -1 minus the first slot whose observation is not finite.
    """
    at = longest = 0
    for slot in range(len(cursors)):
        filled, start, earlier = cursors[slot, FILLED], cursors[slot, EPISODE_START], cursors[slot, EARLIER_STEPS]
        if filled > start:
            outcomes[slot, filled - 1, REWARD], outcomes[slot, filled - 1, ENDING] = last_rewards[slot], CUT
            for value in current[slot, :vector_size]:
                if not math.isfinite(value):
                    return -1 - slot
        for row in range(filled):
            source, target = records[slot, row], out_records[at]
            for column in range(len(source)):
                target[column] = source[column]
            out_rewards[at], out_endings[at] = outcomes[slot, row, REWARD], outcomes[slot, row, ENDING]
            at += 1
            if row >= start and earlier + row - start < played.shape[1]:
                for column in range(played.shape[2]):
                    played[slot, earlier + row - start, column] = source[len(source) - played.shape[2] + column]
        out_spans[slot, 0], out_spans[slot, 1], out_spans[slot, 2] = (
            filled,
            cursors[slot, FIRST_STEP],
            first_stream + slot,
        )
        cursors[slot, FILLED] = cursors[slot, EPISODE_START] = 0
        cursors[slot, EARLIER_STEPS] = cursors[slot, FIRST_STEP] = earlier + filled - start
        longest = max(longest, earlier + filled - start)
    return longest
