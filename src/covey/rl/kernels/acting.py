"""From raw observations to actions, for all of a worker's envs at once. A network runs between the kernels."""

import math

import numpy as np

from covey.array.cpu.calls import call
from covey.array.cpu.jit import POINTER, entry, inlined, shared
from covey.array.cpu.simd import at
from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.envs.batch.protocol import CONTINUES, CUT
from covey.nn.distributions import FORBIDDEN
from covey.nn.traces import SEEDS
from covey.rl.kernels.layout import COUNT, MEAN, SQUARES

NO_FILTER, FROZEN_FILTER, LEARNING_FILTER = range(3)
STOCHASTIC, Q_VALUES, SQUASHED, DETERMINISTIC = range(4)
HEADS = {"stochastic": STOCHASTIC, "q_values": Q_VALUES, "squashed": SQUASHED, "deterministic": DETERMINISTIC}
# Slots of an actor's integer options, and of its float options, which end with the fields of an `Exploration`.
FILTER, EXPLORE, MASK_START, MASK_SIZE, HEAD, KEEPS_RAW, FRAMES_END, SEES_ACTION = range(8)
OBSERVATION_CLIP, LEAST_LOG_STD, MOST_LOG_STD, RANDOM_SHARE, TEMPERATURE, NOISE_DECAY, NOISE_STEP, NOISE_GAIN = range(8)
# A slot's cursors: its rows in this fragment, the row at which its episode began, that episode's steps in earlier
# fragments, how far into its episode the first row is, and whether its env will ignore the next action.
FILLED, EPISODE_START, EARLIER_STEPS, FIRST_STEP, IS_IDLE = range(5)
REWARD, ENDING = range(2)  # of a row's outcome
START, ROWS, WIDTH, FIRST_PRESENCE = range(4)  # of a list, as an encoder's `Table` has them
ALL_WELL = -1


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


@shared("i8(i8, i8, i8[::1], i8[::1], f4[:, ::1], i8[:, ::1], f4[:, ::1])")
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


@shared(f"void({POINTER}, {POINTER}, i8)")
def _copy(target: Floats, source: Floats, count: int) -> None:
    for index in range(count):
        target[index] = source[index]


@inlined
def _count_value(moments: Doubles, column: int, value: float) -> None:
    moments[COUNT, column] += 1
    deviation = value - moments[MEAN, column]
    moments[MEAN, column] += deviation / moments[COUNT, column]
    moments[SQUARES, column] += deviation * (value - moments[MEAN, column])


@shared(f"void(f8[:, ::1], i8[:, ::1], {POINTER})")
def _count_observation(moments: Doubles, tables: Ints, raw: Floats) -> None:
    """Add it to the statistics, as `moments.of_observations` takes them."""
    for column in range(tables[0, START] if len(tables) else moments.shape[1]):
        _count_value(moments, column, raw[column])
    for table in range(len(tables)):
        start, rows, width = tables[table, START], tables[table, ROWS], tables[table, WIDTH]
        for row in range(rows):
            if raw[tables[table, FIRST_PRESENCE] + row]:
                for column in range(start, start + width):
                    _count_value(moments, column, raw[column + row * width])
        for moment in range(3):
            for first in range(start + width, start + rows * width, width):
                for column in range(width):
                    moments[moment, first + column] = moments[moment, start + column]


@shared(
    "void(i8, i8, i8[::1], f8[::1], f8[:, :, ::1], i8[:, ::1], u8[::1], i8[:, ::1], f4[:, ::1], f4[:, ::1], b1[::1], "
    "f4[:, ::1], f4[::1], f4[:, :, ::1])"
)
def observe(
    first: int,
    last: int,
    switches: Ints,
    limits: Doubles,
    moments: Doubles,
    tables: Ints,
    digests: Array,
    cursors: Ints,
    current: Floats,
    memory: Floats,
    is_fresh: Array,
    inputs: Floats,
    seed: Floats,
    records: Floats,
) -> None:
    """Make the network's input rows, as `History.next_rows` does from filtered frames, and begin each slot's record.

    `moments` holds the filter's statistics, then those gathered since the last merge. The noise for the first action,
    which comes from the worker's stream, also gives the `seed` of a network that explores by itself.
    """
    frame, width, frames_end = current.shape[1], inputs.shape[1], switches[FRAMES_END]
    seed[0] = np.float32(records[first, cursors[first, FILLED], records.shape[2] - 1]).view(np.uint32) % SEEDS
    for slot in range(first, last):
        raw, row, kept = at(current, slot * frame), at(inputs, (slot - first) * width), at(memory, slot * width)
        if not cursors[slot, IS_IDLE]:
            digests[slot] = fold(digests[slot], current, slot)
            for own in range(2 if switches[FILTER] == LEARNING_FILTER else 0):
                _count_observation(moments[own], tables, raw)
        newest = at(row, frames_end - frame)
        _copy(newest, raw, frame)
        if switches[FILTER] != NO_FILTER:
            normalise(moments[0], limits[OBSERVATION_CLIP], raw, newest)
        if width > frame:
            for start in range(0, frames_end - frame, frame):
                _copy(at(row, start), newest if is_fresh[slot] else at(kept, start + frame), frame)
            _copy(at(row, frames_end), at(kept, frames_end), width - frames_end)
        record = at(records, (slot * records.shape[1] + cursors[slot, FILLED]) * records.shape[2])
        if switches[KEEPS_RAW]:
            _copy(record, raw, frame)
        else:
            _copy(record, row, width)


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


@shared(
    "void(i8, i8, f4[:, ::1], i8[::1], i8[::1], f8[::1], f4[:, ::1], f8[::1], f4[:, ::1], f4[:, ::1], i8[:, ::1], "
    "f4[:, :, ::1], f8[:, :, ::1])"
)
def pick(
    first: int,
    last: int,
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
    """From the network's outputs to the mask and the action of each slot's next record.

    A record is the network's input (or the raw observation), the action's log-probability if that is kept, the mask,
    and the action. It arrives with normal noise in the action's place.
    """
    width, masks, count = chosen.shape[1], switches[MASK_SIZE], chosen.shape[1] - len(choices)
    for slot in range(first, last):
        if cursors[slot, IS_IDLE]:
            continue
        row, head = cursors[slot, FILLED], at(outputs, (slot - first) * outputs.shape[1])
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


@shared("void(i8, i8, f4[::1], i8, i8[:, ::1], f4[:, :, ::1])")
def record_logs(first: int, last: int, logs: Floats, column: int, cursors: Ints, records: Floats) -> None:
    """The log-probabilities of the actions that have just been picked."""
    for slot in range(first, last):
        if not cursors[slot, IS_IDLE]:
            records[slot, cursors[slot, FILLED] - 1, column] = logs[slot - first]


@shared("void(i8, i8, i8[::1], i8[::1], f4[:, ::1], f4[:, ::1], f4[:, ::1], f4[:, ::1], b1[::1])")
def remember(
    first: int,
    last: int,
    choices: Ints,
    switches: Ints,
    inputs: Floats,
    chosen: Floats,
    states: Floats,
    memory: Floats,
    is_fresh: Array,
) -> None:
    """As `History.remember` does."""
    state_start = memory.shape[1] - states.shape[1]
    for slot in range(first, last):
        kept, is_fresh[slot] = at(memory, slot * memory.shape[1]), False
        _copy(kept, at(inputs, (slot - first) * inputs.shape[1]), state_start)
        _copy(at(kept, state_start), at(states, (slot - first) * states.shape[1]), states.shape[1])
        column = switches[FRAMES_END]
        for index in range(chosen.shape[1] if switches[SEES_ACTION] else 0):
            if index < len(choices):
                for option in range(choices[index]):
                    kept[column + option] = option == chosen[slot, index]
                column += choices[index]
            else:
                kept[column] = chosen[slot, index]
                column += 1


@shared("i8(i8[::1])")
def act(calls: Ints) -> int:
    """Make the calls of one step. If the first finds a suspect, that is returned before anything has changed."""
    suspect = call(calls[0])
    if suspect == ALL_WELL:
        for index in range(1, len(calls)):
            call(calls[index])
    return suspect  # type: ignore[no-any-return]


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
