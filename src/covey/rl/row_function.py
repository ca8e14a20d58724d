"""Running a function of a learner's network over any number of rows, a chunk at a time."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from covey import array as xp
from covey import nn
from covey.array import Array
from covey.array.cpu.layout import LANES
from covey.common.arrays import Floats
from covey.rl.learner import Learner

CHUNK_ROWS = 128  # on the CPU back end, so that activations stay in the cache
TORCH_CHUNK_WORDS = 2**20  # of input at a time
KEPT_PROGRAMS = 16


class RowFunction:
    """`function` takes and gives arrays with the rows on their first axis, and treats each row by itself."""

    def __init__(self, learner: Learner, function: Callable[..., Sequence[Array]]) -> None:
        self._learner, self._function = learner, function
        self._compiled = functools.lru_cache(KEPT_PROGRAMS)(self._compile)

    def _compile(self, rows: int, *widths: int) -> tuple[list[Floats], xp.Program, list[Floats]]:
        inputs = [np.zeros((rows, width), np.float32) for width in widths]
        with nn.tracing():
            results = self._function(*map(xp.Input, inputs))
        outputs = [np.zeros(result.shape, np.float32) for result in results]
        return inputs, self._learner.backend.compile(xp.Graph(list(zip(outputs, results, strict=True)))), outputs

    def __call__(self, *tables: Floats) -> list[Floats]:
        """They must have at least one row."""
        if not self._learner.device:
            self._learner.threads.wake()
            size = min(CHUNK_ROWS, max(LANES, 1 << (len(tables[0]) - 1).bit_length()))
            return self._in_chunks(tables, size, is_exact=False)
        with self._learner.on_torch():
            return self._in_chunks(tables, max(32, TORCH_CHUNK_WORDS // tables[0].shape[1]), is_exact=True)

    def _in_chunks(self, tables: Sequence[Floats], size: int, is_exact: bool) -> list[Floats]:
        """Unless `is_exact`, the last chunk is filled up with whatever rows came before."""
        count, widths = len(tables[0]), [table.shape[1] for table in tables]
        results: list[Floats] = []
        for start in range(0, count, size):
            rows = min(size, count - start)
            inputs, program, outputs = self._compiled(rows if is_exact else size, *widths)
            for chunk, table in zip(inputs, tables, strict=True):
                chunk[:rows] = table[start : start + rows]
            program()
            results = results or [np.empty((count, *output.shape[1:]), np.float32) for output in outputs]
            for result, output in zip(results, outputs, strict=True):
                result[start : start + rows] = output[:rows]
        return results
