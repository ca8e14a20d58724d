"""DDPG and TD3 for MLPs on a CPU."""

import math
from typing import TYPE_CHECKING

import numpy as np

from covey.rl.algorithms.td3.settings import STATISTICS, DDPGSettings
from covey.rl.data.replay_buffer import Transitions
from covey.rl.kernels.layout import CHUNK_ROWS
from covey.rl.off_policy.native_learner import NativeLearner
from covey.rl.policy.description import PolicyDescription
from covey.rl.threads import Threads

if TYPE_CHECKING:
    from covey.rl.kernels.calls import Call


class NativeTD3(NativeLearner):
    def __init__(
        self,
        description: PolicyDescription,
        settings: DDPGSettings,
        rng: np.random.Generator,
        threads: Threads | None = None,
    ) -> None:
        parameters, critics = description.network.initial(settings.model.initializer, rng), settings.critics
        super().__init__(description, parameters, [["policy"], critics], ["policy", *critics], STATISTICS, threads)
        self._settings = settings
        self._noise = np.zeros((settings.train_batch_size, description.actions.continuous), np.float32)
        if settings.smooth_target_policy:
            self.noise = self._noise

    def _prepare(self, batch: Transitions) -> "Call":
        from covey.rl.algorithms.td3.kernels import update

        settings, tables = self._settings, (self._network.tables["policy"], self._critic_tables())
        room = np.zeros((2, CHUNK_ROWS, self._noise.shape[1]), np.float32), np.zeros(CHUNK_ROWS)
        numbers = *settings.smoothing, settings.threshold, settings.l2_reg or 0.0, settings.grad_clip or math.inf
        return self._call(update, batch, *tables, self._noise, *room, self.pull, settings.policy_delay, *numbers)
