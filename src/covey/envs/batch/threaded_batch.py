"""A batch of envs that wait. Only their `step` runs in threads. All else follows in order, as in any batch."""

from collections.abc import Sequence
from typing import Any

from covey.common.arrays import Floats
from covey.common.notices import notify
from covey.envs.adapter import AdaptedEnv, Step
from covey.envs.batch.gymnasium_batch import GymnasiumBatch
from covey.envs.batch.owner import Owner
from covey.envs.batch.protocol import Ending
from covey.envs.batch.slot import EnvSlot
from covey.envs.random_play import as_reward
from covey.envs.step_threads import StepThreads


class ThreadedBatch(GymnasiumBatch):
    def __init__(self, envs: list[AdaptedEnv], owner: Owner, threads: StepThreads) -> None:
        super().__init__(envs, owner)
        self._threads = threads

    def step(self, first: int, last: int, actions: Floats) -> Sequence[Ending]:
        if last - first < len(self._slots) or self._threads.has_drawn:
            return super().step(first, last, actions)
        decoded = list(self._decode(actions))
        steps = self._threads.step(self._envs, decoded)
        if self._threads.has_drawn:
            notify(
                f"{self.name}.step() drew from the global `random` or `np.random` while its copies stepped in threads, "
                "so this run may not repeat bit for bit. They take turns from here on. Draw from self.np_random, or "
                "give each copy a worker of its own."
            )
        for slot, action, step in zip(self._slots, decoded, steps, strict=True):
            self._watchdog.feed()
            try:
                self._note_step(slot, action, step.result())
            except (Exception, SystemExit) as error:
                self._restart(slot, error)
        endings, self._endings = self._endings, []
        return endings

    def _note_step(self, slot: EnvSlot, action: Any, step: Step) -> None:
        observation, reward, terminated, truncated, info = step
        slot.length += 1
        self.rewards[slot.index] = reward = as_reward(reward)
        slot.total_reward += reward
        if self._is_observed:
            slot.observe_step(action, observation, reward, info)
        if terminated or truncated or slot.length == slot.limit:
            self._end_episode(slot, observation, terminated, truncated)
        else:
            slot.encoder.write(observation, slot.row)
