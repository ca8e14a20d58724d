"""A worker whose envs have one agent each. Every slot acts at every step, so records are written in place."""

import functools
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from covey.envs.actions import Decode
from covey.envs.adapter import AdaptedEnv
from covey.envs.batch.crashes import crash_reward
from covey.envs.batch.episode_restore import DIFFERS
from covey.envs.batch.episodes import EpisodeObserver
from covey.envs.batch.gymnasium_batch import GymnasiumBatch
from covey.envs.batch.protocol import BROKEN, CONTINUES, TERMINATED, Ending, EnvBatch, EpisodeSummary
from covey.envs.durations import StepDurations
from covey.rl.data.fragment import DEFAULT_POLICY, Fragment, Sample
from covey.rl.kernels.acting import ALL_WELL, IS_IDLE
from covey.rl.policy.description import PolicySpaces
from covey.rl.sampling.actor import Actor, Duty
from covey.rl.sampling.recipe import Quota, Seen, Snapshot
from covey.rl.sampling.rollout import NotFiniteError
from covey.rl.sampling.step_notes import StepNotes
from covey.rl.sampling.worker import RolloutWorker
from covey.store.state import State

STRETCH = 256  # steps prepared at a time when it is not known how many are needed


class SingleAgentWorker(RolloutWorker[AdaptedEnv]):
    kind = "plain"

    def _new_batch(self) -> EnvBatch:
        return GymnasiumBatch(self._adapted, self._owner)

    def _new_decoder(self) -> Decode:
        return self._description.new_decoder()

    def _connect(self, observers: list[EpisodeObserver]) -> None:
        settings, recipe = self._settings, self._recipe
        self._envs = self._new_batch()
        description = self._description = recipe.describe(settings, PolicySpaces(*self._envs.spaces()[0]))
        encoder = description.new_encoder(watches_texts=True)
        self._texts = encoder.texts
        self._notes = None
        if self._notes_origins or (settings.needs_step_notes and not recipe.is_evaluation):
            self._notes = StepNotes(settings, lambda slot: self._rollout.rows(slot), self._notes_origins)
            observers = [*observers, self._notes]
        self._durations, duration_key = None, self._adapted[0].duration_key
        if duration_key is not None and not recipe.is_evaluation:
            self._durations = StepDurations(duration_key, lambda slot: self._rollout.rows(slot))
            observers = [*observers, self._durations]
        self._envs.connect(encoder, self._new_decoder(), observers)
        self.actor = Actor(description, encoder, self._envs, Duty(settings, recipe.explore, not recipe.is_evaluation))
        self._rollout, self._rng = self.actor.rollout, self.streams.rng
        self._rollout.first_stream = recipe.indices.index(self.worker_index) * self._slots
        self._no_observations = np.zeros((0, self.actor.final_width), np.float32)
        self._is_even = True  # whether all slots have equally many rows in the fragment
        self._set_aside: list[EpisodeSummary] = []  # the episodes up to and including the latest crash
        self._crash_rewards: dict[int, float] = {}  # by slot, until the step that crashed has been recorded
        self._inference_seconds = 0.0

    def seen(self) -> Seen:
        kind = "compiled" if self._adapted[0].is_compiled else self.kind
        spaces = [{DEFAULT_POLICY: PolicySpaces(*own)} for own in self._envs.spaces()]
        return Seen(spaces, None, kind, texts=tuple(self._texts.first.items()))

    def _reset(self, slot: int, seed: int) -> None:
        self._envs.reset(slot, seed)
        self._crash_rewards.pop(slot, None)
        self._rollout.drop_episode(slot)
        self.actor.begin_episode(slot)

    def _episode_length(self, slot: int) -> int:
        return self._envs.progress(slot)[0]

    def load_weights(self, snapshots: Mapping[str, Snapshot]) -> Any:
        return self.actor.load(snapshots[DEFAULT_POLICY].parameters)

    def sample(self, weights: Any, snapshots: Mapping[str, Snapshot], steps: int) -> Sample:
        actor, envs, restarts_before, started = self.actor, self._envs, self._owner.restarts, perf_counter()
        actor.begin(weights, snapshots[DEFAULT_POLICY])
        self._inference_seconds = 0.0
        rows, finished = self._fill(steps), self._take_finished()
        try:
            records, rewards, endings, spans, truncated = self._rollout.close_fragment(rows)
        except NotFiniteError as error:
            envs.inspect(error.slot)
            raise
        finals = np.array(truncated) if truncated else self._no_observations
        fragment = Fragment(records, rewards, endings, spans, finals, actor.last_observations(), actor.new_moments())
        if self._notes:
            fragment = self._notes.applied_to(fragment, spans[:, 0])
        if self._durations:
            fragment = fragment._replace(durations=self._durations.take(spans[:, 0]))
        restarts, seconds = self._owner.restarts - restarts_before, perf_counter() - started
        return Sample({DEFAULT_POLICY: fragment}, rows, finished, restarts, seconds, self._inference_seconds, rows)

    def _fill(self, steps: int) -> int:
        """Returns the fragment's rows."""
        self._is_even = self._settings.batch_mode == "truncate_episodes"
        self._advance(0, self._slots, 0, steps)
        return steps * self._slots if self._is_even else self.complete_all(steps)

    def _take_finished(self) -> list[EpisodeSummary]:
        return self._with_set_aside(self._envs.take_finished())

    def _with_set_aside(self, whole: list[EpisodeSummary]) -> list[EpisodeSummary]:
        """All episodes since the last call, given those that have ended since the latest crash."""
        if whole:
            lowest = min(episode.total_reward for episode in whole)
            self._lowest_returns[DEFAULT_POLICY] = min(lowest, self._lowest_returns.get(DEFAULT_POLICY, 0.0))
        if not self._set_aside:
            return whole
        earlier, self._set_aside = self._set_aside, []
        return earlier + whole

    def _take_whole_before_crash(self) -> list[EpisodeSummary]:
        return self._envs.take_finished()

    def _note_crash(self, slot: int) -> None:
        """A vector env does not say which of its episodes raised. All end, and the lowest counts as the crashed one."""
        if not self._counts_crashes:
            return
        self._set_aside = self._with_set_aside(self._take_whole_before_crash())
        slots = range(self._slots) if self._env_count < self._slots else [slot]
        under_way = []
        for index in slots:
            if index not in self._crash_rewards and not self._rollout.cursors[index, IS_IDLE]:
                length, total_reward = self._envs.progress(index)
                under_way.append((total_reward, length))
                self._crash_rewards[index] = crash_reward(total_reward, self._lowest_returns.get(DEFAULT_POLICY, 0.0))
        total_reward, length = min(under_way, default=(0.0, 0))
        self._set_aside.append(EpisodeSummary(total_reward, length, crashed=True))

    def _end_with_crash(self, slot: int, reward: float) -> None:
        """The learner sees the action that crashed the env as one that ends the episode badly."""
        self._envs.rewards[slot] = reward
        self._rollout.end_episode(slot, TERMINATED, None)

    def complete_all(self, steps: int) -> int:
        return sum(self._complete(slot, steps) for slot in range(self._slots))

    def _complete(self, slot: int, steps: int) -> int:
        """Returns its rows."""
        while (rows := self._rollout.rows(slot)) < steps:  # a broken episode was dropped
            self._advance(slot, slot + 1, rows, steps - rows)
        while self._settings.batch_mode == "complete_episodes" and (length := self._envs.progress(slot)[0]):
            self._require_to_end(length)
            self._advance(slot, slot + 1, self._rollout.rows(slot), STRETCH, until_episode_ends=True)
        return self._rollout.rows(slot)

    def evaluate(
        self, weights: Any, snapshots: Mapping[str, Snapshot], number: int, quota: Quota
    ) -> list[EpisodeSummary]:
        self.streams.seed(number)
        self._rollout.clear()
        self._rollout.drifts[:] = 0
        self._set_aside = []
        with self.streams.global_random:
            self._reset(0, self.streams.env_seed(0))
            self.actor.begin(weights, snapshots[DEFAULT_POLICY])
            finished, steps = self._with_set_aside([]), 0
            while not quota.is_met(len(finished), steps):
                self._rollout.clear()
                self._advance(0, 1, 0, STRETCH, until_episode_ends=True)
                for episode in self._take_finished():
                    finished.append(episode)
                    steps += episode.length
        return self._evaluated(finished, quota)

    def _advance(self, first: int, last: int, start: int, steps: int, until_episode_ends: bool = False) -> None:
        """The hot loop, for slots that each have `start` rows."""
        actor, envs, rollout = self.actor, self._envs, self._rollout
        act, chosen, inference_seconds = actor.prepare(first, last, start + steps), rollout.chosen[first:last], 0.0
        if self._recipe.explore:
            self._draw_noise(first, last, start, steps)
        for step in range(steps):
            before = perf_counter()
            while (suspect := act()) != ALL_WELL:
                envs.inspect(suspect)
            inference_seconds += perf_counter() - before
            endings = envs.step(first, last, chosen)
            if actor.needs_rewards:
                actor.note_rewards(first, last)
            if endings:
                self._note_endings(endings, steps - step - 1)
                if until_episode_ends:
                    break
        self._inference_seconds += inference_seconds

    def _draw_noise(self, first: int, last: int, start: int, steps: int) -> None:
        self._rollout.draw_noise(first, last, start, steps, self._rng)

    def _note_endings(self, endings: Sequence[Ending], steps_left: int) -> None:
        actor, rollout = self.actor, self._rollout
        dropped: dict[int, None] = {}
        for slot, how, final in endings:
            if how == BROKEN:
                reward = self._crash_rewards.pop(slot, 0.0)
                if not self._learns_from_crashes:
                    rollout.drop_episode(slot)
                    dropped[slot] = None
                    self._is_even = False
                elif rollout.has_open_row(slot):  # else it was a reset that raised
                    self._end_with_crash(slot, reward)
            elif how != CONTINUES:
                rollout.end_episode(slot, how, None if final is None else actor.as_recorded(slot, final))
            actor.begin_episode(slot)
        if self._recipe.explore:
            for slot in dropped:
                rollout.draw_noise(slot, slot + 1, rollout.rows(slot), steps_left, self._rng)

    def save(self) -> State:
        return super().save() | ({} if self._recipe.is_evaluation else {"drifts": self._rollout.drifts.copy()})

    def _save_between_episodes(self) -> Any:
        return self._envs.save_between_episodes(0)

    def _load_between_episodes(self, saved: Any) -> None:
        self._envs.load_between_episodes(0, saved)

    def _checksum(self, slot: int) -> str:
        return f"{self.actor.checksum(slot)} {self._envs.progress(slot)[1].hex()}"

    def _save_slot(self, slot: int) -> State:
        ours = {"actions": self._rollout.played(slot), "memory": self.actor.save_memory(slot)}
        return self._envs.save(slot) | ours | {"checksum": self._checksum(slot)}

    def _can_restore(self, saved: State) -> bool:
        return "drifts" in saved

    def _restore(self, saved: State) -> None:
        super()._restore(saved)
        self._rollout.drifts[:] = saved["drifts"]

    def _restore_slot(self, slot: int, saved: State) -> str:
        if "vector" in saved:
            return "it was a vector env's"
        before_step = functools.partial(self._before_replay, slot)
        if problem := self._envs.load(slot, saved, self.streams.global_random, before_step):
            return problem
        self._rollout.set_played(slot, saved["actions"])
        if saved.get("memory") is not None:  # older weights made it, so replaying cannot
            self.actor.load_memory(slot, saved["memory"])
        return "" if self._checksum(slot) == saved["checksum"] else DIFFERS

    def _before_replay(self, slot: int) -> None:
        self._watchdog.feed()
        self.actor.fold_observation(slot)
