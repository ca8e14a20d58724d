"""The part of an iteration that samples and learns."""

from collections.abc import Mapping
from time import perf_counter
from typing import Any

from covey.common.errors import DivergenceError
from covey.envs.batch.protocol import EpisodeSummary
from covey.rl.algorithm import PolicyTrainer
from covey.rl.data import moments
from covey.rl.data.fragment import Fragment, Sample, Sampled
from covey.rl.iteration import Counters, Iteration, SeatCounts
from covey.rl.sampling.group import WorkerGroup
from covey.rl.sampling.recipe import Snapshot
from covey.rl.sampling.sampler import Sampler
from covey.rl.settings import Settings


class Training:
    """It adds what it does to `counters`, `seats` and `iteration`. `policies` are those that learn.

    `pending` holds the batch, if any, that has been sampled but not yet learned from.
    """

    def __init__(
        self,
        settings: Settings,
        sampler: Sampler,
        counters: Counters,
        seats: SeatCounts,
        iteration: Iteration,
        policies: Mapping[str, PolicyTrainer[Any, Any]],
        pending: list[Sampled],
    ) -> None:
        self._settings, self._sampler, self._policies, self._pending = settings, sampler, policies, pending
        self._counters, self._seats, self._iteration = counters, seats, iteration
        self._counts_agents = settings.multiagent.count_steps_by == "agent_steps"
        self._clock = counters.agent_steps if self._counts_agents else counters.env_steps
        self._least_batch_steps, self._learner = settings.least_batch_steps, ""
        self._waited = self._worked = self._inferred = 0.0

    def run(self, snapshots: dict[str, Snapshot]) -> None:
        """The snapshots of policies that do not learn serve throughout."""
        settings, started, group = self._settings, perf_counter(), None
        if settings.learns_from_data:
            take = self._draw_batch
        elif self._sampler.overlaps:
            take = self._take_batch_while_learning
        else:
            take, group = self._take_batch, self._sampler.sampling.only_group
        has_rounds = group and group.lone_compiled_worker and any(one.has_rounds for one in self._policies.values())
        epochs = [policy.epoch_steps for policy in self._policies.values()]
        epoch = max(epochs, default=0) * (len(epochs) if self._counts_agents else 1)
        goal = self._clock + max(settings.least_iteration_steps, epoch)
        deadline = started + (settings.min_time_s_per_iteration or 0)
        try:
            if not self._sampler.overlaps:  # a checkpoint may be from a run that did
                self._learn_from_pending()
            while self._clock < goal or perf_counter() < deadline:
                if not (group and has_rounds and self._take_rounds(group, goal - self._clock)):
                    take(snapshots)
            for name, policy in self._policies.items():
                self._learner = name
                policy.learner.require_sound()
        except DivergenceError as error:
            who = f"The policy {self._learner!r}" if len(snapshots) > 1 else "Training"
            raise DivergenceError(f"{who} diverged in iteration {self._counters.iterations + 1}: {error}") from None
        # Workers' own clocks overlap, so they only say how to divide the time that was waited here.
        inference, learning = (
            self._waited * self._inferred / (self._worked or 1),
            perf_counter() - started - self._waited,
        )
        self._iteration.seconds |= {"env": self._waited - inference, "inference": inference, "learning": learning}

    def _take_batch(self, snapshots: dict[str, Snapshot]) -> None:
        """Some algorithms take one for every env step, so each line here counts."""
        clock, agent_steps, started, lacking = self._clock, self._counters.agent_steps, perf_counter(), 0
        fragments: dict[str, list[Fragment]] = {name: [] for name in self._policies}
        while self._clock - clock + lacking < self._least_batch_steps:
            for name, policy in self._policies.items():
                snapshots[name] = policy.snapshot(clock)
            lacking += self._receive(self._sampler.sample_round(snapshots), fragments)
        self._waited += perf_counter() - started
        self._learn(fragments, clock, self._clock - clock, agent_steps)
        self._counters.batches += 1

    def _take_batch_while_learning(self, snapshots: dict[str, Snapshot]) -> None:
        """Workers sample with version n, while the batch of version n - 1 makes version n + 1."""
        clock, started = self._clock, perf_counter()
        for name, policy in self._policies.items():
            snapshots[name] = policy.snapshot(clock)
        self._sampler.start_batch(snapshots)
        self._waited += perf_counter() - started
        self._learn_from_pending()
        fragments: dict[str, list[Fragment]] = {name: [] for name in self._policies}
        started = perf_counter()
        self._receive(self._sampler.finish_batch(), fragments)
        self._pending.append(Sampled(fragments, self._clock - clock))
        self._waited += perf_counter() - started
        self._counters.batches += 1

    def _learn_from_pending(self) -> None:
        if self._pending:
            clock, (earlier, steps) = self._clock, self._pending.pop()
            steps_before = max(0, clock - steps)
            # The batch that waited is taken to have had as many agents at a step as the run has had on average.
            self._learn(earlier, steps_before, steps, self._counters.agent_steps * steps_before // max(1, clock))

    def _draw_batch(self, snapshots: dict[str, Snapshot]) -> None:
        """Policies draw from their data sets themselves, and each row counts as a step."""
        rows = self._settings.train_batch_size
        self._learn({name: [] for name in self._policies}, self._clock, rows, self._counters.agent_steps)
        self._count_steps(rows, rows * len(self._policies))
        self._counters.batches += 1

    def _learn(
        self, fragments: Mapping[str, list[Fragment]], steps_before: int, steps: int, agent_steps_before: int
    ) -> None:
        for name, policy in self._policies.items():
            if name in fragments:
                self._learner, policy.agent_steps_before = name, agent_steps_before
                policy.learn(fragments[name], steps_before, steps)

    def _receive(self, samples: list[Sample], fragments: dict[str, list[Fragment]]) -> int:
        """Returns how many of the steps that were asked for they lack."""
        lacking = 0
        for sample in samples:
            for name, fragment in sample.fragments.items():
                fragments[name].append(fragment)
                if fragment.moments is not None:
                    policy = self._policies[name]
                    policy.filter_moments = moments.merged(policy.filter_moments, fragment.moments)
                if fragment.durations is not None:
                    self._policies[name].horizon_watch.observe(fragment.durations)
            self._count_steps(sample.env_steps, sample.agent_steps)
            lacking += sample.lacking
            self._worked += sample.seconds
            self._inferred += sample.inference_seconds
            if sample.seats:
                self._seats.add(sample.seats)
            if sample.episodes or sample.restarts:
                self._count_episodes(sample.episodes, sample.restarts)
        return lacking

    def _take_rounds(self, group: WorkerGroup, wanted_steps: int) -> bool:
        (policy,) = self._policies.values()
        with group.kept_ready():
            rounds = policy.learn_in_rounds(group.lone_compiled_worker, self._clock, wanted_steps)
        if rounds:
            self._counters.batches += rounds.batches
            self._count_steps(rounds.steps, rounds.steps)
            self._count_episodes(rounds.episodes, rounds.restarts)
            self._waited += rounds.sampling_seconds
            self._worked += rounds.sampling_seconds
            self._inferred += rounds.inference_seconds
        return bool(rounds)

    def _count_steps(self, env_steps: int, agent_steps: int) -> None:
        self._clock += agent_steps if self._counts_agents else env_steps
        self._counters.env_steps += env_steps
        self._counters.agent_steps += agent_steps
        self._iteration.env_steps += env_steps
        self._iteration.agent_steps += agent_steps

    def _count_episodes(self, episodes: list[EpisodeSummary], restarts: int) -> None:
        self._iteration.episodes += episodes
        self._iteration.restarts += restarts
        self._counters.episodes += len(episodes)
        self._counters.restarts += restarts
        for policy in self._policies.values():
            if policy.steering:
                is_learning = policy.steps_trained > 0 and self._clock >= policy.held_until
                policy.steering.note_training(episodes, self._clock - policy.held_until if is_learning else None)
