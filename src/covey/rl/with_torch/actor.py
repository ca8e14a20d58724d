"""A worker's inference for networks that are more than an MLP. Checks, filters and sampling are the kernels' own."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from covey.common.arrays import Array, Floats
from covey.rl.actor import Actor
from covey.rl.blueprint import Blueprint
from covey.rl.kernels import acting
from covey.rl.memory import Memory
from covey.rl.settings import PPOSettings
from covey.rl.with_torch.devices import Device
from covey.rl.with_torch.inference import Inference


class TorchActor(Actor):
    def __init__(
        self, blueprint: Blueprint, envs: int, explore: bool, learns_filter: bool, settings: PPOSettings
    ) -> None:
        super().__init__(blueprint, envs, explore, learns_filter)
        self.needs_rewards = bool(blueprint.design and blueprint.design.sees_reward)
        self._memory = Memory(blueprint.layout, blueprint.actions, envs)
        self._device = Device(settings.num_gpus_per_worker, max(1, int(settings.num_cpus_per_worker)))

    @functools.cached_property
    def _inference(self) -> Inference:
        return Inference(self._blueprint, self._device)

    def load(self, parameters: Mapping[str, Array]) -> Inference:
        return self._inference.load(parameters)

    def _acting(self, first: int, last: int) -> Callable[[], int]:
        return functools.partial(self._act, first, last)

    def _act(self, first: int, last: int) -> int:
        envs, options, frames = slice(first, last), self._options, self.current[first:last].copy()
        suspect = acting.observe(
            first, last, *options, self._moments, self.encoder.bounds, self.current, self.digests, frames
        )
        if suspect == acting.ALL_WELL:
            rows = self._memory.next_rows(envs, frames)
            self.records[np.arange(first, last), self.filled[envs], : rows.shape[1]] = rows
            heads, _, state = self._weights(rows)
            acting.pick(first, heads, *options, self.current, self.chosen, self.filled, self.records)
            self._memory.remember(envs, rows, self.chosen[envs], state)
        return suspect

    def begin_episode(self, env: int) -> None:
        super().begin_episode(env)
        self._memory.forget(env)

    def seen(self, env: int) -> Floats:
        row: Floats = self._memory.next_rows(slice(env, env + 1), super().seen(env)[None])[0]
        return row

    def note_reward(self, env: int, reward: float) -> None:
        self._memory.note_reward(env, reward)

    def save_memory(self, env: int) -> Array | None:
        is_needed = self._blueprint.layout.has_memory and not self._memory.is_fresh[env]
        return self._memory.rows[env].view(np.uint8).copy() if is_needed else None

    def load_memory(self, env: int, saved: Array) -> None:
        self._memory.rows[env], self._memory.is_fresh[env] = saved.view(np.float32), False
