"""A replay buffer's ring of rows: adding to it, drawing from it, and its priorities.

Rows are numbered as they arrive, and row n lies at n % capacity. Each holds an observation, and once its env has
stepped on, the action and the reward. Links lead to the rows before and after it in its episode.
"""

import math

import numpy as np

from covey.array.cpu.jit import entry, inlined, shared
from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.envs.batch.protocol import CONTINUES, CUT, TERMINATED, TRUNCATED
from covey.rl.kernels.acting import normalise
from covey.rl.kernels.layout import (
    BEFORE,
    BETA,
    BLOCK,
    DISCOUNT,
    DRAWABLE,
    END,
    FRAME_WIDTH,
    FRAMES,
    HIGHEST_PRIORITY,
    KIND,
    LAST_STEP,
    NEXT,
    OLDEST,
    ONLY_OBSERVATION,
    REWARD,
    STEP,
    WEIGHT,
)

Ring = tuple[Floats, Array, Floats, Doubles, Ints]  # rows, links, priorities, tree, sizes
RING = "f4[:, ::1], i4[:, ::1], f4[::1], f8[:, ::1], i8[::1]"
SUM, MOST_INVERSE = range(2)  # of the priorities below a node. An empty node is all zeros


@shared("i8(f4[::1], f8[:, ::1], i8)")
def _sum_block(priorities: Floats, tree: Doubles, block: int) -> int:
    total, least, node = 0.0, math.inf, len(tree) // 2 + block
    for priority in priorities[block * BLOCK : (block + 1) * BLOCK]:
        total += priority
        least = min(least, priority if priority > 0 else math.inf)
    tree[node, SUM], tree[node, MOST_INVERSE] = total, 1 / least
    return node


@inlined
def _sum_children(tree: Doubles, node: int) -> None:
    """Anew from them, so that the tree depends on the priorities alone, and not on their history."""
    tree[node, SUM] = tree[2 * node, SUM] + tree[2 * node + 1, SUM]
    tree[node, MOST_INVERSE] = max(tree[2 * node, MOST_INVERSE], tree[2 * node + 1, MOST_INVERSE])


@shared("void(f4[::1], f8[:, ::1], i8[::1], i8, f8)")
def _set_priority(priorities: Floats, tree: Doubles, sizes: Ints, place: int, priority: float) -> None:
    """A row of priority 0 is never drawn. Uniform replay has no tree."""
    sizes[DRAWABLE] += int(priority > 0) - int(priorities[place] > 0)
    priorities[place] = priority
    if len(tree):
        node = _sum_block(priorities, tree, place // BLOCK)
        while node > 1:
            node //= 2
            _sum_children(tree, node)


@inlined
def _has_its_frames(links: Array, sizes: Ints, number: int) -> bool:
    for _ in range(sizes[FRAMES] - 1):
        number -= links[number % len(links), BEFORE]
        if number < sizes[OLDEST]:
            return False
    return True


@shared(f"i8(Tuple(({RING})), f4[::1], i8)")
def _append(ring: Ring, observation: Floats, before: int) -> int:
    """Returns its number. `before` is that of the row which it follows, or -1."""
    rows, links, priorities, tree, sizes = ring
    number, place = sizes[END], sizes[END] % len(rows)
    if number - sizes[OLDEST] == len(rows):
        later = sizes[OLDEST]
        for _ in range(sizes[FRAMES]):  # the oldest row goes, and with it those that stack its frame
            if priorities[later % len(rows)]:
                _set_priority(priorities, tree, sizes, later % len(rows), 0.0)
            later += links[later % len(rows), NEXT]
        sizes[OLDEST] += 1
    row = rows[place]
    for column in range(sizes[FRAME_WIDTH]):
        row[column] = observation[column]
    for column in range(sizes[FRAME_WIDTH], len(row)):
        row[column] = 0
    links[place, KIND], links[place, NEXT] = ONLY_OBSERVATION, 0
    links[place, BEFORE] = number - before if before >= 0 else 0
    sizes[END] += 1
    return int(number)


@inlined
def _is_same(first: Floats, second: Floats, width: int) -> bool:
    same = True
    for column in range(width):  # by bits, since bytes of images may spell NaN
        same &= np.float32(first[column]).view(np.uint32) == np.float32(second[column]).view(np.uint32)
    return same


@entry(
    f"b1({RING}, f4[::1], i8[:, ::1], f8[::1], f4[:, ::1], f8[::1], u1[::1], i8[:, ::1], f4[:, ::1], f4[:, ::1], "
    "f8[::1])"
)
def add(
    rows: Floats,
    links: Array,
    priorities: Floats,
    tree: Doubles,
    sizes: Ints,
    durations: Floats,
    waiting: Ints,
    numbers: Doubles,
    records: Floats,
    rewards: Doubles,
    endings: Array,
    spans: Ints,
    truncated: Floats,
    last: Floats,
    new_durations: Doubles,
) -> bool:
    """A fragment. `waiting` has, for each stream, the row of the observation that it was cut at, and its step.

    Returns False, before anything has changed, if that is too short. The ring's `durations` are empty until a
    step has had one, and `new_durations` are empty if this fragment has none.
    """
    for span in spans:
        if span[2] >= len(waiting):
            return False
    ring, capacity, width = (rows, links, priorities, tree, sizes), len(rows), sizes[FRAME_WIDTH]
    at = truncations = 0
    for slot in range(len(spans)):
        stream, step = waiting[spans[slot, 2]], spans[slot, 1]
        number = stream[0]
        # After a restart, or in a buffer taken from another trial, the old row stays an episode's last observation.
        if number < sizes[OLDEST] or stream[1] != step or not _is_same(rows[number % capacity], records[at], width):
            number = -1
        for _ in range(spans[slot, 0]):
            record, ending, is_truncated = records[at], endings[at], endings[at] == TRUNCATED
            number = _append(ring, record, -1) if number < 0 else number
            place, after = number % capacity, number
            if ending != TERMINATED:
                following = (
                    records[at + 1] if ending == CONTINUES else last[slot] if ending == CUT else truncated[truncations]
                )
                truncations += is_truncated
                after = _append(ring, following, number)
            if number >= sizes[OLDEST]:
                row = rows[place]
                for column in range(1, len(row) - width):
                    row[len(row) - 1 - column] = record[len(record) - column]
                row[len(row) - 1] = rewards[at]
                if len(durations):
                    durations[place] = new_durations[at] if len(new_durations) else 1.0
                links[place, KIND], links[place, NEXT] = LAST_STEP if ending == TERMINATED else STEP, after - number
                if _has_its_frames(links, sizes, number):
                    _set_priority(priorities, tree, sizes, place, numbers[HIGHEST_PRIORITY])
            number, step = (-1, 0) if ending == TERMINATED or is_truncated else (after, step + 1)
            at += 1
        stream[0], stream[1] = number, step
    return True


@entry(f"void({RING})")
def rebuild(rows: Floats, links: Array, priorities: Floats, tree: Doubles, sizes: Ints) -> None:
    """After rows have been loaded: clear the priorities of those that cannot be drawn, and sum up the rest."""
    for number in range(sizes[OLDEST], sizes[END]):
        place = number % len(rows)
        if links[place, KIND] == ONLY_OBSERVATION or not _has_its_frames(links, sizes, number):
            priorities[place] = 0
        sizes[DRAWABLE] += priorities[place] > 0
    if len(tree):
        for block in range(-(-len(priorities) // BLOCK)):
            _sum_block(priorities, tree, block)
        for node in range(len(tree) // 2 - 1, 0, -1):
            _sum_children(tree, node)


@inlined
def another(uniform: float) -> float:
    """A further uniform draw, made from the bits of one (SplitMix64)."""
    bits = np.uint64(uniform * 2.0**53) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@inlined
def place_for(priorities: Floats, tree: Doubles, sizes: Ints, uniform: float, is_mixed: bool) -> int:
    """With `is_mixed`, half of all draws ignore the priorities."""
    is_even = not len(tree)
    if is_mixed and not is_even:
        is_even = uniform < 0.5
        uniform = 2 * uniform % 1
    if is_even:
        while True:
            place = sizes[OLDEST] + int(uniform * (sizes[END] - sizes[OLDEST]))
            place %= len(priorities)
            if priorities[place]:
                return int(place)
            uniform = another(uniform)
    node, remaining = 1, uniform * tree[1, SUM]
    while node < len(tree) // 2:
        node *= 2
        if remaining >= tree[node, SUM] and tree[node + 1, SUM]:  # rounding must not lead into an empty part
            remaining -= tree[node, SUM]
            node += 1
    start = found = (node - len(tree) // 2) * BLOCK
    for place in range(start, min(start + BLOCK, len(priorities))):
        if priorities[place]:
            found, remaining = place, remaining - priorities[place]
            if remaining < 0:
                break
    return found


@inlined
def importance(tree: Doubles, sizes: Ints, priority: float, is_exact: bool, beta: float) -> float:
    """The weight that undoes the bias of drawing by `priority`."""
    if not len(tree):
        return 1.0
    if is_exact:
        # The chance of a uniform draw over that of this one. Without the even half of the draws it would have no
        # bound, and a row whose error was once near 0 would swamp its batch.
        return float(2 / (1 + priority * sizes[DRAWABLE] / tree[1, SUM]))
    return float((priority * tree[1, MOST_INVERSE]) ** -beta)


@inlined
def stack(rows: Floats, links: Array, sizes: Ints, place: int, moments: Doubles, clip: float, out: Floats) -> None:
    """Oldest first. An episode's first frame also stands for those before it."""
    width = sizes[FRAME_WIDTH]
    for frame in range(sizes[FRAMES] - 1, -1, -1):
        source, target = rows[place], out[frame * width :]
        for column in range(width):
            target[column] = source[column]
        if moments.shape[1]:
            normalise(moments, clip, source, target)
        if frame:
            place = (place - links[place, BEFORE]) % len(rows)


@entry(
    f"void({RING}, f4[::1], f8[::1], i8[::1], i8[::1], f4[:, :, ::1], f4[:, :, ::1], f4[:, ::1], f4[:, ::1], "
    "i8, i8, i8, i8, f8, f8, f8, b1, b1, f8[::1], f8[:, ::1])"
)
def draw(
    rows: Floats,
    links: Array,
    priorities: Floats,
    tree: Doubles,
    sizes: Ints,
    durations: Floats,
    uniforms: Doubles,
    places: Ints,
    next_places: Ints,
    observations: Floats,
    masks: Floats,
    actions: Floats,
    facts: Floats,
    mask_start: int,
    cost_columns: int,
    least_steps: int,
    most_steps: int,
    gamma: float,
    reward_clip: float,
    observation_clip: float,
    has_exact_weights: bool,
    has_places: bool,
    numbers: Doubles,
    moments: Doubles,
) -> None:
    """A row of the batch for each of `uniforms`. A `reward_clip` of 0 keeps only a reward's sign.

    With `has_places`, the rows have been chosen already. `next_places` gets those that the targets bootstrap from.
    The last `cost_columns` of `actions` are costs, which are summed over a transition's steps as its rewards are.
    """
    capacity, width, first_cost = len(rows), sizes[FRAME_WIDTH], actions.shape[1] - cost_columns
    if not has_places:
        for at in range(len(uniforms)):  # apart from the rest, so that the waits for memory overlap
            places[at] = place_for(priorities, tree, sizes, uniforms[at], has_exact_weights)
    for at in range(len(uniforms)):
        place = later = places[at]
        steps = least_steps
        if most_steps > least_steps:
            steps += int(another(1 - uniforms[at]) * (most_steps + 1 - least_steps))
        total, discount = 0.0, 1.0
        for column in range(actions.shape[1]):
            actions[at, column] = rows[place, width + column] if column < first_cost else 0
        for _ in range(steps):  # fewer where the episode, or what is known of it, ends
            reward = np.float64(rows[later, rows.shape[1] - 1])
            total += discount * (min(max(reward, -reward_clip), reward_clip) if reward_clip else np.sign(reward))
            for column in range(first_cost, actions.shape[1]):
                actions[at, column] += discount * rows[later, width + column]
            if links[later, KIND] == LAST_STEP:
                discount = 0.0
                break
            discount *= gamma ** np.float64(durations[later]) if len(durations) else gamma
            later += links[later, NEXT]
            later -= capacity if later >= capacity else 0
            if links[later, KIND] == ONLY_OBSERVATION:
                break
        facts[REWARD, at], facts[DISCOUNT, at], next_places[at] = total, discount, later
        if not has_places:
            facts[WEIGHT, at] = importance(tree, sizes, priorities[place], has_exact_weights, numbers[BETA])
        for side in range(2):
            source = later if side else place
            stack(rows, links, sizes, source, moments, observation_clip, observations[side, at])
            for column in range(masks.shape[2]):
                masks[side, at, column] = rows[source, mask_start + column]


@shared(f"void({RING}, i8[::1], f4[::1], f8, f8, f8[::1])")
def reprioritise(
    rows: Floats,
    links: Array,
    priorities: Floats,
    tree: Doubles,
    sizes: Ints,
    places: Ints,
    errors: Floats,
    alpha: float,
    epsilon: float,
    numbers: Doubles,
) -> None:
    for at in range(len(places)):
        priority = min(max((abs(errors[at]) + epsilon) ** alpha, 1e-30), 1e30)
        _set_priority(priorities, tree, sizes, places[at], priority)
        numbers[HIGHEST_PRIORITY] = max(numbers[HIGHEST_PRIORITY], priority)
