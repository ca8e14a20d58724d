"""Hands many rounds at once to compiled code, where a lone worker's envs are compiled too."""

from time import perf_counter

import numpy as np

from covey.array.cpu.backend import CpuProgram
from covey.array.cpu.calls import Call, Calls
from covey.common.arrays import Doubles
from covey.rl.algorithm import Rounds
from covey.rl.data.replay_buffer import ReplayBuffer
from covey.rl.kernels import rounds
from covey.rl.kernels.rounds import DIVERGED, EXPLORES, IS_SAMPLED, LEARNING_TICKS, ROUND, STEPS, TICKS, UPDATED
from covey.rl.off_policy.learner import ReplayLearner
from covey.rl.sampling.compiled_worker import CompiledWorker, Pace
from covey.rl.sampling.recipe import Snapshot


class CompiledRounds:
    """They compute what the same rounds would one at a time. Each takes `steps` in each of the worker's envs."""

    def __init__(self, worker: CompiledWorker, steps: int, explores: bool) -> None:
        self.worker, self._steps, self.pace, self._calls = worker, steps, Pace(), Calls()
        slots, _, width = worker.actor.rollout.records.shape
        self.rows = rows = slots * steps
        spans = np.zeros((slots, 3), np.int64)
        self._fragment = np.zeros((rows, width), np.float32), np.zeros(rows), np.zeros(rows, np.uint8), spans
        self._addresses, self._progress = np.zeros(rounds.BLEND + 1, np.int64), np.zeros(TICKS + 1, np.int64)
        self._progress[[STEPS, EXPLORES]] = steps, explores
        self.filter_moments = worker.actor.moments[2]

    def take_updates(self) -> int:
        count, self._progress[UPDATED] = int(self._progress[UPDATED]), 0
        return count

    def run(
        self,
        plan: Doubles,
        snapshot: Snapshot,
        buffer: ReplayBuffer,
        learner: ReplayLearner,
        tau: float,
        rng: np.random.Generator,
    ) -> Rounds:
        worker, actor, progress, started = self.worker, self.worker.actor, self._progress, perf_counter()
        rollout, restarts = actor.rollout, worker.restarts
        actor.begin(actor.load(snapshot.parameters), snapshot)
        slots = len(rollout.cursors)
        advance = worker.advance_call(0, slots, self._steps, len(plan) * self.rows)
        close = rollout.closing_call(len(plan) * self._steps, *self._fragment)
        add = buffer.adding_call(slots, *self._fragment, worker.truncated, worker.observations)
        draw, reprioritise = buffer.drawing_calls(self.filter_moments if actor.has_filter else None)
        step, blend = learner.step_on(buffer.batch), learner.target_program(tau)
        assert isinstance(blend, CpuProgram)
        calls = advance, worker.collect_call(), close, add, draw, step.call, reprioritise, blend.call
        self._addresses[:] = [call.address if call else 0 for call in calls]
        sampling = worker.progress, actor.limits, actor.moments, rollout.records, rollout.chosen, worker.streams.rng
        learning = buffer.uniforms, buffer.numbers, learner.controls.rates, learner.noise.reshape(-1), rng
        run = Call.of(rounds.run, progress, self._addresses, plan, *sampling, *learning)
        progress[[ROUND, IS_SAMPLED, LEARNING_TICKS, TICKS]] = 0
        with learner.threads.timed(len(plan)):
            while (status := worker.run(run, advance, 0)) is None:
                worker.complete_all(self._steps)
                progress[IS_SAMPLED] = True
        if status == DIVERGED:
            step()  # it fails again, and says why
        rollout.note_closed()
        actor.forget_exploration()
        seconds = perf_counter() - started
        self.pace.note(len(plan), seconds)
        sampled = seconds * max(0.0, 1 - int(progress[LEARNING_TICKS]) / max(1, int(progress[TICKS])))
        episodes, restarted = worker.take_summaries(), worker.restarts - restarts
        return Rounds(len(plan), len(plan) * self.rows, episodes, restarted, sampled, sampled * worker.inference_share)
