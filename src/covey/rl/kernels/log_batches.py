"""Batches of a data set's steps, as a network takes them."""

from covey.array.cpu.jit import entry, inlined
from covey.common.arrays import Doubles, Floats, Ints
from covey.rl.kernels.layout import PREVIOUS_ROW


@inlined
def _filter(frame: Floats, means: Doubles, divisors: Doubles, clip: float, out: Floats) -> None:
    for column in range(len(means)):
        out[column] = min(max((frame[column] - means[column]) / divisors[column], -clip), clip)
    for column in range(len(means), len(frame)):
        out[column] = frame[column]


@entry("void(f4[:, ::1], f8[:, ::1], i8[::1], f8[::1], f8[::1], f8, i8, f4[:, :, ::1], f4[:, :, ::1], f4[:, ::1])")
def gather(
    steps: Floats,
    facts: Doubles,
    rows: Ints,
    means: Doubles,
    divisors: Doubles,
    clip: float,
    mask_start: int,
    observations: Floats,
    masks: Floats,
    actions: Floats,
) -> None:
    """Fill a batch's `observations` and `masks`, before and after each of `rows`, and its `actions`.

    A row of `steps` holds a frame, an action and the next frame. Only the columns that have `means` are filtered.
    """
    width = (steps.shape[1] - actions.shape[1]) // 2
    newest = observations.shape[2] - width
    for place in range(len(rows)):
        row = rows[place]
        before, after = observations[0, place], observations[1, place]
        frame, next_frame = steps[row, :width], steps[row, width + actions.shape[1] :]
        for column in range(actions.shape[1]):
            actions[place, column] = steps[row, width + column]
        for column in range(masks.shape[2]):
            masks[0, place, column] = frame[mask_start + column]
            masks[1, place, column] = next_frame[mask_start + column]

        # A stack has its oldest frame first. An episode's first frame also stands for those before it.
        for start in range(newest, -1, -width):
            _filter(steps[row, :width], means, divisors, clip, before[start:])
            if facts[row, PREVIOUS_ROW] >= 0:
                row = int(facts[row, PREVIOUS_ROW])
        for column in range(newest):
            after[column] = before[width + column]
        _filter(next_frame, means, divisors, clip, after[newest:])
