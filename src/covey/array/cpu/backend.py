"""Variables in one flat vector, and graphs compiled into calls of the interpreter."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.array.core import Variable
from covey.array.cpu import kernel_cache, schedule
from covey.array.cpu.instructions import Instruction, address_word, fork_words
from covey.array.cpu.layout import FLOAT, VECTOR, aligned_zeros
from covey.array.cpu.lowering import lowered
from covey.array.cpu.threads import Threads
from covey.array.cpu.views import Buffer, View, lanes_first, strides_for, usual_lane_axis
from covey.array.graph import Graph
from covey.common.arrays import Floats, Ints


class CpuBackend:
    """Runs graphs on covey's own kernels. The bits depend neither on the CPU nor on the number of threads.

    Variables start at zero, and lie in `flat` in the order given. So the start of one back end's vector can serve
    another that holds only the first of its variables. `towers` names the part of a network that each belongs to.
    Making one loads no Numba.
    """

    def __init__(
        self,
        variables: Iterable[Variable],
        towers: Mapping[Variable, str] | None = None,
        threads: Threads | None = None,
    ) -> None:
        self.threads = threads or Threads()
        self._scratch = aligned_zeros(0)
        self._views: dict[Variable, View] = {}
        end = 0
        for variable in variables:
            strides, size = strides_for(variable.shape, lanes_first(variable.ndim, usual_lane_axis(variable.shape)))
            buffer = Buffer("variable", size, end, towers.get(variable) if towers else None)
            self._views[variable], end = View(buffer, 0, variable.shape, strides), end + size
        self.flat = aligned_zeros(end // FLOAT + VECTOR // FLOAT)  # a vector may be loaded from the last value

    def values_of(self, variable: Variable) -> Floats:
        """A view into `flat`."""
        view = self._views[variable]
        return np.ndarray(view.shape, np.float32, self.flat.data, view.buffer.offset, view.strides)

    def start_up_to(self, variable: Variable) -> Floats:
        """What `flat` would be for the variables up to this one."""
        buffer = self._views[variable].buffer
        return self.flat[: (buffer.offset + buffer.size + VECTOR) // FLOAT]

    def read(self, variable: Variable) -> NDArray[Any]:
        return np.array(self.values_of(variable), variable.dtype, order="C")

    def write(self, variable: Variable, values: NDArray[Any]) -> None:
        self.values_of(variable)[...] = values

    def compile(self, graph: Graph) -> "CpuProgram":
        return CpuProgram(graph, self._views, self.flat, self.threads, self._scratch_of)

    def _scratch_of(self, size: int) -> Floats:
        """At least so many floats. Programs run one at a time and keep nothing there, so they share it."""
        if size > len(self._scratch):
            self._scratch = aligned_zeros(size * 3 // 2)
        return self._scratch


class CpuProgram:
    """One graph's instructions, with the memory that they work in. Other kernels can run it through `call`."""

    def __init__(
        self,
        graph: Graph,
        variables: Mapping[Variable, View],
        flat: Floats,
        threads: Threads,
        scratch_of: Callable[[int], Floats],
    ) -> None:
        kernel_cache.ensure_compiled()
        from covey.array.cpu import interpreter
        from covey.array.cpu.calls import Call

        self._is_parallel = threads.can_share
        code = lowered(graph, variables, self._is_parallel)
        sides: dict[str | None, int] | None = {} if self._is_parallel else None
        stages = [
            *schedule.staged(code.computing, sides),
            schedule.Stage(code.reporting, []),
            *schedule.staged(code.updating, sides),
        ]
        self._scratch, end = scratch_of(schedule.allocate(stages) // FLOAT), 0
        for buffer, _ in code.constants:
            buffer.offset, end = end, end + buffer.size
        self._constants = aligned_zeros(end // FLOAT)
        for buffer, values in code.constants:
            self._constants[buffer.offset // FLOAT :][: len(values)] = values

        self._graph, self._flat, self._threads = graph, flat, threads  # whose memory the instructions point into
        self._variable_words: list[int] = []
        self._words = self._encoded(stages)
        start = self._words.ctypes.data
        self.call: Call = Call.of(interpreter.run, threads.team.ctypes.data, start, start + self._words.nbytes)

    def _encoded(self, stages: list[schedule.Stage]) -> Ints:
        memories = {"scratch": self._scratch, "constant": self._constants, "variable": self._flat}
        bases = {kind: memory.ctypes.data for kind, memory in memories.items()} | {"caller": 0}
        words: list[int] = []

        def encode(strand: list[Instruction]) -> int:
            before = len(words)
            for instruction in strand:
                addresses = []
                for operand, (buffer, offset, *_) in enumerate(instruction.operands):
                    addresses.append(bases[buffer.kind] + buffer.offset + offset)
                    if buffer.kind == "variable":
                        self._variable_words.append(len(words) + address_word(operand))
                words.extend(instruction.words(addresses, self._is_parallel and instruction.is_shared))
            return len(words) - before

        for first, second in stages:
            if second:
                header = slice(len(words), len(words) + len(fork_words(0, 0)))
                words += fork_words(0, 0)
                words[header] = fork_words(encode(first), encode(second))
            else:
                encode(first)
        return np.array(words, np.int64)

    def use_variables_in(self, flat: Floats) -> None:
        """From now on it works on another back end's vector, whose variables are laid out alike."""
        if flat is not self._flat:
            self._words[self._variable_words] += flat.ctypes.data - self._flat.ctypes.data
            self._flat = flat

    def __call__(self) -> int:
        return self.call()
