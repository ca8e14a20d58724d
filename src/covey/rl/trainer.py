"""The one training loop. `Trainer.iterate` is an iteration of any algorithm, top to bottom."""

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Collection
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from covey.array.cpu.kernel_cache import ensure_compiled, load_kernels
from covey.common.errors import ConfigError, CoveyError
from covey.common.notices import notify
from covey.envs import provenance
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.spaces import SpaceData
from covey.rl import checkpoint
from covey.rl.agents.lineup import Lineup, Seating
from covey.rl.algorithm import AlgorithmSpec, PolicyTrainer
from covey.rl.checkpoint import Stored
from covey.rl.data.fragment import DEFAULT_POLICY, Sampled
from covey.rl.estimates.episodes import RANKING_STEPS, LoggedEpisodes
from covey.rl.estimates.figures import Estimates
from covey.rl.iteration import (
    AgentsReport,
    Counters,
    Iteration,
    PolicyReport,
    SeatCounts,
    loaded_episodes,
    stored_episodes,
)
from covey.rl.kernels import ACTING
from covey.rl.offline.source import DataSource
from covey.rl.policy.policy import Policy
from covey.rl.restoring import point_out_new_spaces, restored_policies
from covey.rl.sampling.recipe import Snapshot
from covey.rl.sampling.resources import Resources
from covey.rl.sampling.sampler import Sampler
from covey.rl.self_play import SelfPlay
from covey.rl.settings import Settings
from covey.rl.streams import Purpose, stream
from covey.rl.training import Training
from covey.rl.warm_start.start import warm_start
from covey.store.state import State

LONG_EPISODE = 1000  # steps. Many healthy envs take up to so many for one
MANY_CLIENTS = 100  # stands for the number of envs, where HTTP clients decide that


class Trainer:
    """Starts from what is `stored`, which needs no env, or else afresh, with the spaces of its workers' envs."""

    def __init__(
        self, spec: AlgorithmSpec, settings: Settings, resources: Resources, stored: Stored | None = None
    ) -> None:
        self.spec, self.settings, self._resources = spec, settings, resources
        self.sampler, self.counters = Sampler(settings, resources, spec.describe_policy), Counters()
        self._recent: collections.deque[EpisodeSummary] = collections.deque(
            maxlen=settings.metrics_num_episodes_for_smoothing
        )
        self.acting_rng = np.random.default_rng(stream(settings.seed, Purpose.ACTING))
        self.last_evaluation: list[EpisodeSummary] | None = None
        self.policies: dict[str, PolicyTrainer[Any, Any]] = {}
        self.seats, self._lineup = SeatCounts(), Lineup(settings.multiagent)
        self._self_play: SelfPlay | None = None
        self._pending: list[Sampled] = []
        self._provenance: provenance.Provenance = {}
        self._for_ranking: LoggedEpisodes | None = None
        if stored:
            self.load(stored)
            return
        ensure_compiled(ACTING, *spec.kernels)  # together, which is faster than one after the other
        try:
            self._begin_self_play(None)
            self._line_up()
            self.start_workers()
            if settings.data_set is not None or settings.warm_start is not None:
                self._line_up()
                self._read_data()
            if settings.warm_start is not None:
                lineup = dataclasses.replace(self._lineup, mapping=None)
                self.sampler.release_env()  # a teacher plays on an env of its own
                warm_start(settings, lineup, self._seating(lineup), self._learning, self.policy)
            if settings.correct is not None:  # it is the rule already, and only its critic has to catch up
                for policy in self.policies.values():
                    policy.start_from(policy.learner.get_weights(), policy.filter_moments)
        except BaseException:
            self.sampler.close()
            raise

    @property
    def _learning(self) -> dict[str, PolicyTrainer[Any, Any]]:
        return {name: policy for name, policy in self.policies.items() if name in self._lineup.trained}

    @property
    def _data_source(self) -> DataSource:
        known = (policy.description.log_format for policy in self.policies.values())
        return DataSource(self.settings, next(known, None))

    def _seating(self, lineup: Lineup) -> Seating | None:
        """Which policy plays each agent, or None for a Gymnasium env."""
        if self.settings.env is None:
            return self._data_source.seating(lineup)
        return Seating(lineup, cast, self.settings.action_mask_key) if (cast := self.sampler.cast) else None

    def _read_data(self) -> None:
        lacking = {name: policy for name, policy in self._learning.items() if policy.needs_data}
        if lacking:
            lineup = dataclasses.replace(self._lineup, mapping=None)  # in self-play, a log has no past versions
            DataSource(self.settings).supply(lacking, self._seating(lineup))

    def _begin_self_play(self, state: State | None) -> None:
        own = self.settings.multiagent
        self._self_play = own.self_play and SelfPlay(own.self_play, next(iter(own.roles), DEFAULT_POLICY))
        if self._self_play and state:
            self._self_play.load(state, self.policies[self._self_play.policy].description)

    def use_envs_of(self, settings: Settings, resources: Resources) -> None:
        """`settings` differ only in code, such as the env's, that was not at hand when a checkpoint was loaded."""
        saved = self.sampler.save()
        self.sampler.close()
        self.settings, self._resources = settings, resources
        for policy in self.policies.values():
            policy.resources = dataclasses.replace(policy.resources, shares_critics=resources.shares_critics)
        earlier, self.sampler = self.sampler, Sampler(settings, resources, self.spec.describe_policy)
        self.sampler.evaluation_crashes = earlier.evaluation_crashes
        self.sampler.load(saved, self.counters.batches)
        self._begin_self_play(self._self_play.save() if self._self_play else None)
        self._line_up(is_forced=True)

    def adopt(self, settings: Settings, removed: Collection[str] = ()) -> None:
        """`settings` differ only in their policies and mapping. If they cannot be used, nothing changes."""
        before = self.settings, self.policies
        self.settings, self.policies = settings, {k: v for k, v in self.policies.items() if k not in removed}
        try:
            self._line_up(is_forced=True)
            self._follow_envs()
        except CoveyError:
            self.settings, self.policies = before
            self._line_up(is_forced=True)
            raise
        for batch, name in itertools.product(self._pending, removed):
            batch.fragments.pop(name, None)

    def start_workers(self) -> None:
        if self.settings.env is not None or not self.settings.learns_from_data:
            self.sampler.sampling  # noqa: B018 (starting them shows the spaces)
        elif not self.sampler.descriptions:
            for name, spaces in self._data_source.networks(self._lineup).items():
                self.sampler.descriptions[name] = self.spec.describe_policy(self.settings.of_policy(name), spaces)
        self._follow_envs()

    def _line_up(self, is_forced: bool = False) -> None:
        """Tell the workers which policies there are and which of them learn, if that has changed."""
        own = self.settings.multiagent
        known = {name: policy.description.spaces for name, policy in self.policies.items()}
        lineup = Lineup(own, known, frozenset(filter(own.is_trained, known)))
        lineup = self._self_play.in_lineup(lineup) if self._self_play else lineup
        before, self._lineup = self._lineup, lineup
        if is_forced or any(
            getattr(lineup, part) != getattr(before, part) for part in ("known", "trained", "versions")
        ):
            self.sampler.adopt(self.settings, lineup)

    def _follow_envs(self) -> None:
        """Workers fit actions to their env's bounds, which need not be a checkpoint's. A policy must do the same."""
        if (now := self.sampler.provenance) and now is not self._provenance:
            if text := provenance.changes(self._provenance, now):
                notify(text)
            self._provenance = now
        for name, seen in self.sampler.descriptions.items():
            if not (policy := self.policies.get(name)):
                if self.settings.learner_makes_env:
                    self.sampler.release_env()
                self.policies[name] = self.spec.new_trainer(self.settings.of_policy(name), seen, self._resources)
            elif seen is not policy.description:
                policy.description.require_same_policy(seen)
                if point_out_new_spaces(policy.description, seen):
                    policy.follow(seen)
                policy.description = seen

    @property
    def steps(self) -> int:
        """The steps sampled so far, in the unit that training options count in."""
        counts_agents = self.settings.multiagent.count_steps_by == "agent_steps"
        return self.counters.agent_steps if counts_agents else self.counters.env_steps

    def _prepare(self) -> None:
        if self._self_play:
            self._self_play.grow(self.counters.iterations, self.policies[self._self_play.policy], self.steps)
        self._line_up()

    @property
    def evaluates_next(self) -> bool:
        interval = self.settings.evaluation_interval
        return bool(interval and (self.counters.iterations + 1) % interval == 0)

    @property
    def estimates_next(self) -> bool:
        interval = self.settings.estimates_every
        return bool(interval and (self.counters.iterations + 1) % interval == 0)

    def iterate(self, may_evaluate: bool = True) -> Iteration:
        ensure_compiled(ACTING, *self.spec.kernels)
        load_kernels(ACTING, *self.spec.kernels)  # now, or the first iteration would count it as learning
        settings, iteration, evaluates = self.settings, Iteration(), self.evaluates_next and may_evaluate
        try:
            self.start_workers()
            self._prepare()
            self._read_data()
            learning = self._learning
            trained_before = {name: policy.steps_trained for name, policy in learning.items()}
            if not learning:
                notify("No policy is among policies_to_train, so nothing learns.")
            if evaluates and settings.evaluation_parallel_to_training:
                self._start_evaluation()  # of the weights as they are now, wherever and whenever it runs
            self._resources.helpers.cpus = self.sampler.learning_cpus(evaluates)
            is_brief = learning and all(policy.learns_briefly for policy in learning.values())
            training = Training(settings, self.sampler, self.counters, self.seats, iteration, learning, self._pending)
            with self.sampler.kept_ready() if is_brief else contextlib.nullcontext():
                training.run(self.snapshots())
            trained = perf_counter()
            if evaluates:
                if not settings.evaluation_parallel_to_training:
                    self._start_evaluation()
                iteration.evaluation = self._finish_evaluation()
                for policy in learning.values():
                    if policy.steering:
                        policy.steering.note_evaluation(iteration.evaluation)
            if self_play := self._self_play:
                self_play.rate(self.counters.iterations + 1, self.sampler, self.snapshots()[self_play.policy])
            if self.estimates_next:
                iteration.estimates = self.estimate()
            if evaluates or self_play or iteration.estimates:
                iteration.seconds["evaluation"] = perf_counter() - trained
        except BaseException:
            self._abandon_workers()
            raise
        self.counters.iterations += 1
        self._complete_report(iteration, trained_before)
        self._point_out_endless_episodes()
        return iteration

    def estimate(self) -> Estimates:
        self._read_data()
        if len(self.policies) > 1:
            raise ConfigError("A return is estimated from a log for one agent only. Evaluate these policies in an env.")
        ((name, own),) = self.policies.items()
        if self._for_ranking is None:
            log, low, high = DataSource(self.settings).episodes_for_estimates(own)
            self._for_ranking = LoggedEpisodes(log, own.description, low, high, RANKING_STEPS)
        found = self._for_ranking.estimate(self.policy(name))
        if not found.is_usable:
            notify(f"No return can be estimated: {found.obstacle}. The estimate's score is the log-likelihood.")
        return found

    def _complete_report(self, iteration: Iteration, trained_before: dict[str, int]) -> None:
        """`trained_before` has, for each policy that learns, the steps that it had trained on before this iteration."""
        self._recent.extend(iteration.episodes)
        iteration.recent_episodes = max(list(self._recent), iteration.episodes, key=len)
        iteration.crashes_in_all = self.counters.restarts + self.sampler.evaluation_crashes
        iteration.agents, iteration.env_kind = self.agents_report(), self.sampler.env_kind
        iteration.waiting_share = self.sampler.layout.waiting_share if self.sampler.layout else 0.0
        for name, before in trained_before.items():
            policy = self.policies[name]
            new = policy.steps_trained - before
            iteration.policies[name] = PolicyReport(policy.statistics(), policy.counts(), policy.steps_trained, new)

    def _point_out_endless_episodes(self) -> None:
        settings = self.settings
        has_had_time = self.counters.env_steps >= LONG_EPISODE * (
            MANY_CLIENTS if settings.has_clients else settings.envs
        )
        if has_had_time and not (self.counters.episodes or settings.learns_from_data):
            notify(
                f"No episode has ended in the first {self.counters.env_steps:,} steps, so the mean reward is NaN until "
                "one does. If this env's episodes never end, give them a length with environment(horizon=...).",
                topic="no episode",
            )

    def agents_report(self) -> AgentsReport | None:
        if not (agents := self.sampler.agents):
            return None
        names = [*self.settings.multiagent.roles, *self.policies, *map(self._lineup.shown_as, self._lineup.versions)]
        by_policy = {name: sum(self.seats.by_policy.get(name, {}).values()) for name in names}
        by_agent = self.seats.of_reported_agents(agents)
        scores = self._self_play.scores if self._self_play else {}
        return AgentsReport(by_policy, by_agent, scores, len(self._lineup.versions))

    def snapshots(self) -> dict[str, Snapshot]:
        snapshots = {name: policy.snapshot(self.steps) for name, policy in self.policies.items()}
        return snapshots | (self._self_play.snapshots if self._self_play else {})

    def evaluate(self) -> list[EpisodeSummary]:
        try:
            if self.settings.multiagent.roles.keys() - self.policies.keys() - set(self._scripts):
                self.start_workers()  # a checkpoint lacked some, whose spaces training's envs give
            self._prepare()
            self._start_evaluation()
            return self._finish_evaluation()
        except BaseException:
            self._abandon_workers()
            raise

    def _start_evaluation(self) -> None:
        self.sampler.start_evaluation(self.snapshots(), self.counters.evaluations)

    def _finish_evaluation(self) -> list[EpisodeSummary]:
        self.last_evaluation = self.sampler.finish_evaluation()
        self.counters.evaluations += 1
        return self.last_evaluation

    def _abandon_workers(self) -> None:
        """Close the workers, even in mid-step. New ones take over, on other episodes, if the caller goes on."""
        self.sampler.load({}, self.counters.batches + 1)

    @property
    def _scripts(self) -> list[str]:
        return [name for name, role in self.settings.multiagent.roles.items() if role.script]

    def spaces_for_script(self, name: str) -> tuple[SpaceData | None, SpaceData]:
        """The spaces of the first agent that a scripted policy is mapped to."""
        self.start_workers()
        assert self.sampler.cast is not None
        seating = Seating(self._lineup, self.sampler.cast, self.settings.action_mask_key)
        agent = (seating.agents_by_policy().get(name) or seating.agents)[0]
        observed, acted = seating.spaces_of(name, agent, self.sampler.cast.spaces[agent])
        return observed, acted or next(iter(self.policies.values())).description.action_space

    def policy(self, name: str) -> Policy:
        """A copy of a policy, which later training does not change."""
        self._follow_envs()
        own = self.policies[name]
        exploration = own.exploration(self.steps)
        return Policy(own.description, own.learner.get_weights(), own.filter_moments, exploration, self.acting_rng)

    def save(self, folder: Path) -> State:
        self._follow_envs()
        policies = {
            name: policy.save(folder) | checkpoint.policy_facts(policy.description, policy.exploration(self.steps))
            for name, policy in self.policies.items()
        }
        return {
            "algorithm": self.spec.name,
            "policies": policies,
            "trained": [name for name in policies if name in self._lineup.trained],
            "scripts": self._scripts,
            "seats": self.seats.by_policy,
            "counters": dataclasses.asdict(self.counters),
            "recent_episodes": stored_episodes(self._recent),
            "last_evaluation": self.last_evaluation and stored_episodes(self.last_evaluation),
            "evaluation_crashes": self.sampler.evaluation_crashes,
            "workers": self.sampler.save(),
            "provenance": self._provenance,
            "pending": [batch.stored() for batch in self._pending],
        } | ({"self_play": self._self_play.save()} if self._self_play else {})

    def note_saved(self, folder: Path) -> None:
        for policy in self.policies.values():
            policy.note_saved(folder)

    def load(self, stored: Stored, settings: Settings | None = None, keeps_workers: bool = False) -> None:
        """`settings` take the place of today's, from which they differ in nothing that shapes the workers.

        With `keeps_workers`, the live ones go on. They must be where the stored ones were.
        """
        state = stored.state
        settings = settings or self.settings
        seen = self.sampler.descriptions
        if settings.learner_makes_env:
            self.sampler.release_env()
        policies = restored_policies(self.spec, settings, self._resources, stored, seen)
        self.settings, self.policies, self._for_ranking = settings, policies, None
        self.counters, self.seats = Counters(**state["counters"]), SeatCounts(stored.seats)
        self._pending = list(map(Sampled.from_stored, state.get("pending", ())))
        self._provenance = state.get("provenance", {})
        self._recent.clear()
        self._recent.extend(loaded_episodes(state["recent_episodes"]))
        self.last_evaluation = state["last_evaluation"] and loaded_episodes(state["last_evaluation"])
        self.sampler.evaluation_crashes = state.get("evaluation_crashes", 0)
        if keeps_workers:
            self.sampler.follow(settings)
        else:
            self.sampler.load(state["workers"], self.counters.batches)
        self.sampler.descriptions = {name: policies[name].description for name in seen if name in policies}
        self._begin_self_play(state.get("self_play"))
        self._line_up(is_forced=True)

    def close(self) -> None:
        self._abandon_workers()
