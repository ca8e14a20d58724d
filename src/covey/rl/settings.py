"""The settings that all algorithms share. Names and most defaults are RLlib 2.3.1's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from covey.common import limits
from covey.common.arrays import Doubles
from covey.common.nested import merged
from covey.envs.http.env import HTTP_ENV
from covey.envs.info_tallies import EVERYTHING
from covey.envs.source import EnvSource, find_env
from covey.rl.agents.settings import MultiAgentSettings
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.rl.limits.limit import Limit
from covey.rl.model_settings import ModelSettings
from covey.rl.setting_types import Amount, Count, Fraction, Limited, Positive, Reduction, Whole
from covey.rl.streams import policy_seed

COPIES_OF_WEIGHTS = 4  # with the gradient and Adam's moments
RESPONSE_STEPS = 1024
_STEP_COUNTS = (
    "train_batch_size",
    "min_sample_timesteps_per_iteration",
    "min_train_timesteps_per_iteration",
    "evaluation_duration",
    "metrics_num_episodes_for_smoothing",
    "warm_start_steps",
    "warm_start_critic_steps",
)
_EVALUATION_OPTIONS = ("evaluation_num_workers", "evaluation_config", "evaluation_duration", "evaluation_same_episodes")


@dataclass(frozen=True)
class Settings:
    """Each algorithm adds its own, and says here what follows from them. None of that needs Numba or torch."""

    # The env
    env: Any = None
    env_config: dict[Any, Any] = field(default_factory=dict)
    horizon: Count | None = None
    soft_horizon: bool = False  # whether an env goes on without a reset after an episode that the horizon has ended
    no_done_at_end: bool = False  # whether the return goes on past every end, as it does past a time limit
    atari_preprocessing: bool = True
    allow_normalizing_wrappers: bool = False
    normalize_actions: bool = True
    clip_actions: bool = False
    clip_rewards: Positive | bool | None = None
    action_mask_key: str | None = "action_mask"
    seed: Whole | None = None

    # Sampling
    num_workers: Whole = 2
    num_envs_per_worker: Count = 1
    vectorize: bool = False
    rollout_fragment_length: Count | Literal["auto"] = "auto"
    batch_mode: Literal["truncate_episodes", "complete_episodes"] = "truncate_episodes"
    observation_filter: Literal["NoFilter", "MeanStdFilter"] = "NoFilter"
    observation_clip: Positive | None = None
    explore: bool = True
    isolate_workers: bool | None = None
    sample_timeout_s: Positive | None = 60.0
    recreate_failed_workers: bool = True
    max_num_worker_restarts: Whole = 100
    crashed_episodes: Literal["penalize", "drop"] = "penalize"
    max_replay_steps: Whole = 10_000
    credit_late_rewards: bool = True  # a reward for an agent that is already terminated goes to its last action

    # Learning
    train_batch_size: Count = 4000
    gamma: Fraction = 0.99
    grad_clip: Positive | None = None
    model: ModelSettings = field(default_factory=ModelSettings)
    learner: Literal["auto", "native", "torch"] = "auto"
    extra_loss: Any = None  # a recipe for an nn.Module
    reshape_rewards: Any = None  # a recipe for a function of a step
    info_keys: tuple[str, ...] = ()  # the numbers in each step's info that a loss of the user's gets
    constraints: tuple[str, ...] = ()  # such as "sum(cost) <= 25". They steer training where they can
    constraint_ramp_steps: Count = 50_000  # over which they tighten, from what the first policy does to their limits
    warm_start: Any = None
    warm_start_steps: Count = 20_000
    warm_start_critic_steps: Whole = 10_000
    correct: Any = None  # a rule, to whose action the policy's output is added
    correct_scale: list[Positive] | None = None  # for each number of the action: what an output of 1 adds to it

    # How a data set is read
    input_read_schema: dict[str, str | list[str] | None] = field(default_factory=dict)  # None: no column has that role
    input_allow_pickle: bool = False
    actions_in_input_normalized: bool | None = None  # None: true for what RLlib's sampler wrote

    multiagent: MultiAgentSettings = field(default_factory=MultiAgentSettings)

    # Evaluation
    evaluation_interval: Whole | None = None
    evaluation_duration: Count | Literal["auto"] = 10
    evaluation_duration_unit: Literal["episodes", "timesteps"] = "episodes"
    evaluation_num_workers: Whole = 0
    evaluation_parallel_to_training: bool = False
    evaluation_config: dict[str, Any] = field(default_factory=dict)
    evaluation_max_episode_steps: Count = 10_000
    evaluation_same_episodes: bool = False
    always_attach_evaluation_results: bool = False

    # Resources
    num_gpus: Amount = 0
    num_cpus_for_driver: Amount = 1
    num_cpus_per_worker: Amount = 1
    num_gpus_per_worker: Amount = 0
    custom_resources_per_worker: dict[str, Amount] = field(default_factory=dict)

    # Results
    metrics_num_episodes_for_smoothing: Count = 100
    min_time_s_per_iteration: Amount | None = None
    min_sample_timesteps_per_iteration: Whole = 0
    min_train_timesteps_per_iteration: Whole = 0
    keep_per_episode_custom_metrics: bool = False
    info_metrics: dict[str, Reduction] | list[str] | bool = False
    callbacks: Any = None

    @property
    def convolves_images(self) -> bool:
        """Whether images go through convolutions. Else they are flattened like any other numbers."""
        return self.model.conv_filters != ()

    @property
    def for_evaluation(self) -> Self:
        """These settings with `evaluation_config` applied. As in RLlib, its env_config is merged at any depth."""
        changes = {key: value for key, value in self.evaluation_config.items() if key != "env" or value}
        inherited = {} if self.has_clients and "env" in changes else self.env_config
        changes["env_config"] = merged(inherited, changes.get("env_config", {}))
        if mapping := changes.pop("policy_mapping_fn", None):
            changes["multiagent"] = replace(self.multiagent, policy_mapping_fn=mapping)
        if measured := [limit.name for limit in self.steering_limits if limit.measure]:
            changes["info_metrics"] = _with_measures(changes.get("info_metrics", self.info_metrics), measured)
        return replace(self, **changes)

    def of_policy(self, name: str) -> Self:
        """One policy's settings: its overrides, and a seed of its own, so that no two policies start alike."""
        overrides = dict(role.overrides) if (role := self.multiagent.roles.get(name)) else {}
        if name != DEFAULT_POLICY and (seed := overrides.get("seed", self.seed)) is not None:
            overrides["seed"] = policy_seed(seed, name)
        return replace(self, **overrides) if overrides else self

    @property
    def changes_endings(self) -> bool:
        return self.no_done_at_end or (self.soft_horizon and self.horizon is not None)

    @property
    def has_clients(self) -> bool:
        """Whether its episodes come from HTTP clients. `env_config` then holds the spaces and the address."""
        return isinstance(self.env, str) and self.env == HTTP_ENV

    def find_env(self) -> EnvSource:
        source = find_env(self.env, self.env_config, self.horizon, self.atari_preprocessing, self.vectorize)
        return replace(
            source, as_agents=self.multiagent.needs_agents, allow_normalizing_wrappers=self.allow_normalizing_wrappers
        )

    @property
    def worker_indices(self) -> range:
        """As in RLlib, worker 0 samples only if there is no other."""
        return _indices(self.num_workers)

    @property
    def evaluation_worker_indices(self) -> range:
        return _indices(self.evaluation_num_workers)

    @property
    def envs(self) -> int:
        return len(self.worker_indices) * self.num_envs_per_worker

    @property
    def fragment_lengths(self) -> list[int]:
        """The steps that each worker takes in each of its envs, in one round."""
        raise NotImplementedError

    @property
    def least_batch_steps(self) -> int:
        """Rounds are sampled until they have this many steps, and then learned from."""
        return 1

    @property
    def batch_steps(self) -> int:
        """Env steps in one batch: whole rounds, nothing trimmed. With complete episodes it is a lower bound."""
        in_round = sum(self.fragment_lengths) * self.num_envs_per_worker
        return -(-self.least_batch_steps // in_round) * in_round

    @property
    def keeps_raw_observations(self) -> bool:
        """Whether fragments hold raw observations, instead of the network's inputs."""
        return False

    @property
    def records_log_probabilities(self) -> bool:
        return False

    @property
    def records_final_masks(self) -> bool:
        """Whether an observation that is not acted on is followed by its action mask, which no filter has touched."""
        return False

    @property
    def samples_while_learning(self) -> bool:
        """Whether workers sample during an update. They then act exactly one version behind."""
        return False

    @property
    def always_overlaps(self) -> bool:
        """Whether workers sample during updates even on a compiled env, which has nothing to gain from that."""
        return self.samples_while_learning

    @property
    def learner_makes_env(self) -> bool:
        """Whether a new policy's trainer makes an env of its own, for a moment."""
        return False

    @property
    def learns_from_data(self) -> bool:
        """Whether the algorithm learns from a data set, and never samples."""
        return False

    @property
    def data_set(self) -> Any:
        """The files of the log that training reads, as the user has named them, or None."""
        return None

    @property
    def needs_outcomes(self) -> bool:
        """Whether a data set must have rewards, and say which step follows which."""
        return True

    @property
    def estimates_every(self) -> int:
        """The iterations between estimates from a log, or 0 for none."""
        return 0

    @property
    def held_out_shares(self) -> tuple[float, float]:
        """Of a data set's episodes: those that are left for a verdict, and those that estimates in training use."""
        return 0.0, 0.0

    def clipped(self, rewards: Doubles) -> Doubles:
        if clip := self.clip_rewards:
            return np.sign(rewards) if clip is True else rewards.clip(-clip, clip)
        return rewards

    @property
    def models(self) -> tuple[ModelSettings, ...]:
        """The settings of each kind of network that the algorithm trains."""
        return (self.model,)

    @property
    def update_flop(self) -> float:
        """Roughly, the arithmetic of one gradient step on an MLP."""
        raise NotImplementedError

    @property
    def batch_flop(self) -> float:
        """Roughly, the arithmetic of all the gradient steps on one batch."""
        raise NotImplementedError

    def counts(self) -> Iterator[Limited]:
        """Everything that has a limit."""
        model, fragment = self.model, self.rollout_fragment_length
        yield Limited("num_workers", self.num_workers, limits.WORKERS)
        yield Limited("evaluation_num_workers", self.evaluation_num_workers, limits.WORKERS)
        envs = max(1, self.num_workers) * self.num_envs_per_worker
        yield Limited("num_envs_per_worker", envs, limits.ENVS, "{} times the number of workers")
        if fragment != "auto":
            yield Limited("rollout_fragment_length", fragment * envs, limits.STEPS, "{} times the number of envs")
        for name in _STEP_COUNTS:
            if (count := getattr(self, name)) != "auto":
                yield Limited(name, count, limits.STEPS)
        yield from model.counts()
        yield Limited("policies", len(self.multiagent.roles), limits.POLICIES, "The number of {}")
        if self_play := self.multiagent.self_play:
            yield Limited("pool_size", self_play.pool_size, limits.POLICIES)
            yield Limited("games", self_play.games, limits.STEPS)

    def least_memory(self, vector_size: int, image_words: int, action_width: int) -> dict[str, int]:
        """Bytes that a trial needs for certain, by what needs them. Convolutions and custom models are not counted."""
        raise NotImplementedError

    def conflicts(self) -> Iterator[tuple[str, str]]:
        """For each pair of settings that cannot go together: the option at fault, and the message."""
        yield from self.multiagent.conflicts()
        of_one_env = {
            "horizon": self.horizon,
            "batch_mode='complete_episodes'": self.batch_mode == "complete_episodes",
            "multi_agent()": self.multiagent.needs_agents,
        }
        for option in (option for option, is_set in of_one_env.items() if is_set and self.vectorize):
            yield "vectorize", f"With vectorize=True all envs step together, which {option} does not allow. Drop one."
        if self.has_clients and self.soft_horizon and self.horizon:
            yield "soft_horizon", "soft_horizon cannot keep a client's env from its reset. Leave it out."
        if self.model.custom_model and self.model.use_lstm:
            yield "use_lstm", "use_lstm does not wrap a custom_model. Put the LSTM into it, with state_sizes()."
        if self.extra_loss and self.model.custom_model:
            yield "extra_loss", "extra_loss cannot see a custom_model's features. Write the network with covey.nn."
        for option in ("reshape_rewards", "info_keys"):
            if getattr(self, option) and self.learns_from_data:
                yield option, f"{option} works on an env's steps, and this algorithm takes none. Change the data set."
        if self.correct is not None:
            yield from self._correction_conflicts()

    def _correction_conflicts(self) -> Iterator[tuple[str, str]]:
        if not self.can_correct:
            yield "correct", "correct works with PPO, A2C, APPO and IMPALA. Use one, or give the rule as warm_start."
        if self.warm_start is not None:
            yield "correct", "correct starts from its rule, and warm_start from a copy. Keep one of the two."
        if self.model.custom_model:
            yield "correct", "correct cannot make a custom_model start at 0. Write the network with covey.nn."
        if self.multiagent.needs_agents or self.vectorize or self.has_clients:
            yield "correct", "correct needs a plain env with one agent, and no vector env or clients."
        if self.correct_scale is None:
            yield "correct_scale", "correct needs correct_scale, with a first size of correction for each number."

    @property
    def can_correct(self) -> bool:
        """Whether the algorithm can learn a correction to a rule."""
        return False

    @property
    def needs_step_notes(self) -> bool:
        """Whether the workers that sample must look at each step, for its costs or the user's own mathematics."""
        return bool(self.reshape_rewards or self.info_keys or self.steering_limits)

    @property
    def can_steer(self) -> bool:
        """Whether the algorithm has critics for costs."""
        return False

    @property
    def response_steps(self) -> float:
        """Roughly the env steps within which the policy responds to a change in what it is paid for."""
        return RESPONSE_STEPS

    @property
    def steering_limits(self) -> tuple[Limit, ...]:
        limits = dict.fromkeys(map(Limit.of, self.constraints))
        return tuple(limit for limit in limits if not self.why_not_steering(limit))

    def why_not_steering(self, limit: Limit) -> str:
        """Empty if the limit steers training."""
        if not self.can_steer:
            return "only PPO, A2C and SAC have critics for costs"
        if not limit.has_step_costs:
            return "it bounds neither the length nor a measure of the env's info, and training seeks the return anyway"
        if self.multiagent.self_play:
            return "in self-play the costs of past versions cannot be told from those of the policy that learns"
        if any(model.custom_model for model in self.models):
            return "covey cannot build a critic for costs around a custom_model"
        return ""

    def notices(self) -> Iterator[str]:
        """Notices about settings that will not do what they seem to."""
        yield from self.idle(
            "observation_clip", self.observation_filter == "NoFilter", "there is no observation_filter"
        )
        yield from self.idle("soft_horizon", not (self.horizon or self.for_evaluation.horizon), "there is no horizon")
        yield from self.idle("no_done_at_end", self.learns_from_data, "the data set says how its episodes end")
        yield from self.idle("warm_start_steps", self.warm_start is None, "there is no warm_start")
        has_no_start = self.warm_start is None and self.correct is None
        yield from self.idle("warm_start_critic_steps", has_no_start, "there is no warm_start")
        yield from self.idle("correct_scale", self.correct is None, "there is no rule to correct")
        for name in ("input_read_schema", "input_allow_pickle", "actions_in_input_normalized"):
            yield from self.idle(name, self.warm_start is None and self.data_set is None, "there is no data set")
        for limit in map(Limit.of, self.constraints):
            if why := self.why_not_steering(limit):
                yield f"{limit} does not steer training, since {why}."
        yield from self.idle("constraint_ramp_steps", not self.constraints, "there are no constraints")
        yield from self.model.notices(type(self)().model)
        asks_for_evaluation = any(map(self.is_changed, _EVALUATION_OPTIONS))
        if asks_for_evaluation and not self.evaluation_interval:
            yield "evaluation_interval is not set, so the evaluation settings apply only when evaluate() is called."
        if self.evaluation_duration == "auto":
            yield f"evaluation_duration='auto' evaluates for {self.evaluation_steps:,} steps, so that results repeat."

    def facts(self, vector_size: int | None, image_words: int, action_width: int) -> dict[str, str]:
        """Further lines of the plan, by heading. The sizes are None where the env has not been seen."""
        return {}

    def is_changed(self, name: str) -> bool:
        return bool(getattr(self, name) != getattr(type(self)(), name))

    def idle(self, name: str, is_idle: object, why: str) -> Iterator[str]:
        if is_idle and self.is_changed(name):
            yield f"{name.rstrip('_')} has no effect, since {why}."

    @property
    def evaluation_steps(self) -> int:
        """The number of steps in an evaluation whose duration is "auto"."""
        return self.iteration_steps

    @property
    def iteration_steps(self) -> int:
        return -(-self.least_iteration_steps // self.batch_steps) * self.batch_steps

    @property
    def has_known_iteration_steps(self) -> bool:
        """Whether `iteration_steps` is right before any data has been read."""
        return True

    @property
    def least_iteration_steps(self) -> int:
        return max(1, self.min_sample_timesteps_per_iteration, self.min_train_timesteps_per_iteration)


def least_memory(settings: Settings, sizes: Mapping[str, tuple[int, int, int]]) -> dict[str, int]:
    """From the sizes of each policy. Every one that learns has a replay buffer, but they share a batch's steps."""
    each = {name: settings.of_policy(name).least_memory(*own) for name, own in sizes.items()}
    if len(each) > 1 and settings.keeps_raw_observations:
        learning = [name for name in each if settings.multiagent.is_trained(name)]
        return {f"{what} for {name!r}": size for name in learning for what, size in each[name].items()}
    return max(each.values(), key=lambda parts: sum(parts.values()))


def _with_measures(info_metrics: dict[str, Any] | list[str] | bool, names: list[str]) -> dict[str, Any] | list[str]:
    if isinstance(info_metrics, dict):
        return info_metrics | {name: name.partition("(")[0] for name in names}
    if isinstance(info_metrics, bool):
        info_metrics = [EVERYTHING] if info_metrics else []
    return list(dict.fromkeys([*info_metrics, *names]))


def _indices(workers: int) -> range:
    return range(1, workers + 1) if workers else range(1)
