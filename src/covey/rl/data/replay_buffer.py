"""The replay buffer. It holds each raw frame once, and filters, stacks and sums rewards when a row is drawn."""

import dataclasses
import functools
import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from covey.common.arrays import Doubles, Floats, Ints
from covey.rl.data.fragment import Fragment
from covey.rl.kernels.layout import BETA, BLOCK, DRAWABLE, END, ERROR, HIGHEST_PRIORITY, KIND, OLDEST, ONLY_OBSERVATION
from covey.store.segments import SegmentFiles
from covey.store.state import State

if TYPE_CHECKING:
    from covey.array.cpu.calls import Call, Calls

MOST_SEGMENTS, LEAST_SEGMENT_BYTES = 256, 2**18
NO_FILTER, NO_DURATIONS, _FLOAT64 = np.zeros((3, 0)), np.zeros(0), np.dtype(np.float64)


@dataclass(frozen=True)
class RowShape:
    frame_width: int
    action_width: int
    frames: int = 1
    mask: slice = dataclasses.field(default_factory=lambda: slice(0, 0))
    cost_columns: int = 0  # the last of `action_width`

    @property
    def stored_bytes(self) -> int:
        """With its reward and its links."""
        return 4 * (self.frame_width + self.action_width + 1 + 3)


@dataclass(frozen=True)
class Drawing:
    batch_size: int
    gamma: float
    steps: tuple[int, int] = (1, 1)  # the fewest and the most that a return sums up
    reward_clip: float = math.inf  # 0 keeps only the sign
    observation_clip: float = math.inf
    alpha: float | None = None  # the exponent of priorities. None is uniform replay
    epsilon: float = 1e-6
    has_exact_weights: bool = False  # they undo the priorities' bias in full, and beta is not used


class Sequences(NamedTuple):
    """The stretches of episodes that a batch's rows lie in."""

    inputs: Floats  # as a network takes them: all first steps, then all second ones
    positions: Floats  # (2, rows): where among those each transition starts, and what its target bootstraps from
    steps: int


class Transitions(NamedTuple):
    """A batch. Each draw fills the same arrays."""

    observations: Floats  # (2, rows, inputs): where each transition starts, and what its target bootstraps from
    masks: Floats  # likewise
    actions: Floats
    facts: Floats  # by REWARD, DISCOUNT, WEIGHT and ERROR
    sequences: Sequences | None = None  # for a network with memory


def _kernels() -> Any:
    return importlib.import_module("covey.rl.kernels.replay")


def bound(kernel: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    from covey.array.cpu import jit

    return jit.bound(kernel, *arguments)


class ReplayBuffer:
    """Memory is taken as rows arrive. Kernels are imported when first needed, so making one loads no Numba."""

    _chooses_places = False  # whether `places` is filled before the kernel that draws is called

    def __init__(self, capacity: int, shape: RowShape, drawing: Drawing) -> None:
        self._capacity, self._shape, self._drawing = capacity, shape, drawing
        self._rows = np.zeros((capacity, shape.frame_width + shape.action_width + 1), np.float32)
        self._links, self._priorities = np.zeros((capacity, 3), np.int32), np.zeros(capacity, np.float32)
        self._durations = np.zeros(0, np.float32)  # one for each row, once any step has had one
        leaves = 1 << (-(-capacity // BLOCK) - 1).bit_length()
        self._tree = np.zeros((0 if drawing.alpha is None else 2 * leaves, 2))
        self._sizes = np.array([0, 0, 0, shape.frame_width, shape.frames], np.int64)
        self._waiting = np.full((0, 2), -1, np.int64)
        self.numbers = np.array([1.0, 0.0])
        self.steps_added = 0  # its owner counts them, since a step may bring any number of rows
        size, masks = drawing.batch_size, shape.mask.stop - shape.mask.start
        self.batch = Transitions(
            np.zeros((2, size, shape.frames * shape.frame_width), np.float32),
            np.zeros((2, size, masks), np.float32),
            np.zeros((size, shape.action_width), np.float32),
            np.zeros((4, size), np.float32),
        )
        self.uniforms: Doubles = np.zeros(size)
        self.places: Ints = np.zeros(size, np.int64)  # of the batch's rows
        self.next_places: Ints = np.zeros(size, np.int64)  # of the rows that their targets bootstrap from
        self._files = SegmentFiles()
        self._sealed: dict[int, tuple[int, str]] = {}  # by the number after a segment's last row: its first, its file
        self._segment_rows = max(-(-capacity // MOST_SEGMENTS), LEAST_SEGMENT_BYTES // shape.stored_bytes, 1)

    _needs_rebuilding = False

    @functools.cached_property
    def ring(self) -> tuple[Any, ...]:
        ring = self._rows, self._links, self._priorities, self._tree, self._sizes
        if self._needs_rebuilding:
            _kernels().rebuild(*ring)
        return ring

    @functools.cached_property
    def _calls(self) -> "Calls":
        from covey.array.cpu.calls import Calls

        return Calls()

    @functools.cached_property
    def _add(self) -> Callable[..., bool]:
        return bound(_kernels().add, *self.ring, self._durations, self._waiting, self.numbers)

    @functools.cached_property
    def _of_drawing(self) -> tuple[Any, ...]:
        drawing, arrays = self._drawing, (self.uniforms, self.places, self.next_places, *self.batch[:4])
        rules = *drawing.steps, drawing.gamma, drawing.reward_clip, drawing.observation_clip, drawing.has_exact_weights
        columns = self._shape.mask.start, self._shape.cost_columns
        return *self.ring, self._durations, *arrays, *columns, *rules, self._chooses_places, self.numbers

    @functools.cached_property
    def _draw(self) -> Callable[[Doubles], None]:
        return bound(_kernels().draw, *self._of_drawing)

    @functools.cached_property
    def _reprioritise(self) -> "Call | None":
        if self._drawing.alpha is None:
            return None
        own = self.places, self.batch.facts[ERROR], self._drawing.alpha, self._drawing.epsilon, self.numbers
        return self._calls.of(_kernels().reprioritise, *self.ring, *own)

    def adding_call(self, streams: int, *fragment: Any) -> "Call":
        """It adds what the arrays of `fragment` then hold."""
        self._make_room(streams)
        own = *self.ring, self._durations, self._waiting, self.numbers
        return self._calls.of(_kernels().add, *own, *fragment, NO_DURATIONS)

    def drawing_calls(self, filter_moments: Doubles | None) -> "tuple[Call, Call | None]":
        """For `draw`, from what `uniforms` and `numbers` then hold, and for `reprioritise`."""
        moments = NO_FILTER if filter_moments is None else filter_moments
        return self._calls.of(_kernels().draw, *self._of_drawing, moments), self._reprioritise

    def __len__(self) -> int:
        """Its rows: one for each step, and one for the last observation of each episode that was cut short."""
        return int(self._sizes[END] - self._sizes[OLDEST])

    @property
    def can_draw(self) -> bool:
        if self._needs_rebuilding:
            self.ring  # noqa: B018 (which counts the rows that were loaded)
        return bool(self._sizes[DRAWABLE])

    def rewards(self) -> Doubles:
        """Those of all its steps, as the env gave them."""
        return self._of_steps(-1)

    def costs(self, column: int) -> Doubles:
        """One of the costs of all its steps."""
        return self._of_steps(column - self._shape.cost_columns - 1)

    def _of_steps(self, column: int) -> Doubles:
        used = min(int(self._sizes[END]), self._capacity)
        numbers: Doubles = self._rows[:used, column][self._links[:used, KIND] != ONLY_OBSERVATION].astype(np.float64)
        return numbers

    def _make_room(self, streams: int) -> None:
        if streams > len(self._waiting):
            self._waiting = np.pad(self._waiting, ((0, streams - len(self._waiting)), (0, 0)), constant_values=-1)
            vars(self).pop("_add", None)

    def _keep_durations(self) -> None:
        if not len(self._durations):
            self._durations = np.ones(self._capacity, np.float32)
            for bound_to_the_old in ("_add", "_of_drawing", "_draw"):
                vars(self).pop(bound_to_the_old, None)

    def add(self, fragments: Sequence[Fragment]) -> None:
        """Those of one round, in worker order. Each row enters at the highest priority so far."""
        for fragment in fragments:
            durations = NO_DURATIONS
            if fragment.durations is not None:
                durations = np.ascontiguousarray(fragment.durations, _FLOAT64)
                self._keep_durations()
            if not self._add(*fragment[:6], durations):
                self._make_room(int(fragment.spans[:, 2].max()) + 1)
                self._add(*fragment[:6], durations)

    def draw(self, rng: np.random.Generator, filter_moments: Doubles | None, beta: float) -> Transitions:
        rng.random(None, _FLOAT64, self.uniforms)
        self.numbers[BETA] = beta
        self._draw(NO_FILTER if filter_moments is None else filter_moments)
        return self.batch

    def reprioritise(self) -> None:
        """By the errors that the learner has left in the batch."""
        if self._reprioritise:
            self._reprioritise()

    def save(self, checkpoint: Path) -> State:
        """A full segment is written once. Later checkpoints link to it."""
        oldest, end, size = int(self._sizes[OLDEST]), int(self._sizes[END]), self._segment_rows
        unfinished, segments, sealed = set((self._waiting[:, 0] // size).tolist()), [], {}
        for index in range(oldest // size, -(-end // size)):
            stop = min(end, (index + 1) * size)
            start, name = self._sealed.get(stop, (math.inf, ""))
            if not (start <= max(oldest, index * size) and self._files.link(checkpoint, name)):
                start = max(oldest, index * size)
                places = np.arange(start, stop) % self._capacity
                arrays = {"rows": self._rows[places], "links": self._links[places]}
                if len(self._durations):
                    arrays["durations"] = self._durations[places]
                name = self._files.write(checkpoint, arrays)
            segments.append([int(start), stop, name])
            if stop % size == 0 and index not in unfinished:
                sealed[stop] = int(start), name
        self._sealed, priorities = sealed, None
        if self._drawing.alpha is not None:
            in_order = np.roll(self._priorities, -oldest)[: end - oldest]
            priorities = {"file": self._files.write(checkpoint, {"priorities": in_order}), "alpha": self._drawing.alpha}
            priorities["highest"] = float(self.numbers[HIGHEST_PRIORITY])
        counts = {"oldest": oldest, "end": end, "steps_added": self.steps_added}
        return counts | {"segments": segments, "priorities": priorities, "waiting": self._waiting.copy()}

    def note_saved(self, checkpoint: Path) -> None:
        self._files.remember(checkpoint)

    def load(self, state: State, checkpoint: Path) -> None:
        """Into a new buffer. If that is smaller, it takes the newest rows."""
        end, size = state["end"], self._segment_rows
        oldest, unfinished = max(state["oldest"], end - self._capacity), state["waiting"][:, 0]
        for start, stop, name in state["segments"]:
            if stop > oldest:
                arrays, first = self._files.read(checkpoint, name), max(start, oldest)
                places = np.arange(first, stop) % self._capacity
                self._rows[places], self._links[places] = (arrays[part][first - start :] for part in ("rows", "links"))
                if "durations" in arrays:
                    self._keep_durations()
                    self._durations[places] = arrays["durations"][first - start :]
                if (
                    stop % size == 0
                    and start >= stop - size
                    and not ((unfinished >= start) & (unfinished < stop)).any()
                ):
                    self._sealed[stop] = start, name
        self._priorities[np.arange(oldest, end) % self._capacity] = self._stored_priorities(state, checkpoint, oldest)
        self._sizes[[OLDEST, END]], self.steps_added = (oldest, end), state["steps_added"]
        self._waiting = state["waiting"].copy()
        self._files.remember(checkpoint)
        self._needs_rebuilding = True

    def _stored_priorities(self, state: State, checkpoint: Path, oldest: int) -> Any:
        stored, alpha = state["priorities"], self._drawing.alpha
        if not (stored and stored["alpha"] and alpha):
            return 1.0
        priorities = self._files.read(checkpoint, stored["file"])["priorities"][oldest - state["oldest"] :]
        exponent = alpha / stored["alpha"]
        self.numbers[HIGHEST_PRIORITY] = min(stored["highest"] ** exponent, 1e30)
        return priorities if exponent == 1 else (priorities.astype(np.float64) ** exponent).clip(1e-30, 1e30)
