"""How arrays and instructions lie in memory, as both the compiler and the kernels know it. It loads no Numba."""

import numpy as np

from covey.common.arrays import Floats

LANES = 16  # floats in a vector. One axis of each array is padded to whole vectors, and the padding may hold anything
FLOAT = 4  # bytes
VECTOR = LANES * FLOAT

# An op that works on vectors, lane by lane. Its first operand is its result.
ELEMENTWISE = (
    *("identity", "add", "subtract", "multiply", "divide", "minimum", "maximum", "where", "lerp", "product_plus"),
    *("less", "less_equal", "equal", "negative", "abs", "square", "sqrt", "floor", "exp", "expm1", "log"),
    *("tanh", "sigmoid", "relu", "tanh_gradient", "sigmoid_gradient", "relu_gradient", "hashed_uniform"),
    *("adam_step_size", "adam_epsilon", "adam"),
)
# Each is done either across vectors, which leaves the lanes apart, or along them.
REDUCTIONS = ("sum", "dot", "max")
ACROSS = len(ELEMENTWISE)
ALONG = ACROSS + len(REDUCTIONS)
PRODUCT, COPY, COPY_BYTES, GATHER, SCATTER_ADD, CHECK, FORK = range(
    ALONG + len(REDUCTIONS), ALONG + len(REDUCTIONS) + 7
)

# An instruction is a row of 64-bit words. A kernel does COUNT rows of LENGTH lanes, and sums over DEPTH. Further loops
# call it REPEATS times in all, and each ACCUMULATED of those calls in a row add to the same result.
OP, WORDS, OPERANDS, COUNT, LENGTH, DEPTH, REPEATS, ACCUMULATED, OPTION, IS_SHARED, HEADER = range(11)
# Each operand follows, with its strides in bytes. Then each loop has its count, and a stride for each operand.
ADDRESS, ROW_STRIDE, LANE_STRIDE, DEPTH_STRIDE, OPERAND_WORDS = range(5)
MOST_OPERANDS = 12

# A thread's row begins with the state of its part, and holds a call from a later cache line on. The first row also
# says how many threads are to work.
PARTS, IS_ASLEEP, LOCK, CALL, TEAM_COLUMNS = 1, 2, 3, 16, 32


def padded(count: int) -> int:
    """Rounded up to whole vectors."""
    return -(-count // LANES) * LANES


def aligned_zeros(size: int) -> Floats:
    """Zeros that start on a cache line, so that no vector load straddles two. One more vector may be read beyond."""
    spare = np.zeros(size + 2 * LANES, np.float32)
    skip = -spare.ctypes.data % VECTOR // FLOAT
    return spare[skip : skip + size]
