"""One policy's inference in one worker."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from covey import array as xp
from covey.array.cpu.backend import CpuBackend
from covey.array.cpu.calls import Call
from covey.common.arrays import Array, Doubles, Floats
from covey.envs.observations import ObservationEncoder
from covey.rl.data import moments
from covey.rl.kernels import acting
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.heads import Exploration
from covey.rl.policy.history import History
from covey.rl.policy.network import action_distribution
from covey.rl.sampling.acting_network import acting_network
from covey.rl.sampling.recipe import Snapshot
from covey.rl.sampling.rollout import Rollout, Slots
from covey.rl.settings import Settings


class Duty(NamedTuple):
    settings: Settings
    explores: bool
    is_learning: bool  # else its filter stays as it is


def _act(calls: list[Callable[[], Any]]) -> int:
    """As the kernel of that name, where one of the calls is torch's."""
    suspect: int = calls[0]()
    if suspect == acting.ALL_WELL:
        for call in calls[1:]:
            call()
    return suspect


class Actor:
    """It reads the observations of `envs`, and leaves actions and records in `rollout`."""

    def __init__(self, description: PolicyDescription, encoder: ObservationEncoder, envs: Slots, duty: Duty) -> None:
        self._description, self._encoder, self._envs = description, encoder, envs
        self._keeps_raw, size, mask = duty.settings.keeps_raw_observations, encoder.size, encoder.mask
        self.recorded_width = encoder.width if self._keeps_raw else description.input_width
        actions, masks = description.actions.width, mask.stop - mask.start
        self._keeps_final_masks = duty.settings.records_final_masks
        self.final_width = self.recorded_width + (masks if self._keeps_final_masks else 0)
        most_played, self._keeps_log = duty.settings.max_replay_steps, duty.settings.records_log_probabilities
        self.rollout = Rollout(
            envs, self.recorded_width + self._keeps_log + masks + actions, actions, size, most_played
        )
        self.digests = np.zeros(len(envs.observations), np.uint64)  # of each episode's observations so far
        self.moments = np.array([moments.empty(size)] * 3)  # those in use, the new ones, and the snapshot's
        self._tables = np.array(encoder.tables, np.int64).reshape(-1, 4)
        self._filter = acting.NO_FILTER
        if description.filters_observations:
            self._filter = acting.LEARNING_FILTER if duty.is_learning else acting.FROZEN_FILTER
        self.has_filter = description.filters_observations
        self._exploration: Exploration | None = None
        switches = self._filter, duty.explores, mask.start, masks, acting.HEADS[description.head.kind], self._keeps_raw
        self.limits = np.array([description.observation_clip, *description.head.log_std_range, *Exploration()])
        self._options: tuple[Array, Array, Array] = (
            np.array(description.actions.choices, np.int64),
            np.array([*switches, description.layout.frames.stop, description.body.sees_action], np.int64),
            self.limits,
        )
        self._calls: dict[tuple[int, int], Callable[[], int]] = {}
        self._kept: dict[tuple[int, int], object] = {}  # the calls whose addresses those hold
        self._log_programs: dict[tuple[int, int], xp.Program] = {}
        self._network = acting_network(description, duty.settings, duty.explores)
        self._history = History(description.layout, description.actions, len(envs.observations))
        self._has_memory, self.needs_rewards = description.layout.has_memory, description.body.sees_reward

    def load(self, parameters: Any) -> Any:
        """The learner's acting parameters as `begin` takes them. All the actors of a process can share that."""
        return self._network.load(parameters)

    def begin(self, weights: Any, snapshot: Snapshot) -> None:
        self._network.use(weights)
        if self._filter != acting.NO_FILTER:
            self.moments[::2], self.moments[1] = snapshot.filter_moments, 0
        if snapshot.exploration != self._exploration:
            self.limits[acting.RANDOM_SHARE :] = self._exploration = snapshot.exploration

    def forget_exploration(self) -> None:
        """After something else has written to `limits`."""
        self._exploration = None

    def begin_episode(self, slot: int) -> None:
        self.digests[slot] = 0
        if self._has_memory:
            self._history.forget(slot)

    def prepare(self, first: int, last: int, rows: int) -> Callable[[], int]:
        """Make room for `rows` in each slot, and return the call that acts once for some of them.

        That gives ALL_WELL, or a slot whose observation needs inspecting.
        """
        if self.rollout.make_room(rows):
            self._calls = {}
        if not (call := self._calls.get((first, last))):
            call = self._calls[first, last] = self._acting(first, last)
        return call

    def _acting(self, first: int, last: int) -> Callable[[], int]:
        rollout, (choices, switches, _) = self.rollout, self._options
        checked = choices, switches, self._encoder.bounds, rollout.cursors, self._envs.observations
        calls: list[Callable[[], Any]] = [Call.of(acting.first_suspect, first, last, *checked)]
        for start in range(first, last, self._network.most_rows):
            calls += self._calls_for(start, min(last, start + self._network.most_rows))
        if all(isinstance(call, Call) for call in calls):
            self._kept[first, last] = calls
            return Call.of(acting.act, np.array([cast(Call, call).address for call in calls], np.int64))
        return functools.partial(_act, calls)

    def _calls_for(self, first: int, last: int) -> list[Callable[[], Any]]:
        rollout, history, (choices, switches, limits) = self.rollout, self._history, self._options
        network, memory = self._network.for_rows(last - first), (history.rows, history.is_fresh)
        seeing = self.moments, self._tables, self.digests, rollout.cursors, self._envs.observations, *memory
        calls: list[Callable[[], Any]] = [
            Call.of(
                acting.observe, first, last, switches, limits, *seeing, network.inputs, network.seed, rollout.records
            ),
            network.run,
            Call.of(acting.pick, first, last, network.outputs, *self._options, *rollout.arrays),
        ]
        if self._keeps_log:
            calls += self._calls_for_logs(first, last, network.outputs)
        if self._has_memory:
            remembered = network.inputs, rollout.chosen, network.states, *memory
            calls.append(Call.of(acting.remember, first, last, choices, switches, *remembered))
        return calls

    def _calls_for_logs(self, first: int, last: int, outputs: Floats) -> list[Call]:
        rollout, logs = self.rollout, np.zeros(last - first, np.float32)
        masks = xp.Input(self._envs.observations[first:last, self._encoder.mask])
        policy = action_distribution(self._description, xp.Input(outputs[: last - first]), masks)
        program = CpuBackend([]).compile(
            xp.Graph([(logs, policy.log_probability(xp.Input(rollout.chosen[first:last])))])
        )
        recording = Call.of(
            acting.record_logs, first, last, logs, self.recorded_width, rollout.cursors, rollout.records
        )
        self._log_programs[first, last] = program
        return [program.call, recording]

    def as_recorded(self, slot: int, observation: Floats) -> Floats:
        return self._as_recorded(slice(slot, slot + 1), observation[None])[0]  # type: ignore[no-any-return]

    def last_observations(self) -> Floats:
        return self._as_recorded(slice(None), self._envs.observations.copy())

    def _as_recorded(self, slots: slice, frames: Floats) -> Floats:
        """Observations that are not acted on. It changes `frames`, but not the filter."""
        if self._keeps_raw:
            return frames
        masks = frames[:, self._encoder.mask].copy() if self._keeps_final_masks else None
        if self._filter != acting.NO_FILTER:
            acting.normalise_rows(self.moments[0], self._description.observation_clip, frames)
        rows = self._history.next_rows(slots, frames) if self._has_memory else frames
        return rows if masks is None else np.hstack([rows, masks])

    def fold_observation(self, slot: int) -> None:
        self.digests[slot] = acting.fold(self.digests[slot], self._envs.observations, slot)

    def checksum(self, slot: int) -> str:
        """Of the observations of its episode so far."""
        return f"{acting.fold(self.digests[slot], self._envs.observations, slot):x}"

    def new_moments(self) -> Doubles | None:
        return self.moments[1].copy() if self._filter == acting.LEARNING_FILTER else None

    def note_rewards(self, first: int, last: int) -> None:
        self._history.note_rewards(slice(first, last), self._envs.rewards[first:last])

    def save_memory(self, slot: int) -> Array | None:
        is_needed = self._has_memory and not self._history.is_fresh[slot]
        return self._history.rows[slot].view(np.uint8).copy() if is_needed else None

    def load_memory(self, slot: int, saved: Array) -> None:
        self._history.rows[slot], self._history.is_fresh[slot] = saved.view(np.float32), False
