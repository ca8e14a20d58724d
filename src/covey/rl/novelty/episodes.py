"""Where each episode has been so far, and how far its next step leads from all that."""

import numpy as np

from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.envs.batch.protocol import CONTINUES, CUT
from covey.store.state import State

KERNELS = ("covey.rl.kernels.neighbours",)
REMEMBERED_STEPS = 256  # of each episode, which bounds the time for a step and the size of a checkpoint


class EpisodeMemory:
    """The latest points of each episode in progress. An episode runs across fragments, in the spans of one stream."""

    def __init__(self) -> None:
        self._open: dict[int, tuple[int, Floats]] = {}  # by stream: its episode's steps so far, and the latest points

    def distances(self, points: Floats, next_points: Floats, endings: Array, spans: Ints) -> Doubles:
        """From where each step led to the nearest point of its episode up to that step. It remembers the steps."""
        distances, end = np.empty(len(points)), 0
        for rows, first_step, stream in spans.tolist():
            span, end = slice(end, end + rows), end + rows
            if rows:
                distances[span] = self._of_span(points[span], next_points[span], endings[span], first_step, stream)
        return distances

    def _of_span(self, points: Floats, next_points: Floats, endings: Array, first_step: int, stream: int) -> Doubles:
        steps, earlier = self._open.pop(stream, (0, points[:0]))
        if steps != first_step:  # they are of an episode that was dropped
            earlier = points[:0]
        seen = np.concatenate([earlier, points])

        # Each step is compared with `seen[start:end]`, which begins no earlier than its episode.
        ends = len(earlier) + 1 + np.arange(len(points))
        episode_starts = np.zeros_like(ends)
        episode_starts[1:] = np.maximum.accumulate(np.where(endings != CONTINUES, ends, 0))[:-1]
        starts = np.maximum(episode_starts, ends - REMEMBERED_STEPS)

        if endings[-1] == CUT:
            last_start = int(episode_starts[-1])
            steps = len(seen) - last_start if last_start else first_step + len(points)
            self._open[stream] = steps, seen[starts[-1] :].copy()
        return _nearest_distances(next_points, seen, starts, ends)

    def clear(self) -> None:
        self._open.clear()

    def save(self) -> list[State]:
        return [{"stream": stream, "steps": steps, "points": points} for stream, (steps, points) in self._open.items()]

    def load(self, episodes: list[State]) -> None:
        self._open = {episode["stream"]: (episode["steps"], episode["points"]) for episode in episodes}


def _nearest_distances(points: Floats, others: Floats, starts: Ints, ends: Ints) -> Doubles:
    """From each of `points` to the nearest of its `others[start:end]`."""
    from covey.rl.kernels.neighbours import nearest_distances

    distances, squares = np.empty(len(points)), np.empty(REMEMBERED_STEPS, np.float32)
    nearest_distances(points, np.ascontiguousarray(others.T), starts, ends, squares, distances)
    return distances
