"""Drawing stretches of episodes from a replay buffer's ring, for a network with memory."""

import numpy as np

from covey.array.cpu.jit import entry, inlined
from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.rl.kernels.layout import BEFORE, END, FRAME_WIDTH, FRAMES, NEXT, OLDEST
from covey.rl.kernels.replay import RING, another, importance, place_for, stack


@inlined
def _earlier(links: Array, sizes: Ints, place: int) -> int:
    """The place of the step before this one, or -1 if its episode has none that is still kept."""
    age, gap = (sizes[END] - 1 - place) % len(links), links[place, BEFORE]
    if not gap or sizes[END] - 1 - age - gap < sizes[OLDEST]:
        return -1
    return int((place - gap) % len(links))


@inlined
def _go_back(links: Array, priorities: Floats, sizes: Ints, place: int, steps: int) -> tuple[int, int]:
    """Up to so many steps, over rows that can be drawn. Returns the place, and how far it got."""
    for gone in range(steps):
        earlier = _earlier(links, sizes, place)
        if earlier < 0 or not priorities[earlier]:
            return place, gone
        place = earlier
    return place, steps


@entry(f"void({RING}, f8[:, ::1], i8, i8, b1, f8, i8[:, ::1], i8[::1], f4[::1], f4[::1])")
def choose(
    rows: Floats,
    links: Array,
    priorities: Floats,
    tree: Doubles,
    sizes: Ints,
    uniforms: Doubles,
    length: int,
    burn_in: int,
    has_exact_weights: bool,
    beta: float,
    windows: Ints,
    places: Ints,
    positions: Floats,
    weights: Floats,
) -> None:
    """Fill `windows`, which is (steps, sequences), with places, and choose the batch's rows among them.

    A sequence has `length` steps that lie anywhere around a drawn one, cut to its episode, and a burn-in before those.
    One that was cut gives as many rows as any other, by repeating some. So each step of the buffer is as likely to be
    learned from as under single draws, however short its episode is.
    """
    steps, count = windows.shape
    for sequence in range(count):
        drawn = place_for(priorities, tree, sizes, uniforms[0, sequence], has_exact_weights)
        before = int(uniforms[1, sequence] * length)
        first, gone = _go_back(links, priorities, sizes, drawn, before)
        place, burned = _go_back(links, priorities, sizes, first, burn_in)
        end, learned, total, has_ended = burned + length - (before - gone), 0, 0.0, False
        for step in range(steps):  # the last row is repeated where the episode, or what is known of it, ends
            windows[step, sequence] = place
            if burned <= step < end and priorities[place] and not has_ended:
                learned, total = learned + 1, total + priorities[place]
            has_ended = not links[place, NEXT]
            place = (place + links[place, NEXT]) % len(links)
        weight = importance(tree, sizes, total / learned, has_exact_weights, beta)
        turn = int(another(uniforms[1, sequence]) * learned)
        for at in range(sequence, len(places), count):
            step = burned + (turn + at // count) % learned
            places[at], positions[at], weights[at] = windows[step, sequence], step * count + sequence, weight


@inlined
def _write_action(action: Floats, choices: Ints, columns: Floats) -> None:
    """Its choices one-hot, and then its continuous values."""
    column = 0
    for choice in range(len(choices)):
        columns[column + np.int64(action[choice])] = 1
        column += choices[choice]
    for value in range(len(columns) - column):
        columns[column + value] = action[len(choices) + value]


@entry(f"void({RING}, i8[:, ::1], i8[::1], f4[:, ::1], f4[:, ::1], i8[::1], i8, b1, f8, f8[:, ::1])")
def fill(
    rows: Floats,
    links: Array,
    priorities: Floats,
    tree: Doubles,
    sizes: Ints,
    windows: Ints,
    next_places: Ints,
    positions: Floats,
    inputs: Floats,
    choices: Ints,
    action_columns: int,
    sees_reward: bool,
    observation_clip: float,
    moments: Doubles,
) -> None:
    """Write the windows' rows as a worker has given them to the network, and find where each target's row lies."""
    steps, count = windows.shape
    for at in range(len(next_places)):
        step, sequence = divmod(int(positions[0, at]), count)
        while step < steps - 1 and windows[step, sequence] != next_places[at]:
            step += 1
        positions[1, at] = step * count + sequence

    width = sizes[FRAME_WIDTH]
    start = sizes[FRAMES] * width
    for step in range(steps):
        for sequence in range(count):
            place, row = windows[step, sequence], inputs[step * count + sequence]
            stack(rows, links, sizes, place, moments, observation_clip, row)
            for column in range(start, start + action_columns + sees_reward):
                row[column] = 0
            earlier = _earlier(links, sizes, place)
            if earlier < 0:
                continue
            if action_columns:
                _write_action(rows[earlier, width:], choices, row[start : start + action_columns])
            if sees_reward:
                row[start + action_columns] = rows[earlier, rows.shape[1] - 1]
