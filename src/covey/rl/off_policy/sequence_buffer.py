"""A replay buffer for a network with memory. Its batches come with the stretches of episodes that they lie in."""

import functools
import importlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from covey.array.cpu.kernel_cache import ensure_compiled
from covey.common.arrays import Doubles
from covey.rl.data.replay_buffer import NO_FILTER, Drawing, ReplayBuffer, RowShape, Sequences, Transitions, bound
from covey.rl.kernels import SEQUENCES
from covey.rl.kernels.layout import WEIGHT
from covey.rl.policy.history import RowLayout


class Stretch(NamedTuple):
    """How much of an episode is replayed at a time."""

    length: int  # the steps that are learned from
    burn_in: int  # the steps before those, which only fill the memory

    def shape(self, batch_size: int, return_steps: int) -> tuple[int, int]:
        """The steps of a sequence, with those that its targets bootstrap from, and the sequences of a batch."""
        length = min(self.length, batch_size)
        return self.burn_in + length + return_steps, -(-batch_size // length)


class SequenceBuffer(ReplayBuffer):
    """It stores no recurrent state, which would go stale. Each sequence starts from an empty one, as in R2D2."""

    _chooses_places = True

    def __init__(
        self,
        capacity: int,
        shape: RowShape,
        drawing: Drawing,
        stretch: Stretch,
        layout: RowLayout,
        choices: tuple[int, ...],
    ) -> None:
        super().__init__(capacity, shape, drawing)
        self._stretch, self._layout, self._choices = stretch, layout, np.array(choices, np.int64)
        steps, count = stretch.shape(drawing.batch_size, drawing.steps[1])
        self.windows = np.zeros((steps, count), np.int64)  # the place of each step of each sequence
        self._of_sequences = np.zeros((2, count))
        self._sequences = Sequences(
            np.zeros((steps * count, layout.width), np.float32), np.zeros((2, drawing.batch_size), np.float32), steps
        )
        self.batch = self.batch._replace(sequences=self._sequences)

    @functools.cached_property
    def _choose_and_fill(self) -> tuple[Callable[..., None], Callable[[Doubles], None]]:
        ensure_compiled(SEQUENCES)
        kernels, layout, drawing = importlib.import_module(SEQUENCES), self._layout, self._drawing
        length = min(self._stretch.length, drawing.batch_size)
        rules = length, self._stretch.burn_in, drawing.has_exact_weights
        arrays = self.windows, self.next_places, self._sequences.positions, self._sequences.inputs, self._choices
        previous = layout.action.stop - layout.action.start, layout.reward.stop > layout.reward.start
        return (
            bound(kernels.choose, *self.ring, self._of_sequences, *rules),
            bound(kernels.fill, *self.ring, *arrays, *previous, drawing.observation_clip),
        )

    def draw(self, rng: np.random.Generator, filter_moments: Doubles | None, beta: float) -> Transitions:
        choose, fill = self._choose_and_fill
        rng.random(out=self._of_sequences)
        choose(beta, self.windows, self.places, self._sequences.positions[0], self.batch.facts[WEIGHT])
        super().draw(rng, filter_moments, beta)
        fill(NO_FILTER if filter_moments is None else filter_moments)
        return self.batch
