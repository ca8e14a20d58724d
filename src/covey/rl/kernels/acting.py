"""From raw observations to actions, for all of a worker's envs in one call."""

import math

import numpy as np

from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.envs.batch.protocol import CONTINUES, CUT
from covey.rl.kernels.jit import POINTER, entry, inlined, shared
from covey.rl.kernels.layout import CHUNK_ROWS, COUNT, MEAN, OUTPUT, SQUARES, STRIDE
from covey.rl.kernels.mlp import forward_part
from covey.rl.kernels.simd import at

NO_FILTER, FROZEN_FILTER, LEARNING_FILTER = range(3)
STOCHASTIC, Q_VALUES, SQUASHED, DETERMINISTIC = range(4)
HEADS = {"stochastic": STOCHASTIC, "q_values": Q_VALUES, "squashed": SQUASHED, "deterministic": DETERMINISTIC}
# Slots of an actor's integer options, and of its float options, which end with the fields of an `Exploration`.
FILTER, EXPLORE, MASK_START, MASK_SIZE, HEAD, KEEPS_RAW, KEEPS_LOG = range(7)
OBSERVATION_CLIP, LEAST_LOG_STD, MOST_LOG_STD, RANDOM_SHARE, TEMPERATURE, NOISE_DECAY, NOISE_STEP, NOISE_GAIN = range(8)
# A slot's cursors: its rows in this fragment, the row at which its episode began, that episode's steps in earlier
# fragments, how far into its episode the first row is, and whether its env will ignore the next action.
FILLED, EPISODE_START, EARLIER_STEPS, FIRST_STEP, IS_IDLE = range(5)
REWARD, ENDING = range(2)  # of a row's outcome
ALL_WELL = -1
FORBIDDEN = -1e29  # a model gives less than this to an option that it masks itself


@shared(f"void(f8[:, ::1], f8, {POINTER}, {POINTER})")
def normalise(moments: Doubles, clip: float, raw: Floats, out: Floats) -> None:
    """MeanStdFilter, as `moments.divisor` describes it."""
    for column in range(moments.shape[1]):
        count, mean, squares = moments[COUNT, column], moments[MEAN, column], moments[SQUARES, column]
        if not count:
            deviation = 1.0
        elif not squares:
            deviation = math.inf
        else:
            deviation = math.sqrt(squares / (count - 1))
        out[column] = min(max((raw[column] - mean) / (deviation + 1e-8), -clip), clip)


@entry("void(f8[:, ::1], f8, f4[:, ::1])")
def normalise_rows(moments: Doubles, clip: float, rows: Floats) -> None:
    for row in range(len(rows)):
        normalise(moments, clip, at(rows, row * rows.shape[1]), at(rows, row * rows.shape[1]))


@entry("u8(u8, f4[:, ::1], i8)")
def fold(digest: np.uint64, observations: Floats, slot: int) -> np.uint64:
    """Add an observation to a checksum (FNV-1a over its 32-bit words)."""
    for column in range(observations.shape[1]):
        digest = (digest ^ np.uint64(np.float32(observations[slot, column]).view(np.uint32))) * np.uint64(0x100000001B3)
    return digest


@entry("i8(i8, i8, i8[::1], i8[::1], f4[:, ::1], i8[:, ::1], f4[:, ::1])")
def first_suspect(
    first: int, last: int, choices: Ints, switches: Ints, bounds: Floats, cursors: Ints, current: Floats
) -> int:
    """The first slot whose observation needs a closer look, or ALL_WELL."""
    for slot in range(first, last):
        within, start = True, switches[MASK_START]
        for column in range(bounds.shape[1]):
            within &= (current[slot, column] >= bounds[0, column]) & (current[slot, column] <= bounds[1, column])
        for index in range(len(choices) if switches[MASK_SIZE] else 0):
            allowed = False
            for column in range(start, start + choices[index]):
                allowed |= current[slot, column] != 0
            within &= allowed
            start += choices[index]
        if not (within or cursors[slot, IS_IDLE]):
            return slot
    return ALL_WELL


@entry("void(i8, i8, i8[::1], f8[::1], f8[:, :, ::1], u8[::1], i8[:, ::1], f4[:, ::1], f4[::1])")
def observe(
    first: int,
    last: int,
    switches: Ints,
    limits: Doubles,
    moments: Doubles,
    digests: Array,
    cursors: Ints,
    current: Floats,
    seen: Floats,
) -> None:
    """`seen` gets rows like `current`'s, filtered, but for their images.

    `moments` holds the filter's statistics, then those gathered since the last merge.
    """
    size, width = moments.shape[2], current.shape[1]
    for slot in range(first, last):
        raw, out = at(current, slot * width), at(seen, (slot - first) * width)
        if not cursors[slot, IS_IDLE]:
            digests[slot] = fold(digests[slot], current, slot)
            for own in range(2 if switches[FILTER] == LEARNING_FILTER else 0):
                for column in range(size):
                    moments[own, COUNT, column] += 1
                    deviation = raw[column] - moments[own, MEAN, column]
                    moments[own, MEAN, column] += deviation / moments[own, COUNT, column]
                    moments[own, SQUARES, column] += deviation * (raw[column] - moments[own, MEAN, column])
        if switches[FILTER] != NO_FILTER:
            normalise(moments[0], limits[OBSERVATION_CLIP], raw, out)
        else:
            for column in range(size):
                out[column] = raw[column]


@inlined
def _uniform(noise: float) -> float:
    """From a normal draw."""
    return 0.5 * math.erfc(-noise / math.sqrt(2.0))


@shared(f"i8({POINTER}, i8, {POINTER}, i8[::1], f8[::1], f4)")
def _choose(logits: Floats, options: int, mask: Floats, switches: Ints, limits: Doubles, noise: float) -> int:
    """An infinite temperature makes all allowed options equally likely, and 0 takes the best."""
    uniform, temperature, best, is_free = 0.0, 0.0, -1, not switches[MASK_SIZE]
    if switches[EXPLORE]:
        uniform, temperature = _uniform(noise), limits[TEMPERATURE]
        if uniform < limits[RANDOM_SHARE]:
            uniform, temperature = uniform / limits[RANDOM_SHARE], math.inf
    for option in range(options):
        if (is_free or mask[option]) and (best < 0 or logits[option] > logits[best]):
            best = option
    if not temperature:
        return best
    highest, total = np.float64(logits[best]), 0.0
    for option in range(options):
        if option == best or ((is_free or mask[option]) and logits[option] > FORBIDDEN):
            total += 1.0 if option == best else math.exp((logits[option] - highest) / temperature)
    remaining = total * uniform
    for option in range(options):
        if option == best or ((is_free or mask[option]) and logits[option] > FORBIDDEN):
            remaining -= 1.0 if option == best else math.exp((logits[option] - highest) / temperature)
            if remaining < 0:
                return option
    return best


@shared(f"f8({POINTER}, i8, i8[::1], f8[::1], f4, {POINTER})")
def _continuous(mean: Floats, count: int, switches: Ints, limits: Doubles, noise: float, drift: Floats) -> float:
    """The log-std lies `count` after the mean. `drift` is the noise that a deterministic policy carries along."""
    head, explore = switches[HEAD], switches[EXPLORE] != 0
    if explore and limits[RANDOM_SHARE]:
        return 2 * _uniform(noise) - 1
    if head == DETERMINISTIC:
        if not explore:
            return math.tanh(np.float64(mean[0]))
        drift[0] = limits[NOISE_DECAY] * drift[0] + limits[NOISE_STEP] * noise
        return min(max(math.tanh(np.float64(mean[0])) + limits[NOISE_GAIN] * drift[0], -1.0), 1.0)
    log_std = min(max(np.float64(mean[count]), limits[LEAST_LOG_STD]), limits[MOST_LOG_STD])
    drawn = mean[0] + (math.exp(log_std) * noise if explore else 0.0)
    return math.tanh(drawn) if head == SQUASHED else drawn


@shared(f"f8({POINTER}, {POINTER}, {POINTER}, i8, i8[::1], i8[::1], f8[::1])")
def _log_probability(
    head: Floats, mask: Floats, action: Floats, count: int, choices: Ints, switches: Ints, limits: Doubles
) -> float:
    """Under a stochastic head. `count` of the action's values are continuous."""
    total, start = 0.0, 0
    for index, options in enumerate(choices):
        highest, scaled = -math.inf, 0.0
        for option in range(start, start + options):
            if not switches[MASK_SIZE] or mask[option]:
                highest = max(highest, np.float64(head[option]))
        for option in range(start, start + options):
            if not switches[MASK_SIZE] or mask[option]:
                scaled += math.exp(head[option] - highest)
        total += head[start + int(action[index])] - highest - math.log(scaled)
        start += options
    for own in range(count):
        log_std = min(max(np.float64(head[start + count + own]), limits[LEAST_LOG_STD]), limits[MOST_LOG_STD])
        z = (np.float64(action[len(choices) + own]) - head[start + own]) * math.exp(-log_std)
        total -= 0.5 * z * z + log_std + 0.5 * math.log(2 * math.pi)
    return total


_OPTIONS = "i8[::1], i8[::1], f8[::1]"  # choices, switches, limits
_RECORDING = "f4[:, ::1], f8[::1], f4[:, ::1], f4[:, ::1], i8[:, ::1], f4[:, :, ::1], f8[:, :, ::1]"


@entry(f"void(i8, i8, f4[::1], i8, i8, {_OPTIONS}, {_RECORDING})")
def pick(
    first: int,
    last: int,
    outputs: Floats,
    offset: int,
    stride: int,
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
    """From the network's outputs, which begin at `offset`, to the mask and the action of each slot's next record."""
    width, masks, count = chosen.shape[1], switches[MASK_SIZE], chosen.shape[1] - len(choices)
    for slot in range(first, last):
        if cursors[slot, IS_IDLE]:
            continue
        row, head = cursors[slot, FILLED], at(outputs, offset + (slot - first) * stride)
        if row > cursors[slot, EPISODE_START]:  # the row before has its reward now, unless it ended an episode
            outcomes[slot, row - 1, REWARD] = last_rewards[slot]
        outcomes[slot, row, ENDING], cursors[slot, FILLED] = CONTINUES, row + 1
        action = at(records, (slot * records.shape[1] + row + 1) * records.shape[2] - width)
        mask = at(action, -masks)
        for column in range(masks):
            mask[column] = current[slot, switches[MASK_START] + column]
        for index in range(width):
            if index < len(choices):
                action[index] = _choose(head, choices[index], mask, switches, limits, action[index])
                head, mask = at(head, choices[index]), at(mask, choices[index])
            else:
                own = index - len(choices)
                drift = at(drifts, slot * width + own)
                action[index] = _continuous(at(head, own), count, switches, limits, action[index], drift)
            chosen[slot, index] = action[index]
        if switches[KEEPS_LOG]:
            head, mask = at(outputs, offset + (slot - first) * stride), at(action, -masks)
            at(mask, -1)[0] = _log_probability(head, mask, action, count, choices, switches, limits)


@shared(
    f"i8(i8, i8, i8[:, ::1], f4[::1], f4[::1], f4[::1], {_OPTIONS}, f8[:, :, ::1], f4[:, ::1], u8[::1], {_RECORDING})"
)
def act(
    first: int,
    last: int,
    layers: Ints,
    parameters: Floats,
    inputs: Floats,
    activations: Floats,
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

    A record is the network's input (or the raw observation), the action's log-probability if that is kept, the mask,
    and the action. It arrives with normal noise in the action's place. Returns ALL_WELL, or, before anything has
    changed, the first suspect.
    """
    suspect, size = first_suspect(first, last, choices, switches, bounds, cursors, current), current.shape[1]
    if suspect != ALL_WELL:
        return suspect
    for start in range(first, last, CHUNK_ROWS):
        stop = min(last, start + CHUNK_ROWS)
        observe(start, stop, switches, limits, moments, digests, cursors, current, inputs)
        for slot in range(start, stop):
            kept = at(current, slot * size) if switches[KEEPS_RAW] else at(inputs, (slot - start) * size)
            record = at(records, (slot * records.shape[1] + cursors[slot, FILLED]) * records.shape[2])
            for column in range(size):
                record[column] = kept[column]
        forward_part(0, 1, layers, parameters, inputs, stop - start, activations)
        offset, stride = layers[-1, OUTPUT], layers[-1, STRIDE]
        pick(
            start, stop, activations, offset, stride, choices, switches, limits,
            current, last_rewards, chosen, drifts, cursors, records, outcomes,
        )  # fmt: skip
    return ALL_WELL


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
    moved, longest, width = 0, 0, records.shape[2]
    for slot in range(len(cursors)):
        filled, start, earlier = cursors[slot, FILLED], cursors[slot, EPISODE_START], cursors[slot, EARLIER_STEPS]
        if filled > start:
            outcomes[slot, filled - 1, REWARD], outcomes[slot, filled - 1, ENDING] = last_rewards[slot], CUT
            for column in range(vector_size):
                if not math.isfinite(current[slot, column]):
                    return -1 - slot
        for row in range(filled):
            source, target = at(records, (slot * records.shape[1] + row) * width), at(out_records, moved * width)
            for column in range(width):
                target[column] = source[column]
            out_rewards[moved], out_endings[moved] = outcomes[slot, row, REWARD], outcomes[slot, row, ENDING]
            moved += 1
            if row >= start and earlier + row - start < played.shape[1]:
                for column in range(played.shape[2]):
                    played[slot, earlier + row - start, column] = source[width - played.shape[2] + column]
        out_spans[slot, 0], out_spans[slot, 1] = filled, cursors[slot, FIRST_STEP]
        out_spans[slot, 2] = first_stream + slot
        cursors[slot, FILLED] = cursors[slot, EPISODE_START] = 0
        cursors[slot, EARLIER_STEPS] = cursors[slot, FIRST_STEP] = earlier + filled - start
        longest = max(longest, earlier + filled - start)
    return longest
