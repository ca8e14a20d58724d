"""A supervised step on a policy's tower, for at most CHUNK_ROWS rows. The loss between the two calls is NumPy's."""

from covey.common.arrays import Floats, Ints
from covey.rl.kernels.adam import adam_step
from covey.rl.kernels.jit import entry
from covey.rl.kernels.mlp import LAYERS, backward, forward
from covey.rl.kernels.team import THREADS, everyone

PARAMETERS, GRADIENT, FIRST_MOMENT, SECOND_MOMENT, ACTIVATIONS, DELTAS, SCRATCH = range(7)  # rows of the work


@entry(f"void({THREADS}, {LAYERS}, f4[:, ::1], f4[::1], i8)")
def predict(threads: Ints, layers: Ints, work: Floats, inputs: Floats, rows: int) -> None:
    forward(everyone(threads), layers, work[PARAMETERS], inputs, rows, work[ACTIVATIONS])


@entry(f"void({THREADS}, {LAYERS}, f4[:, ::1], f4[::1], i8[::1], i8, f4[::1], i8, i8, f8)")
def step(
    threads: Ints,
    layers: Ints,
    work: Floats,
    constants: Floats,
    held_at_zero: Ints,
    size: int,
    inputs: Floats,
    rows: int,
    number: int,
    rate: float,
) -> None:
    team, weights, gradient = everyone(threads), work[PARAMETERS], work[GRADIENT]
    backward(
        team, layers, weights, inputs, rows, work[ACTIVATIONS], work[DELTAS], gradient, False, constants, work[SCRATCH]
    )
    for index in held_at_zero:
        gradient[index] = 0
    adam_step(team, size, weights, gradient, work[FIRST_MOMENT], work[SECOND_MOMENT], number, rate, 1e-8, 1.0)
