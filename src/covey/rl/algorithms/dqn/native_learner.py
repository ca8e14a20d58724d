"""DQN for MLPs on a CPU."""

import math
from typing import TYPE_CHECKING

import numpy as np

from covey.rl.algorithms.dqn.settings import STATISTICS, DQNSettings
from covey.rl.data.replay_buffer import Transitions
from covey.rl.kernels.layout import CHUNK_ROWS
from covey.rl.off_policy.native_learner import NativeLearner
from covey.rl.policy.description import PolicyDescription
from covey.rl.threads import Threads

if TYPE_CHECKING:
    from covey.rl.kernels.calls import Call


class NativeDQN(NativeLearner):
    def __init__(
        self,
        description: PolicyDescription,
        settings: DQNSettings,
        rng: np.random.Generator,
        threads: Threads | None = None,
    ) -> None:
        parameters = description.network.initial(settings.model.initializer, rng)
        super().__init__(description, parameters, [["policy"]], ["policy"], STATISTICS, threads)
        self._settings = settings

    def _prepare(self, batch: Transitions) -> "Call":
        from covey.rl.algorithms.dqn.kernels import update

        network, settings = self._network, self._settings
        arrays = network.tables["policy"], network.held_at_zero(), np.zeros(CHUNK_ROWS)
        switches = self._description.head.is_dueling, settings.double_q
        optimiser = settings.grad_clip or math.inf, settings.adam_epsilon
        return self._call(update, batch, *arrays, *switches, *settings.loss_shape, *optimiser)
