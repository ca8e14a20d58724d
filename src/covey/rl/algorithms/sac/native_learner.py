"""SAC for MLPs on a CPU."""

import math
from typing import TYPE_CHECKING

import numpy as np

from covey.rl.algorithms.sac.settings import STATISTICS, SACSettings
from covey.rl.data.replay_buffer import Transitions
from covey.rl.kernels.layout import CHUNK_ROWS
from covey.rl.off_policy.native_learner import NativeLearner
from covey.rl.policy.description import PolicyDescription
from covey.rl.threads import Threads

if TYPE_CHECKING:
    from covey.rl.kernels.calls import Call


class NativeSAC(NativeLearner):
    def __init__(
        self,
        description: PolicyDescription,
        settings: SACSettings,
        rng: np.random.Generator,
        threads: Threads | None = None,
    ) -> None:
        parameters = description.network.initial(settings.model.initializer, rng)
        super().__init__(description, parameters, settings.groups, settings.critics, STATISTICS, threads)
        self._settings = settings
        self.noise = np.zeros((2, settings.train_batch_size, description.actions.continuous), np.float32)

    def _prepare(self, batch: Transitions) -> "Call":
        from covey.rl.algorithms.sac.kernels import update

        actions, tables = self._description.actions, (self._network.tables["policy"], self._critic_tables())
        room = (
            np.zeros((3, CHUNK_ROWS, actions.continuous), np.float32),
            np.zeros((2, max(CHUNK_ROWS, actions.outputs))),
        )
        settings = self._settings
        numbers = settings.entropy_target(actions), settings.mask_share, settings.grad_clip or math.inf
        return self._call(update, batch, *tables, self.noise, *room, self.pull, *numbers, settings.threshold)
