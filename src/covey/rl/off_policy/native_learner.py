"""What the native learners of DQN, SAC and TD3 share: their weights, targets and optimisers."""

import abc
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from covey.common.arrays import Floats
from covey.common.errors import DivergenceError
from covey.rl.data.replay_buffer import Transitions
from covey.rl.kernels.layout import CHUNK_ROWS, INPUTS, aligned_rows
from covey.rl.policy.description import PolicyDescription
from covey.rl.threads import Threads
from covey.store.state import State

if TYPE_CHECKING:
    from covey.rl.kernels.calls import Call

Group = Sequence[str]  # the towers or scalars, next to each other, that share an optimiser
_ROWS = {"weights": 0, "target": 1, "adam_first": 3, "adam_second": 4}  # of the state, as the kernels have them


class NativeLearner(abc.ABC):
    """Kernels are imported by the methods that use them, so holding weights does not load Numba."""

    def __init__(
        self,
        description: PolicyDescription,
        parameters: Floats,
        groups: Sequence[Group],
        with_targets: Group,
        statistics: Sequence[str],
        threads: Threads | None,
    ) -> None:
        self.threads = threads or Threads()
        self._description, self._network, self._names = description, description.network, statistics
        spans = self._network.spans
        self._state = aligned_rows(5, self._network.size)
        self._state[:2] = parameters
        self._acting = self._state[0, spans["policy"]]
        self._with_targets = slice(spans[with_targets[0]].start, spans[with_targets[-1]].stop)
        self._groups = np.array([(spans[group[0]].start, spans[group[-1]].stop, 0) for group in groups], np.int64)
        self.group_numbers, self._measured = np.full((len(groups), 2), math.nan), np.full(len(statistics), math.nan)
        self._update: Call | None = None
        self._blends: dict[float, Call] = {}
        self.pull = np.zeros(2)
        self.noise: Floats = np.zeros(0, np.float32)  # standard normal, drawn anew for each update

    @abc.abstractmethod
    def _prepare(self, batch: Transitions) -> "Call": ...

    def _call(self, kernel: Callable[..., bool], batch: Transitions, *others: Any) -> "Call":
        from covey.rl.kernels.calls import Call

        network = self._network
        inputs = CHUNK_ROWS * max(int(table[0, INPUTS]) for table in network.tables.values())
        work = aligned_rows(4, max(network.activations_size, network.scratch_size, inputs))
        own = self.threads.team, self._state, work, network.constants()
        rows = batch.observations.reshape(2, -1), *batch[1:]
        return Call.of(kernel, own, self._groups, self.group_numbers, self._measured, *rows, *others)

    def _critic_tables(self) -> Any:
        return np.array([table for name, table in self._network.tables.items() if name != "policy"])

    def set_rates(self, *rates: float) -> None:
        self.group_numbers[:, 0] = rates

    @property
    def flat_noise(self) -> Floats:
        return self.noise.reshape(-1)

    def update_call(self, batch: Transitions) -> "Call":
        """It makes one update from what `batch` and `noise` then hold, and says whether all was finite."""
        self._update = self._update or self._prepare(batch)
        return self._update

    def update(self, batch: Transitions, rng: np.random.Generator) -> None:
        if len(self.noise):
            rng.standard_normal(dtype=np.float32, out=self.noise)
        with self.threads.timed(1):
            is_finite = self.update_call(batch)()
        if not is_finite:
            raise self.divergence()

    def divergence(self) -> DivergenceError:
        self._update = None  # NaN may have reached the padding of its buffers
        self._state[2] = 0
        return DivergenceError("the loss stopped being finite")

    def target_call(self, tau: float) -> "Call":
        if tau not in self._blends:
            from covey.rl.kernels.calls import Call
            from covey.rl.off_policy.kernels import blend

            parameters, targets = (self._state[row, self._with_targets] for row in range(2))
            self._blends[tau] = Call.of(blend, self.threads.team, targets, parameters, tau)
        return self._blends[tau]

    def update_target(self, tau: float) -> None:
        self.target_call(tau)()

    def statistics(self) -> dict[str, float]:
        return dict(zip(self._names, self._measured.tolist(), strict=True))

    def acting_parameters(self) -> Floats:
        return self._acting

    def get_weights(self) -> dict[str, Floats]:
        return self._network.named(self._state[0])

    def set_weights(self, weights: Mapping[str, Floats]) -> None:
        """The targets become copies of them."""
        self._state[:2] = self._network.flat(weights)

    def save(self) -> State:
        arrays = {name: self._network.named(self._state[row]) for name, row in _ROWS.items()}
        return arrays | {"adam_steps": self._groups[:, 2].tolist(), "statistics": self.statistics()}

    def load(self, state: State) -> None:
        for name, row in _ROWS.items():
            self._state[row] = self._network.flat(state[name])
        self._groups[:, 2] = state["adam_steps"]
        self._measured[:] = [state["statistics"].get(name, math.nan) for name in self._names]
