"""The one training loop. `Trainer.iterate` is an iteration of any algorithm, top to bottom."""

import collections
import contextlib
import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from covey.common.errors import DivergenceError
from covey.common.notices import notify
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.spaces import gymnasium_space
from covey.rl import checkpoint
from covey.rl.algorithm import AlgorithmSpec, PolicyTrainer
from covey.rl.checkpoint import Stored
from covey.rl.data import moments
from covey.rl.data.fragment import DEFAULT_POLICY, Fragment
from covey.rl.kernel_cache import ensure_compiled, load_kernels
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.policy import Policy
from covey.rl.sampling.recipe import Snapshot
from covey.rl.sampling.sampler import Resources, Sampler
from covey.rl.settings import Settings
from covey.rl.streams import Purpose, stream
from covey.store.state import State


@dataclass
class Counters:
    iterations: int = 0
    batches: int = 0
    env_steps: int = 0
    episodes: int = 0
    evaluations: int = 0
    restarts: int = 0


@dataclass(frozen=True)
class PolicyReport:
    statistics: dict[str, float]
    counts: dict[str, int]
    steps_trained: int = 0
    new_steps_trained: int = 0


@dataclass
class Iteration:
    env_steps: int = 0
    restarts: int = 0
    episodes: list[EpisodeSummary] = field(default_factory=list)
    recent_episodes: list[EpisodeSummary] = field(default_factory=list)  # these, topped up from earlier iterations
    evaluation: list[EpisodeSummary] | None = None
    policies: dict[str, PolicyReport] = field(default_factory=dict)
    seconds: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("env", "inference", "learning", "evaluation"), 0.0)
    )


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
        self._acting_rng = np.random.default_rng(stream(settings.seed, Purpose.ACTING))
        self.last_evaluation: list[EpisodeSummary] | None = None
        self.policies: dict[str, PolicyTrainer[Any, Any]] = {}
        if stored:
            self.load(stored)
            return
        self.sampler.sampling  # noqa: B018 (starting the workers shows the spaces)
        assert self.sampler.training_description is not None
        try:
            self.policies[DEFAULT_POLICY] = spec.new_trainer(settings, self.sampler.training_description, resources)
        except BaseException:
            self.sampler.close()
            raise

    def use_envs_of(self, settings: Settings, resources: Resources) -> None:
        """`settings` differ only in code, such as the env's, that was not at hand when a checkpoint was loaded."""
        saved = self.sampler.save()
        self.sampler.close()
        self.settings, self._resources = settings, resources
        self.sampler = Sampler(settings, resources, self.spec.describe_policy)
        self.sampler.load(saved, self.policies[DEFAULT_POLICY].description, self.counters.batches)

    def _follow_envs(self) -> None:
        """Workers fit actions to their env's bounds, which need not be a checkpoint's. The policy must do the same."""
        seen, policy = self.sampler.training_description, self.policies[DEFAULT_POLICY]
        if seen and seen is not policy.description:
            if _point_out_new_spaces(policy.description, seen):
                policy.description.require_same_policy(seen)
                policy.follow(seen)
            policy.description = seen

    @property
    def evaluates_next(self) -> bool:
        interval = self.settings.evaluation_interval
        return bool(interval and (self.counters.iterations + 1) % interval == 0)

    def iterate(self) -> Iteration:
        ensure_compiled(*self.spec.kernels)
        load_kernels(*self.spec.kernels)  # now, or the first iteration would count it as learning
        settings, iteration, evaluates = self.settings, Iteration(), self.evaluates_next
        trained_before = {name: policy.steps_trained for name, policy in self.policies.items()}
        try:
            self.sampler.sampling  # noqa: B018
            self._follow_envs()
            if evaluates and settings.evaluation_parallel_to_training:
                self._start_evaluation()  # of the weights as they are now, wherever and whenever it runs
            is_brief = all(policy.learns_briefly for policy in self.policies.values())
            with self.sampler.kept_ready() if is_brief else contextlib.nullcontext():
                self._train(iteration)
            if evaluates:
                trained = perf_counter()
                if not settings.evaluation_parallel_to_training:
                    self._start_evaluation()
                iteration.evaluation = self._finish_evaluation()
                iteration.seconds["evaluation"] = perf_counter() - trained
        except BaseException:
            self._abandon_workers()
            raise
        self.counters.iterations += 1
        self._recent.extend(iteration.episodes)
        iteration.recent_episodes = max(list(self._recent), iteration.episodes, key=len)
        for name, policy in self.policies.items():
            new = policy.steps_trained - trained_before[name]
            iteration.policies[name] = PolicyReport(policy.statistics(), policy.counts(), policy.steps_trained, new)
        if not self.counters.episodes:
            notify(
                f"No episode has ended in the first {self.counters.env_steps:,} steps, so the mean reward is NaN until "
                "one does. If this env's episodes never end, give them a length with environment(horizon=...).",
                topic="no episode",
            )
        return iteration

    def _train(self, iteration: Iteration) -> None:
        """Sample and learn in turn. Some algorithms do that for every env step, so each line here counts."""
        settings, counters, policies = self.settings, self.counters, self.policies
        least_steps, least_batch_steps = settings.least_iteration_steps, settings.least_batch_steps
        waited = worked = inferred = 0.0
        now = started = perf_counter()
        while iteration.env_steps < least_steps or now - started < (settings.min_time_s_per_iteration or 0):
            fragments: dict[str, list[Fragment]] = {name: [] for name in policies}
            steps = 0
            while steps < least_batch_steps:
                for sample in self.sampler.sample_round(self._snapshots()):
                    for name, fragment in sample.fragments.items():
                        fragments[name].append(fragment)
                        if fragment.moments is not None:
                            policies[name].filter_moments = moments.merged(
                                policies[name].filter_moments, fragment.moments
                            )
                    steps += sample.env_steps
                    worked += sample.seconds
                    inferred += sample.inference_seconds
                    if sample.episodes or sample.restarts:
                        iteration.episodes += sample.episodes
                        iteration.restarts += sample.restarts
                        counters.episodes += len(sample.episodes)
                        counters.restarts += sample.restarts
            waited += perf_counter() - now
            try:
                for name, policy in policies.items():
                    policy.learn(fragments[name], counters.env_steps, steps)
            except DivergenceError as error:
                raise DivergenceError(f"Training diverged in iteration {counters.iterations + 1}: {error}") from None
            counters.batches += 1
            counters.env_steps += steps
            iteration.env_steps += steps
            now = perf_counter()
        # Workers' own clocks overlap, so they only say how to divide the time that was waited here.
        inference = waited * inferred / worked
        iteration.seconds |= {"env": waited - inference, "inference": inference, "learning": now - started - waited}

    def _snapshots(self) -> dict[str, Snapshot]:
        return {name: policy.snapshot(self.counters.env_steps) for name, policy in self.policies.items()}

    def evaluate(self) -> list[EpisodeSummary]:
        try:
            self._start_evaluation()
            return self._finish_evaluation()
        except BaseException:
            self._abandon_workers()
            raise

    def _start_evaluation(self) -> None:
        self.sampler.start_evaluation(self._snapshots(), self.counters.evaluations)

    def _finish_evaluation(self) -> list[EpisodeSummary]:
        self.last_evaluation = [episode for episodes in self.sampler.evaluation.finish() for episode in episodes]
        self.counters.evaluations += 1
        if not self.last_evaluation:
            notify("No episode ended within evaluation_duration, so evaluation rewards are NaN. Give it more steps.")
        return self.last_evaluation

    def _abandon_workers(self) -> None:
        """Close them, even in mid-step. New ones take over, on other episodes, if the caller goes on."""
        self.sampler.load({}, self.policies[DEFAULT_POLICY].description, self.counters.batches + 1)

    def policy(self, name: str) -> Policy:
        """A copy, which later training does not change."""
        self._follow_envs()
        own = self.policies[name]
        exploration = own.exploration(self.counters.env_steps)
        return Policy(own.description, own.learner.get_weights(), own.filter_moments, exploration, self._acting_rng)

    def save(self, folder: Path) -> State:
        def stored(episodes: list[EpisodeSummary]) -> list[list[object]]:
            return [[episode.total_reward, episode.length, episode.extras] for episode in episodes]

        self._follow_envs()
        policies = {
            name: policy.save(folder)
            | checkpoint.policy_facts(policy.description, policy.exploration(self.counters.env_steps))
            for name, policy in self.policies.items()
        }
        return {
            "algorithm": self.spec.name,
            "policies": policies,
            "counters": dataclasses.asdict(self.counters),
            "recent_episodes": stored(list(self._recent)),
            "last_evaluation": self.last_evaluation and stored(self.last_evaluation),
            "workers": self.sampler.save(),
        }

    def note_saved(self, folder: Path) -> None:
        for policy in self.policies.values():
            policy.note_saved(folder)

    def load(self, stored: Stored) -> None:
        state, saved = stored.state, stored.description(DEFAULT_POLICY)
        description = self.sampler.training_description or self.spec.describe_policy(
            self.settings, (saved.observation_space, saved.action_space)
        )
        saved.require_same_policy(description)
        _point_out_new_spaces(saved, description)
        policy = self.spec.new_trainer(self.settings, description, self._resources)
        policy.load(state["policies"][DEFAULT_POLICY], stored.folder)
        self.policies[DEFAULT_POLICY], self.counters = policy, Counters(**state["counters"])
        self._recent.clear()
        self._recent.extend(EpisodeSummary(*episode) for episode in state["recent_episodes"])
        self.last_evaluation = state["last_evaluation"] and [EpisodeSummary(*e) for e in state["last_evaluation"]]
        self.sampler.load(state["workers"], description, self.counters.batches)

    def close(self) -> None:
        self._abandon_workers()


def _point_out_new_spaces(saved: PolicyDescription, seen: PolicyDescription) -> bool:
    """Whether there are any."""
    differs = False
    for role in ("observation_space", "action_space"):
        if (old := getattr(saved, role)) != (new := getattr(seen, role)):
            differs, texts = True, [" ".join(str(gymnasium_space(space)).split())[:200] for space in (old, new)]
            notify(f"The checkpoint's {role} was {texts[0]}. From here on it is the env's {texts[1]}.")
    return differs


def copied(spec: AlgorithmSpec, donor: State, own: State, number: int, has_same_env: bool) -> State:
    """What PBT's trial `number` goes on from: the donor's learning, with its own counters, streams and episodes."""
    is_alike = has_same_env and all(
        checkpoint.read_description(state["description"])
        == checkpoint.read_description(donor["policies"][name]["description"])
        for name, state in own["policies"].items()
    )
    workers = own["workers"] if is_alike else {}  # without, they start afresh from the trial's own seed
    for ours, theirs in zip(workers.get("sampling", []), donor["workers"].get("sampling", []), strict=False):
        if ours["rng"] == theirs["rng"]:  # trials with one seed would go on as twins
            noise = np.random.PCG64(0)
            noise.state = ours["rng"]
            ours["rng"] = noise.jumped(number + 1).state
    policies = {
        name: spec.copied(donor["policies"][name], state, is_alike) | {"steps_trained": state["steps_trained"]}
        for name, state in own["policies"].items()
    }
    return donor | {"counters": own["counters"], "workers": workers, "policies": policies}
