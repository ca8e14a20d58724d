"""Proximal policy optimisation. `PPO.iterate` is one iteration, top to bottom."""

import collections
import dataclasses
import math
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from covey.common.errors import DivergenceError
from covey.common.notices import notify
from covey.envs.spaces import gymnasium_space
from covey.rl import moments
from covey.rl.advantages import RewardScale, learning_batch
from covey.rl.blueprint import Blueprint
from covey.rl.fragment import EpisodeSummary, Fragment, joined
from covey.rl.kernel_cache import ensure_compiled, load_kernels
from covey.rl.learner import Learner, Losses, UpdateSettings
from covey.rl.learner_choice import new_learner
from covey.rl.policy import Policy
from covey.rl.settings import PPOSettings, scheduled
from covey.rl.streams import Purpose, stream
from covey.rl.workforce import Surroundings, Workforce
from covey.store.state import State

MOST_KL_COEFF = 1e12  # Adam's steps need not shrink as it grows, and squared gradients would overflow


@dataclass
class Counters:
    iterations: int = 0
    batches: int = 0
    env_steps: int = 0
    episodes: int = 0
    evaluations: int = 0
    restarts: int = 0


@dataclass(frozen=True)
class Update:
    settings: UpdateSettings
    losses: Losses
    explained_variance: float


@dataclass
class Iteration:
    env_steps: int = 0
    restarts: int = 0
    episodes: list[EpisodeSummary] = field(default_factory=list)
    recent_episodes: list[EpisodeSummary] = field(default_factory=list)  # these, topped up from earlier iterations
    evaluation: list[EpisodeSummary] | None = None
    updates: list[Update] = field(default_factory=list)
    seconds: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("env", "inference", "learning", "evaluation"), 0.0)
    )


class PPO:
    """Starts from `state`, which needs no env, or else afresh, with the spaces of its workers' envs."""

    def __init__(self, settings: PPOSettings, surroundings: Surroundings, state: State | None = None) -> None:
        self.settings, self._surroundings, self.workforce = settings, surroundings, Workforce(settings, surroundings)
        self.counters, self.kl_coeff, self._reward_scale = Counters(), settings.kl_coeff, RewardScale()
        self._recent: collections.deque[EpisodeSummary] = collections.deque(
            maxlen=settings.metrics_num_episodes_for_smoothing
        )
        self._minibatch_rng = np.random.default_rng(stream(settings.seed, Purpose.MINIBATCHES))
        self._acting_rng = np.random.default_rng(stream(settings.seed, Purpose.ACTING))
        self.last_evaluation: list[EpisodeSummary] | None = None
        if state:
            self.load(state)
            return
        self.workforce.sampling  # noqa: B018 (starting the workers shows the spaces)
        assert self.workforce.training_blueprint is not None
        self.blueprint = self.workforce.training_blueprint
        self.learner = self._new_learner(self.blueprint)
        self.filter_moments = moments.empty(self.blueprint.vector_size)

    def _new_learner(self, blueprint: Blueprint) -> Learner:
        return new_learner(self.settings, blueprint, self._surroundings.cpus, self._surroundings.gpus)

    def _follow_envs(self) -> None:
        """Workers fit actions to their env's bounds, which need not be a checkpoint's. The policy must do the same."""
        seen = self.workforce.training_blueprint
        if seen and seen is not self.blueprint:
            if _point_out_new_spaces(self.blueprint, seen):
                self.blueprint.require_same_policy(seen)
                state, self.learner = self.learner.save(), self._new_learner(seen)
                self.learner.load(state)
            self.blueprint = seen

    @property
    def evaluates_next(self) -> bool:
        interval = self.settings.evaluation_interval
        return bool(interval and (self.counters.iterations + 1) % interval == 0)

    def iterate(self) -> Iteration:
        ensure_compiled()
        load_kernels()  # now, or the first iteration would count it as learning
        settings, iteration, started = self.settings, Iteration(), perf_counter()
        evaluates = self.evaluates_next
        try:
            self.workforce.sampling  # noqa: B018
            self._follow_envs()
            if evaluates and settings.evaluation_parallel_to_training:
                self._start_evaluation()  # of the weights as they are now, wherever and whenever it runs
            while iteration.env_steps < settings.least_iteration_steps or (
                perf_counter() - started < (settings.min_time_s_per_iteration or 0)
            ):
                self._learn(self._sample(iteration), iteration)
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
        self._point_out_trouble(iteration)
        return iteration

    def _sample(self, iteration: Iteration) -> Fragment:
        fragments: list[Fragment] = []
        started = perf_counter()
        while sum(len(fragment.rewards) for fragment in fragments) < self.settings.train_batch_size:
            new, restarts = self.workforce.sample_round(self.learner.acting_parameters(), self.filter_moments)
            new[0].restarts += restarts
            for fragment in new:
                if fragment.moments is not None:
                    self.filter_moments = moments.merged(self.filter_moments, fragment.moments)
            fragments += new
        experience, seconds = joined(fragments), perf_counter() - started
        # Workers' own clocks overlap, so they only say how to divide the time that was waited here.
        in_env = experience.env_seconds / (experience.env_seconds + experience.inference_seconds)
        iteration.seconds["env"] += seconds * in_env
        iteration.seconds["inference"] += seconds * (1 - in_env)
        return experience

    def _learn(self, experience: Fragment, iteration: Iteration) -> None:
        settings, counters, rows, started = self.settings, self.counters, len(experience.rewards), perf_counter()
        in_effect = self._update_settings()
        orders = np.tile(np.arange(rows, dtype=np.int64), (settings.num_sgd_iter, 1))
        if settings.shuffle_sequences:
            self._minibatch_rng.permuted(orders, axis=1, out=orders)
        try:
            batch, explained = learning_batch(experience, settings, self.blueprint, self.learner, self._reward_scale)
            losses = self.learner.update(batch, orders, in_effect)
        except DivergenceError as error:
            raise DivergenceError(
                f"Training diverged in iteration {counters.iterations + 1}: {error}. Lower lr (now "
                f"{in_effect.learning_rate:g}), set grad_clip, or scale the env's observations and rewards down."
            ) from None
        if settings.use_kl_loss and losses.kl > 2 * settings.kl_target:
            self.kl_coeff = min(1.5 * self.kl_coeff, MOST_KL_COEFF)
        elif settings.use_kl_loss and losses.kl < 0.5 * settings.kl_target:
            self.kl_coeff *= 0.5

        counters.batches += 1
        counters.episodes += len(experience.episodes)
        for tally in (counters, iteration):
            tally.env_steps += rows
            tally.restarts += experience.restarts
        iteration.episodes += experience.episodes
        iteration.updates.append(Update(in_effect, losses, explained))
        iteration.seconds["learning"] += perf_counter() - started

    def _update_settings(self) -> UpdateSettings:
        settings, steps = self.settings, self.counters.env_steps
        return UpdateSettings(
            learning_rate=scheduled(settings.lr_schedule or settings.lr, steps),
            clip=scheduled(settings.clip_param, steps),
            vf_clip=settings.vf_clip_param or math.inf,
            vf_weight=settings.vf_loss_coeff if settings.use_critic else 0.0,
            entropy_weight=scheduled(settings.entropy_coeff_schedule or settings.entropy_coeff, steps),
            kl_weight=self.kl_coeff if settings.use_kl_loss else 0.0,
            grad_clip=settings.grad_clip or math.inf,
            adam_epsilon=settings.adam_epsilon,
            minibatch_size=settings.sgd_minibatch_size,
            standardise_minibatches=settings.normalize_advantages == "minibatch",
        )

    def _point_out_trouble(self, iteration: Iteration) -> None:
        update = iteration.updates[-1]
        if update.losses.value_clipped_share > 0.5 and update.settings.vf_weight:
            notify(
                f"vf_clip_param={update.settings.vf_clip:g} left the critic without gradient on "
                f"{update.losses.value_clipped_share:.0%} of the samples, as it does in RLlib. If learning stalls, "
                "set vf_clip_param=None or normalize_rewards=True.",
                topic="vf_clip_param",
            )
        if not self.counters.episodes:
            notify(
                f"No episode has ended in the first {self.counters.env_steps:,} steps, so the mean reward is NaN until "
                "one does. If this env's episodes never end, give them a length with environment(horizon=...).",
                topic="no episode",
            )

    def evaluate(self) -> list[EpisodeSummary]:
        try:
            self._start_evaluation()
            return self._finish_evaluation()
        except BaseException:
            self._abandon_workers()
            raise

    def _start_evaluation(self) -> None:
        self.workforce.start_evaluation(
            self.learner.acting_parameters(), self.filter_moments, self.counters.evaluations
        )

    def _finish_evaluation(self) -> list[EpisodeSummary]:
        self.last_evaluation = [episode for episodes in self.workforce.evaluation.finish() for episode in episodes]
        self.counters.evaluations += 1
        if not self.last_evaluation:
            notify("No episode ended within evaluation_duration, so evaluation rewards are NaN. Give it more steps.")
        return self.last_evaluation

    def _abandon_workers(self) -> None:
        """Close them, even in mid-step. New ones take over, on other episodes, if the caller goes on."""
        self.workforce.load({}, self.blueprint, self.counters.batches + 1)

    def policy(self) -> Policy:
        """A snapshot, which later training does not change."""
        self._follow_envs()
        return Policy(self.blueprint, self.learner.get_weights(), self.filter_moments, self._acting_rng)

    def save(self) -> State:
        def stored(episodes: list[EpisodeSummary]) -> list[list[object]]:
            return [[episode.total_reward, episode.length, episode.extras] for episode in episodes]

        self._follow_envs()
        return {
            "algorithm": "PPO",
            "blueprint": self.blueprint.to_data(),
            "learner": self.learner.save(),
            "filter": self.filter_moments,
            "reward_scale": self._reward_scale.save(),
            "kl_coeff": self.kl_coeff,
            "initial_kl_coeff": self.settings.kl_coeff,
            "counters": dataclasses.asdict(self.counters),
            "recent_episodes": stored(list(self._recent)),
            "last_evaluation": self.last_evaluation and stored(self.last_evaluation),
            "minibatch_rng": self._minibatch_rng.bit_generator.state,
            "workers": self.workforce.save(),
        }

    def load(self, state: State) -> None:
        """Today's settings hold, so a changed learning rate or batch size takes effect."""
        saved = Blueprint.from_data(state["blueprint"])
        seen = self.workforce.training_blueprint
        blueprint = seen or Blueprint.of(self.settings, saved.observation_space, saved.action_space)
        saved.require_same_policy(blueprint)
        _point_out_new_spaces(saved, blueprint)
        learner = self._new_learner(blueprint)
        learner.load(state["learner"])
        self.blueprint, self.learner, self.filter_moments = blueprint, learner, state["filter"]
        self._reward_scale.load(state["reward_scale"])
        is_same_start = state["initial_kl_coeff"] == self.settings.kl_coeff
        self.kl_coeff = min(state["kl_coeff"], MOST_KL_COEFF) if is_same_start else self.settings.kl_coeff
        self.counters = Counters(**state["counters"])
        self._recent.clear()
        self._recent.extend(EpisodeSummary(*episode) for episode in state["recent_episodes"])
        self.last_evaluation = state["last_evaluation"] and [EpisodeSummary(*e) for e in state["last_evaluation"]]
        self._minibatch_rng.bit_generator.state = state["minibatch_rng"]
        self.workforce.load(state["workers"], blueprint, self.counters.batches)

    def close(self) -> None:
        self._abandon_workers()


def _point_out_new_spaces(saved: Blueprint, seen: Blueprint) -> bool:
    """Whether there are any."""
    differs = False
    for role in ("observation_space", "action_space"):
        if (old := getattr(saved, role)) != (new := getattr(seen, role)):
            differs, texts = True, [" ".join(str(gymnasium_space(space)).split())[:200] for space in (old, new)]
            notify(f"The checkpoint's {role} was {texts[0]}. From here on it is the env's {texts[1]}.")
    return differs


def copied(donor: State, own: State, number: int, has_same_env: bool) -> State:
    """What PBT's trial `number` goes on from: the donor's learning, with its own counters, streams and episodes."""
    is_alike = has_same_env and Blueprint.from_data(own["blueprint"]) == Blueprint.from_data(donor["blueprint"])
    workers = own["workers"] if is_alike else {}  # without, they start afresh from the trial's own seed
    for ours, theirs in zip(workers.get("sampling", []), donor["workers"].get("sampling", []), strict=False):
        if ours["rng"] == theirs["rng"]:  # trials with one seed would go on as twins
            noise = np.random.PCG64(0)
            noise.state = ours["rng"]
            ours["rng"] = noise.jumped(number + 1).state
    carried = own["reward_scale"]["carried"] if is_alike else np.zeros(0)
    kept = {"counters": own["counters"], "minibatch_rng": own["minibatch_rng"], "workers": workers}
    return donor | kept | {"reward_scale": donor["reward_scale"] | {"carried": carried}}
