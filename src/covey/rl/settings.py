"""Everything that says what PPO computes. Names and defaults are RLlib 2.3.1's, where it has the option."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Interval, Lt, MinLen

from covey.common.nested import merged
from covey.envs.source import EnvSource, find_env

Count = Annotated[int, Ge(1)]
Whole = Annotated[int, Ge(0)]
Amount = Annotated[float, Ge(0), Lt(float("inf"))]
Positive = Annotated[float, Gt(0)]
Fraction = Annotated[float, Interval(ge=0, le=1)]
Schedule = Annotated[list[tuple[Whole, Amount]], MinLen(1)]  # (env steps, value)
Activation = Literal["tanh", "relu", "linear"]
Pair = Count | tuple[Count, Count]
ConvFilter = tuple[Count, Pair, Pair] | tuple[Count, Pair, Pair, Literal["same", "valid"]]  # channels, kernel, stride
Reduction = Literal["last", "mean", "sum", "min", "max"]


@dataclass(frozen=True)
class ModelSettings:
    fcnet_hiddens: tuple[Count, ...] = (256, 256)
    fcnet_activation: Activation = "tanh"
    vf_share_layers: bool = False
    free_log_std: bool = False
    log_std_clip_param: Positive = 20.0
    initializer: Literal["normc", "orthogonal"] = "normc"
    conv_filters: tuple[ConvFilter, ...] | None = None
    conv_activation: Activation = "relu"
    post_fcnet_hiddens: tuple[Count, ...] = ()
    post_fcnet_activation: Activation | Literal["auto"] = "auto"
    framestack: Count | bool = True
    use_lstm: bool = False
    lstm_cell_size: Count = 256
    max_seq_len: Count = 20
    lstm_use_prev_action: bool = False
    lstm_use_prev_reward: bool = False
    custom_model: Any = None
    custom_model_config: dict[str, Any] = field(default_factory=dict)

    @property
    def frames(self) -> int:
        return max(1, int(self.framestack))

    @property
    def beyond_mlp(self) -> str:
        """The option, if any, that asks for more than the native learner has."""
        asked = [
            name for name in ("custom_model", "use_lstm", "conv_filters", "post_fcnet_hiddens") if getattr(self, name)
        ]
        return next(iter(asked), "framestack" * (self.frames > 1))


@dataclass(frozen=True)
class PPOSettings:
    # The env
    env: Any = None
    env_config: dict[Any, Any] = field(default_factory=dict)
    horizon: Count | None = None
    atari_preprocessing: bool = True
    normalize_actions: bool = True
    clip_actions: bool = False
    clip_rewards: Positive | bool | None = None
    action_mask_key: str | None = "action_mask"
    seed: Whole | None = None

    # Sampling
    num_workers: Whole = 2
    num_envs_per_worker: Count = 1
    rollout_fragment_length: Count | Literal["auto"] = "auto"
    batch_mode: Literal["truncate_episodes", "complete_episodes"] = "truncate_episodes"
    observation_filter: Literal["NoFilter", "MeanStdFilter"] = "NoFilter"
    observation_clip: Positive | None = None
    explore: bool = True
    isolate_workers: bool | None = None
    sample_timeout_s: Positive | None = 60.0
    recreate_failed_workers: bool = True
    max_num_worker_restarts: Whole = 100
    max_replay_steps: Whole = 10_000

    # Learning
    train_batch_size: Count = 4000
    sgd_minibatch_size: Count = 128
    num_sgd_iter: Count = 30
    shuffle_sequences: bool = True
    gamma: Fraction = 0.99
    lambda_: Fraction = 1.0
    use_gae: bool = True
    use_critic: bool = True
    lr: Amount | Schedule = 5e-5
    lr_schedule: Schedule | None = None
    adam_epsilon: Positive = 1e-8
    grad_clip: Positive | None = None
    clip_param: Amount | Schedule = 0.3
    use_kl_loss: bool = True
    kl_coeff: Amount = 0.2
    kl_target: Positive = 0.01
    vf_clip_param: Positive | None = 10.0
    vf_loss_coeff: Amount = 1.0
    entropy_coeff: Amount | Schedule = 0.0
    entropy_coeff_schedule: Schedule | None = None
    normalize_advantages: Literal["batch", "minibatch", "none"] = "batch"
    normalize_rewards: bool = False
    model: ModelSettings = field(default_factory=ModelSettings)
    learner: Literal["auto", "native", "torch"] = "auto"

    # Evaluation
    evaluation_interval: Whole | None = None
    evaluation_duration: Count | Literal["auto"] = 10
    evaluation_duration_unit: Literal["episodes", "timesteps"] = "episodes"
    evaluation_num_workers: Whole = 0
    evaluation_parallel_to_training: bool = False
    evaluation_config: dict[str, Any] = field(default_factory=dict)
    evaluation_max_episode_steps: Count = 10_000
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
        """Else they are flattened like any other numbers."""
        return self.learner != "native" and self.model.conv_filters != ()

    @property
    def for_evaluation(self) -> "PPOSettings":
        """With `evaluation_config` applied. As in RLlib, its env_config is merged at any depth."""
        changes = {key: value for key, value in self.evaluation_config.items() if key != "env" or value}
        changes["env_config"] = merged(self.env_config, changes.get("env_config", {}))
        return replace(self, **changes)

    def find_env(self) -> EnvSource:
        return find_env(self.env, self.env_config, self.horizon, self.atari_preprocessing)

    @property
    def worker_indices(self) -> range:
        """As in RLlib, worker 0 samples only if there is no other."""
        return _indices(self.num_workers)

    @property
    def evaluation_worker_indices(self) -> range:
        return _indices(self.evaluation_num_workers)

    @property
    def fragment_lengths(self) -> list[int]:
        """The steps that each worker takes in each of its envs, in one round."""
        workers, envs = len(self.worker_indices), self.num_envs_per_worker
        if self.rollout_fragment_length != "auto":
            return [self.rollout_fragment_length] * workers
        each, left_over = divmod(self.train_batch_size, workers * envs)
        return [max(1, each + (position * envs < left_over)) for position in range(workers)]

    @property
    def batch_steps(self) -> int:
        """Env steps in one batch: whole rounds, nothing trimmed. With complete episodes it is a lower bound."""
        in_round = sum(self.fragment_lengths) * self.num_envs_per_worker
        return -(-self.train_batch_size // in_round) * in_round

    @property
    def least_iteration_steps(self) -> int:
        return max(1, self.min_sample_timesteps_per_iteration, self.min_train_timesteps_per_iteration)


def _indices(workers: int) -> range:
    return range(1, workers + 1) if workers else range(1)


def scheduled(value: float | list[tuple[int, float]], env_steps: int) -> float:
    """A schedule is linear between its points, and keeps its last value after them."""
    if not isinstance(value, list):
        return value
    for (start, first), (end, last) in itertools.pairwise(value):
        if start <= env_steps < end:
            return first + (last - first) * (env_steps - start) / (end - start)
    return value[0 if env_steps < value[0][0] else -1][1]
