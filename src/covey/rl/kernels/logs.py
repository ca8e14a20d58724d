"""Passes over all steps of a data set. They take no memory but that of its mapped files."""

import numpy as np

from covey.array.cpu.jit import entry, inlined
from covey.common.arrays import Array, Doubles, Ints
from covey.rl.kernels.layout import HAS_NEXT, KEY, NEXT_ROW, OWN_REWARD, POSITION, PREVIOUS_ROW, TERMINATES

# Of SplitMix64's mixer (Steele et al. 2014).
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_OFFSET = np.uint64(0x9E3779B97F4A7C15)


@entry("UniTuple(i8, 2)(f8[:, ::1], u4[:, ::1], i8)")
def link_forwards(facts: Doubles, words: Array, frame_width: int) -> tuple[int, int]:
    """Give each step its next row, and that row's frame if it has no next frame of its own.

    A row of `words` begins with a frame, and ends with the next. Returns the count of episodes and the longest length.
    """
    episodes = longest = 0
    last_frame = words.shape[1] - frame_width
    for row in range(len(facts)):
        before = int(facts[row, PREVIOUS_ROW])
        facts[row, NEXT_ROW] = -1
        if before < 0:
            facts[row, POSITION] = 0
            episodes += 1
        else:
            facts[row, POSITION] = facts[before, POSITION] + 1
            facts[before, NEXT_ROW] = row
            if not facts[before, HAS_NEXT]:
                facts[before, HAS_NEXT] = 1
                for column in range(frame_width):
                    words[before, last_frame + column] = words[row, column]
        longest = max(longest, int(facts[row, POSITION]) + 1)
    return episodes, longest


@inlined
def _mixed(state: np.uint64, word: np.uint64) -> np.uint64:
    x = (state ^ word) + _OFFSET
    x = (x ^ (x >> np.uint64(30))) * _FIRST
    x = (x ^ (x >> np.uint64(27))) * _SECOND
    return x ^ (x >> np.uint64(31))


@entry("void(f8[:, ::1], u4[:, ::1], i8, i8, u8[:, ::1])")
def give_keys(facts: Doubles, words: Array, width: int, stretch: int, seen: Array) -> None:
    """Give all steps of each stretch one key from 0 to 1, which looks random and follows from what they hold.

    Stretches that are alike get different keys, by a count of those before them in the hash table `seen`. So the keys
    do not depend on the order of the episodes. Only the first `width` words of a row count, and its reward.
    """
    for first in range(len(facts)):
        if int(facts[first, POSITION]) % stretch:
            continue
        content, row, length = np.uint64(0), first, 0
        while row >= 0 and length < stretch:
            for column in range(width):
                content = _mixed(content, np.uint64(words[row, column]))
            content = _mixed(content, np.uint64(np.float32(facts[row, OWN_REWARD]).view(np.uint32)))
            row, length = int(facts[row, NEXT_ROW]), length + 1

        slot = int(content >> np.uint64(1)) % len(seen)
        while seen[slot, 1] and seen[slot, 0] != content:
            slot = (slot + 1) % len(seen)
        seen[slot, 0] = content
        seen[slot, 1] += np.uint64(1)

        key, row = (_mixed(content, seen[slot, 1]) >> np.uint64(11)) * 2.0**-53, first
        for _ in range(length):
            facts[row, KEY] = key
            row = int(facts[row, NEXT_ROW])


@entry("UniTuple(i8, 2)(f8[:, ::1], u4[:, ::1], i8, f8, i8[:, ::1])")
def list_by_episode(facts: Doubles, words: Array, frame_width: int, least_key: float, listed: Ints) -> tuple[int, int]:
    """List the steps that have an outcome and a key of `least_key` or more, one episode after another.

    Each gets its row and its number in its sequence, which goes on while a step starts where the last one led.
    Returns how many there are, and how many rows a replay buffer needs for them.
    """
    count = buffer_rows = 0
    last_frame = words.shape[1] - frame_width
    for first in range(len(facts)):
        if facts[first, POSITION]:
            continue
        row, before, number = first, -1, 0
        while row >= 0:
            if facts[row, KEY] >= least_key and (facts[row, TERMINATES] or facts[row, HAS_NEXT]):
                follows = before >= 0 and not facts[before, TERMINATES]
                for column in range(frame_width):
                    follows = follows and words[before, last_frame + column] == words[row, column]
                number = number + 1 if follows else 0
                listed[count, 0], listed[count, 1] = row, number
                count, before = count + 1, row
                buffer_rows += int(not follows) + int(not facts[row, TERMINATES])
            else:
                before = -1
            row = int(facts[row, NEXT_ROW])
    return count, buffer_rows
