"""How arrays are laid out for the kernels. Importing this loads no Numba."""

import numpy as np

from covey.common.arrays import Floats

LANES = 16  # Layers are padded to whole vectors of this many floats. The padding is zero and stays zero.
PANEL = 4 * LANES  # A product is fastest on whole panels of this many columns.
CHUNK_ROWS = 128  # Rows go through a network this many at a time, so that their activations stay in cache.
NORM_LANES = 256  # of scratch, for the length of a gradient

LINEAR, TANH, RELU = range(3)
ACTIVATIONS = {"linear": LINEAR, "tanh": TANH, "relu": RELU}

# Columns of a layer table. WEIGHTS and BIASES index the parameters; OUTPUT indexes the activation buffer.
# The weight from input i to unit u lies at WEIGHTS + i * INPUT_STEP + u * UNIT_STEP.
INPUTS, UNITS, WIDTH, STRIDE, WEIGHTS, INPUT_STEP, UNIT_STEP, BIASES, OUTPUT, ACTIVATION = range(10)

# A thread's row begins with the state of its part, and holds a call from a later cache line on. The first row also
# says how many threads are to work.
PARTS, IS_ASLEEP, LOCK, CALL, TEAM_COLUMNS = 1, 2, 3, 16, 208

# Rows of running moments: how many values, their mean, and their summed squared deviation.
COUNT, MEAN, SQUARES = range(3)

# A replay buffer: the columns of its links, the kinds of its rows, and the slots of its sizes.
KIND, NEXT, BEFORE = range(3)
ONLY_OBSERVATION, STEP, LAST_STEP = range(3)
OLDEST, END, DRAWABLE, FRAME_WIDTH, FRAMES = range(5)
HIGHEST_PRIORITY, BETA = range(2)  # slots of its numbers
BLOCK = 16  # priorities under one leaf of the sum tree
# Rows of a drawn batch's facts. The learner fills in the last.
REWARD, DISCOUNT, WEIGHT, ERROR = range(4)
# Of a data set's step: the row before it in its episode, and the rest of that episode as one long step.
PREVIOUS_ROW, RETURN, RETURN_DISCOUNT, LAST_ROW = range(4)


def aligned_zeros(size: int) -> Floats:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    spare = np.zeros(size + LANES, np.float32)
    skip = -spare.ctypes.data % (4 * LANES) // 4
    return spare[skip : skip + size]


def aligned_rows(rows: int, least_size: int) -> Floats:
    """Zeros in rows that each start on a cache line."""
    size = -(-least_size // LANES) * LANES
    return aligned_zeros(rows * size).reshape(rows, size)
