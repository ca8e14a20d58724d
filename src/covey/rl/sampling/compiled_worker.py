"""A worker whose whole sampling loop is compiled, with the envs in it. It computes what the plain loop would."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from covey.array.cpu.calls import Call, Calls
from covey.common.arrays import Array, Floats
from covey.envs.batch.compiled_batch import LENGTH, CompiledBatch
from covey.envs.batch.episodes import EpisodeObserver
from covey.envs.batch.protocol import EpisodeSummary
from covey.rl.data import moments
from covey.rl.kernels import env_steps
from covey.rl.kernels.acting import EARLIER_STEPS, ENDING, EPISODE_START, FIRST_STEP
from covey.rl.kernels.env_steps import ACTING, FINISHED, FIRST, INFERENCE_TICKS, SLOT, STEPS_LEFT, TICKS, TRUNCATIONS
from covey.rl.sampling.single_agent_worker import SingleAgentWorker
from covey.store.state import State

CALL_SECONDS = 0.03  # about how long compiled code runs before Ctrl-C and the watchdog get their turn


class Pace:
    """How many steps or rounds to take in one call."""

    def __init__(self) -> None:
        self.count = 1

    def note(self, count: int, seconds: float) -> None:
        self.count = max(1, min(8 * self.count, int(count * CALL_SECONDS / max(seconds, 1e-9))))


class CompiledWorker(SingleAgentWorker):
    is_compiled = True
    _envs: CompiledBatch

    def _new_batch(self) -> CompiledBatch:
        return CompiledBatch(self._adapted, self._owner)

    def _connect(self, observers: list[EpisodeObserver]) -> None:
        super()._connect(observers)
        core, description = self._envs.core, self._description
        actions = core.action.action_table(description.normalize_actions, description.clip_actions)
        self._tables = actions, core.observation.observation_table(), self._envs.info_table
        is_filtered = self.actor.has_filter and not self._settings.keeps_raw_observations
        self._of_filter = self.actor.moments[0] if is_filtered else moments.empty(0), description.observation_clip
        self.progress, self._calls, self._pace = np.zeros(TRUNCATIONS + 1, np.int64), Calls(), Pace()
        width, tallies = self._envs.observations.shape[1], self._envs.tallies.shape[1]
        self._finals: Array = np.zeros((self._slots, 0, width), np.float32)
        self._ended: Array = np.zeros((self._slots, 0, tallies))
        self.truncated, self._finished = np.zeros((0, width), np.float32), np.zeros((0, tallies))

    def _make_room(self, rows: int, episodes: int) -> None:
        """For so many rows in each slot, and episodes in all."""
        if (lacking := rows - self._finals.shape[1]) > 0:
            self._finals, self._ended = (np.pad(a, ((0, 0), (0, lacking), (0, 0))) for a in (self._finals, self._ended))
            self.truncated = np.zeros((self._slots * rows, self._finals.shape[2]), np.float32)
        if (episodes := max(episodes, self._slots * rows)) > len(self._finished):
            self._finished = np.zeros((episodes, self._ended.shape[2]))

    def advance_call(self, first: int, last: int, rows: int, episodes: int = 0) -> Call:
        """It steps those slots as often as `progress` says, and has room for `rows` in each."""
        envs, rollout, act = self._envs, self._rollout, self.actor.prepare(first, last, rows)
        self._make_room(rollout.records.shape[1], episodes)
        envs.refresh()
        self.progress[FIRST : TICKS + 1] = first, last, 0, ACTING, False, 0, 0
        of_envs = envs.addresses, *self._tables, envs.tallies, envs.observations, envs.rewards
        of_rollout = rollout.chosen, rollout.cursors, rollout.outcomes, self.actor.digests
        of_endings = *self._of_filter, self._finals, self._ended
        return self._calls.of(env_steps.advance, self.progress, act, *of_envs, *of_rollout, *of_endings)

    def collect_call(self) -> Call:
        arrays = (
            self._rollout.cursors,
            self._rollout.outcomes,
            self._finals,
            self._ended,
            self.truncated,
            self._finished,
        )
        return self._calls.of(env_steps.collect, self.progress, *arrays)

    def _advance(self, first: int, last: int, start: int, steps: int, until_episode_ends: bool = False) -> None:
        advance, progress, started = self.advance_call(first, last, start + steps), self.progress, perf_counter()
        progress[env_steps.STOPS_AT_END], episodes = until_episode_ends, self._envs.episodes_begun(first)
        if self._recipe.explore:
            self._rollout.draw_noise(first, last, start, steps, self._rng)
        while steps and not (until_episode_ends and self._envs.episodes_begun(first) > episodes):
            progress[STEPS_LEFT] = count = min(steps, self._pace.count)
            steps, before = steps - count, perf_counter()
            self.run(advance, advance, steps)
            self._pace.note(count, perf_counter() - before)
        self._inference_seconds += (perf_counter() - started) * self.inference_share

    @property
    def inference_share(self) -> float:
        return min(1.0, int(self.progress[INFERENCE_TICKS]) / max(1, int(self.progress[TICKS])))

    @property
    def observations(self) -> Floats:
        return self._envs.observations

    @property
    def restarts(self) -> int:
        return self._owner.restarts

    def run(self, first_call: Callable[[], int], advance: Call, later_steps: int) -> int | None:
        """Returns what `first_call` does, which is `advance` or calls it. If that stops, it is finished instead."""
        attempt, progress = first_call, self.progress
        self._watchdog.feed()
        while True:
            try:
                status = attempt()
            except Exception as error:
                with self.streams.global_random:  # a constructor may draw from it
                    endings = self._envs.recover(int(progress[SLOT]), error)
                self._note_endings(endings, int(progress[STEPS_LEFT]) - 1 + later_steps)
                progress[SLOT] += 1
                progress[STEPS_LEFT] = 1 if progress[env_steps.STOPS_AT_END] else progress[STEPS_LEFT]
            else:
                if status == env_steps.BAD_VALUE:
                    raise self._envs.bad_value(int(progress[SLOT]))
                if status < 0:
                    return status if attempt is first_call else None
                self._envs.inspect(status)
            attempt = advance

    def complete_all(self, steps: int) -> int:
        """`progress` is left as it was, for whoever goes on with all slots."""
        kept = self.progress[: SLOT + 1].copy()
        rows, self.progress[: SLOT + 1] = super().complete_all(steps), kept
        return rows

    def _take_finished(self) -> list[EpisodeSummary]:
        self.collect_call()()
        if count := self.progress[TRUNCATIONS]:
            self._rollout.set_truncated(self.truncated[:count])
        return self.take_summaries()

    def take_summaries(self) -> list[EpisodeSummary]:
        return self._with_set_aside(self._take_collected())

    def _take_collected(self) -> list[EpisodeSummary]:
        count, self.progress[FINISHED] = self.progress[FINISHED], 0
        return self._summaries(self._finished[:count]) if count else []

    def _summaries(self, tallies: Array) -> list[EpisodeSummary]:
        """Tallies that were cleared stand for a crash, or for an episode that has been set aside."""
        return self._envs.summaries(tallies[tallies[:, LENGTH] > 0])

    def _take_whole_before_crash(self) -> list[EpisodeSummary]:
        episodes = self._take_collected()
        for slot, start in enumerate(self._rollout.cursors[:, EPISODE_START]):
            rows = np.flatnonzero(self._rollout.outcomes[slot, :start, ENDING])
            episodes += self._summaries(self._ended[slot, rows])
            self._ended[slot, rows] = 0
        return episodes

    def _end_with_crash(self, slot: int, reward: float) -> None:
        super()._end_with_crash(slot, reward)
        self._ended[slot, self._rollout.rows(slot) - 1] = 0

    def _save_slot(self, slot: int) -> State:
        return super()._save_slot(slot) | {"digest": f"{self.actor.digests[slot]:x}"}

    def _restore_slot(self, slot: int, saved: Any) -> str:
        if "copy" not in saved:
            return super()._restore_slot(slot, saved)
        if problem := self._envs.load(slot, saved, self.streams.global_random, lambda: None):
            return problem
        if saved["actions"] is not None:
            self._rollout.set_played(slot, saved["actions"])
        self._rollout.cursors[slot, [EARLIER_STEPS, FIRST_STEP]] = self._envs.progress(slot)[0]
        self.actor.digests[slot] = int(saved["digest"], 16)
        return ""
