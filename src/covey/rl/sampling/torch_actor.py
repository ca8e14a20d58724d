"""A worker's inference for networks that are more than an MLP. Checks, filters and sampling are the kernels' own."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from covey.common.arrays import Array, Floats
from covey.envs.observations import ObservationEncoder
from covey.rl.kernels import acting
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.history import History
from covey.rl.sampling.actor import Actor, Duty
from covey.rl.sampling.rollout import Slots
from covey.rl.with_torch.devices import Device
from covey.rl.with_torch.inference import Inference


class TorchActor(Actor):
    def __init__(self, description: PolicyDescription, encoder: ObservationEncoder, envs: Slots, duty: Duty) -> None:
        super().__init__(description, encoder, envs, duty)
        self.needs_rewards, self._explores = description.body.sees_reward, duty.explores
        self._history = History(description.layout, description.actions, len(envs.observations))
        self._device = Device(duty.settings.num_gpus_per_worker, max(1, int(duty.settings.num_cpus_per_worker)))

    @functools.cached_property
    def _inference(self) -> Inference:
        return Inference(self._description, self._device)

    def load(self, parameters: Mapping[str, Array]) -> Inference:
        return self._inference.load(parameters)

    def _acting(self, first: int, last: int) -> Callable[[], int]:
        return functools.partial(self._act, first, last)

    def _act(self, first: int, last: int) -> int:
        slots, rollout, current = slice(first, last), self.rollout, self._envs.observations
        (choices, switches, limits), cursors = self._options, rollout.cursors
        suspect = acting.first_suspect(first, last, choices, switches, self._encoder.bounds, cursors, current)
        if suspect == acting.ALL_WELL:
            frames = current[slots].copy()
            acting.observe(first, last, switches, limits, self.moments, self.digests, cursors, current, frames.ravel())
            rows, places = self._history.next_rows(slots, frames), cursors[slots, acting.FILLED]
            recorded = current[slots] if self._keeps_raw else rows
            rollout.records[np.arange(first, last), places, : recorded.shape[1]] = recorded
            # The noise for the first action, which comes from the worker's stream, also seeds the model's own draws.
            draws = self._explores and self._weights.needs_seed
            seed = int(rollout.records[first, places[0], -1].view(np.uint32)) if draws else None
            outputs, _, state = self._weights(rows, noise_seed=seed)
            acting.pick(first, last, outputs.ravel(), 0, outputs.shape[1], *self._options, *rollout.arrays)
            self._history.remember(slots, rows, rollout.chosen[slots], state)
        return suspect

    def begin_episode(self, slot: int) -> None:
        super().begin_episode(slot)
        self._history.forget(slot)

    def as_recorded(self, slot: int, observation: Floats) -> Floats:
        frame = super().as_recorded(slot, observation)
        return frame if self._keeps_raw else self._history.next_rows(slice(slot, slot + 1), frame[None])[0]

    def last_observations(self) -> Floats:
        frames = super().last_observations()
        return frames if self._keeps_raw else self._history.next_rows(slice(0, len(frames)), frames)

    def note_rewards(self, first: int, last: int) -> None:
        self._history.note_rewards(slice(first, last), self._envs.rewards[first:last])

    def save_memory(self, slot: int) -> Array | None:
        is_needed = self._description.layout.has_memory and not self._history.is_fresh[slot]
        return self._history.rows[slot].view(np.uint8).copy() if is_needed else None

    def load_memory(self, slot: int, saved: Array) -> None:
        self._history.rows[slot], self._history.is_fresh[slot] = saved.view(np.float32), False
