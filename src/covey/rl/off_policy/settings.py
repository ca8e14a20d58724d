"""The settings of a replay buffer, and of how often it is learned from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

from annotated_types import Interval

from covey.common import limits
from covey.common.wording import gibibytes
from covey.rl.data.replay_buffer import RowShape
from covey.rl.limits.limit import Limit
from covey.rl.model_settings import ModelSettings
from covey.rl.offline.settings import DataSettings
from covey.rl.schedules import Schedule
from covey.rl.setting_types import Amount, Count, Fraction, Limited, Positive, Whole
from covey.rl.settings import COPIES_OF_WEIGHTS

Share = Annotated[float, Interval(gt=0, le=1)]
BelowOne = Annotated[float, Interval(ge=0, lt=1)]
PRIORITY_BYTES = 8  # of a row, with its part of the sum tree
RESPONSE_UPDATES = 400
USUAL_BETA = 0.4  # of Schaul et al. 2016


@dataclass(frozen=True)
class ReplaySettings:
    capacity: Count = 50_000
    prioritized_replay: bool = True
    replay_burn_in: Whole = 8  # under use_lstm, the steps that fill the memory before those that are learned from
    prioritized_replay_alpha: Amount = 0.6
    prioritized_replay_beta: Fraction | None = None
    prioritized_replay_eps: Amount = 1e-6
    final_prioritized_replay_beta: Fraction | None = None
    prioritized_replay_beta_annealing_timesteps: Count = 20_000

    @property
    def has_exact_weights(self) -> bool:
        """Whether importance weights undo all of the priorities' bias, so that a critic learns the mean return."""
        return self.prioritized_replay_beta is None and self.final_prioritized_replay_beta is None

    def beta(self, env_steps: int) -> float:
        """The exponent of importance weights that are not exact."""
        first, last = self.prioritized_replay_beta, self.final_prioritized_replay_beta
        if first is None:
            first = USUAL_BETA
        if last is None:
            return first
        return ramp(first, last, env_steps / self.prioritized_replay_beta_annealing_timesteps)


def ramp(first: float, last: float, progress: float) -> float:
    return last if progress >= 1 else first + (last - first) * max(progress, 0)


@dataclass(frozen=True)
class OffPolicySettings(DataSettings):
    """A log fills the buffer in two cases. Under `prefill_from` the env's steps follow, and under `input` none do."""

    prefill_from: Any = None
    train_batch_size: Count = 256
    min_sample_timesteps_per_iteration: Whole = 1000
    replay_buffer_config: ReplaySettings = field(default_factory=ReplaySettings)
    store_buffer_in_checkpoints: bool = True
    num_steps_sampled_before_learning_starts: Whole = 1500
    n_step: Count | tuple[Count, Count] = 1
    training_intensity: Positive | None = None
    updates_per_step: Positive | None = None
    target_network_update_freq: Whole | Amount = 0
    tau: Share = 0.005
    normalize_values: bool = False
    learn_while_sampling: bool = False  # workers then act one round behind, however the two are timed
    hindsight_share: BelowOne = 0.0  # of a batch's rows, which get another goal

    @property
    def learns_from_data(self) -> bool:
        return self.input is not None

    @property
    def data_set(self) -> Any:
        return self.input if self.learns_from_data else self.prefill_from

    @property
    def step_range(self) -> tuple[int, int]:
        """The fewest and the most steps of a return. As in RLlib, a pair's second is not included."""
        least, beyond = self.n_step if isinstance(self.n_step, tuple) else (self.n_step, self.n_step)
        return least, max(least, beyond - 1)

    @property
    def fragment_lengths(self) -> list[int]:
        length = self.train_batch_size if self.learns_from_data else self.rollout_fragment_length
        if length == "auto" and self.updates_per_step:  # the weights do not change between updates
            length = max(1, int(min(1 / (self.updates_per_step * self.envs) + 1e-9, 1000 / self.envs)))
        elif length == "auto":
            length = self.n_step[1] if isinstance(self.n_step, tuple) else self.n_step
        return [length] * len(self.worker_indices)

    def of_policy(self, name: str) -> Self:
        """Its own n_step does not change the rounds, which all policies share."""
        own = super().of_policy(name)
        is_alike = own.fragment_lengths == self.fragment_lengths
        return own if is_alike else replace(own, rollout_fragment_length=self.fragment_lengths[0])

    @property
    def update_rate(self) -> float:
        """Updates for each env step. Without an option, there is one a round. `training_intensity` is RLlib's."""
        if self.updates_per_step:
            return self.updates_per_step
        in_round = 1.0
        if self.training_intensity:
            counted = self.fragment_lengths[0]
            if not self.learns_from_data:
                counted *= self.num_envs_per_worker * (self.num_workers + 1)
            wanted = self.training_intensity * counted / self.train_batch_size
            in_round = round(wanted, 0) if wanted >= 1 else 1 / round(1 / wanted, 0)
        return in_round / self.batch_steps

    @property
    def response_steps(self) -> float:
        return RESPONSE_UPDATES / self.update_rate

    def why_not_steering(self, limit: Limit) -> str:
        why = super().why_not_steering(limit)
        if self.hindsight_share and not why:
            return "hindsight changes a step's goal, and nothing says what the step would then have cost"
        return why

    @property
    def least_iteration_steps(self) -> int:
        for_training = math.ceil(self.min_train_timesteps_per_iteration / self.train_batch_size / self.update_rate)
        return max(1, self.min_sample_timesteps_per_iteration, for_training)

    @property
    def keeps_raw_observations(self) -> bool:
        return True

    @property
    def samples_while_learning(self) -> bool:
        return self.learn_while_sampling and not self.learns_from_data

    @property
    def always_overlaps(self) -> bool:
        return False

    @property
    def learner_makes_env(self) -> bool:
        return bool(self.hindsight_share)

    @property
    def learning_rates(self) -> tuple[float | Schedule, ...]:
        """Of each optimiser."""
        raise NotImplementedError

    def weights(self, vector_size: int) -> int:
        """Of the dense layers of all its networks, without their targets."""
        raise NotImplementedError

    @property
    def update_flop(self) -> float:
        return 10.0 * self.weights(1) * self.train_batch_size

    @property
    def batch_flop(self) -> float:
        return self.update_flop * self.update_rate * self.batch_steps

    def counts(self) -> Iterator[Limited]:
        yield from super().counts()
        yield Limited("capacity", self.replay_buffer_config.capacity, limits.BUFFER_ROWS)
        yield Limited("replay_burn_in", self.replay_buffer_config.replay_burn_in, limits.FRAMES)
        if self.model.use_lstm:
            yield Limited("max_seq_len", self.model.max_seq_len, limits.FRAMES)
        yield Limited("n_step", self.step_range[1], limits.FRAMES)
        option = "training_intensity" if self.training_intensity else "updates_per_step"
        yield Limited(option, self.update_rate, limits.UPDATES, "The number of updates for each step ({})")

    def _buffer_bytes(self, frame_width: int, action_width: int) -> int:
        return self.replay_buffer_config.capacity * (RowShape(frame_width, action_width).stored_bytes + PRIORITY_BYTES)

    def least_memory(self, vector_size: int, image_words: int, action_width: int) -> dict[str, int]:
        capacity, rows, weights = self.replay_buffer_config.capacity, self.train_batch_size, self.weights(vector_size)
        width = vector_size + image_words
        return {
            f"a replay buffer of {capacity:,} rows (its capacity)": self._buffer_bytes(width, action_width),
            f"a batch of {rows:,} rows (train_batch_size)": 4 * rows * (2 * self.model.frames * width + 8),
            f"networks of {weights:,} weights (their hiddens)": 4 * (COPIES_OF_WEIGHTS + 1) * weights,
        }

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        if self.multiagent.centralized_critic:
            yield "centralized_critic", "centralized_critic needs PPO. Here each policy's critic sees its own agent."
        if self.normalize_values and any(model.custom_model for model in self.models):
            yield "normalize_values", "normalize_values cannot rescale a custom_model's Q values. Leave it out."
        if self.updates_per_step and self.training_intensity:
            yield "updates_per_step", "updates_per_step and training_intensity both say how often to update. Give one."
        if isinstance(self.n_step, tuple) and self.n_step[0] > self.n_step[1]:
            yield "n_step", f"n_step's pair must rise, as in (2, 5); got {self.n_step}."
        if self.model.use_lstm and any(model.custom_model for model in self.models[1:]):
            yield "use_lstm", "use_lstm's memory does not reach a critic that is a custom_model. Use framestack."
        if self.model.use_lstm and self.model.lstm_use_prev_reward and self.reshape_rewards:
            yield "lstm_use_prev_reward", "The buffer holds reshaped rewards, but the policy would act on the env's."
        if self.hindsight_share:
            yield from self._conflicts_with_hindsight()
        if self.data_set is not None:
            yield from self._conflicts_with_log()
        capacity, least = self.replay_buffer_config.capacity, 2 * (self.model.frames + 1) * self.envs
        if capacity < least:
            yield (
                "capacity",
                f"A replay buffer's capacity of {capacity:,} is too small for its envs. Give {least:,} or more.",
            )

    def _conflicts_with_log(self) -> Iterator[tuple[str, str]]:
        if self.learns_from_data and self.prefill_from is not None:
            yield "prefill_from", "input_ learns from a log alone, and prefill_from goes on in the env. Give one."
        for option in ("reshape_rewards", "info_keys"):
            if getattr(self, option):
                yield option, f"{option} works on an env's steps, and a log has no info. Leave it or the log out."
        for limit in self.steering_limits:
            yield "constraints", f"A log does not say what its steps cost for {limit}. Leave that or the log out."
        if self.hindsight_share and self.env is None:
            yield "hindsight_share", "hindsight takes rewards from the env's compute_reward. Give the env."

    def _conflicts_with_hindsight(self) -> Iterator[tuple[str, str]]:
        if self.step_range != (1, 1):
            yield "n_step", "hindsight needs an n_step of 1, since the steps that follow were taken for another goal."
        if self.reshape_rewards:
            yield "reshape_rewards", "hindsight takes rewards from the env's compute_reward. Reshape them there."
        if self.model.use_lstm and self.model.lstm_use_prev_reward:
            yield "lstm_use_prev_reward", "Under hindsight, the previous reward would be another goal's. Leave it out."

    def notices(self) -> Iterator[str]:
        yield from super().notices()
        replay, usual = self.replay_buffer_config, ReplaySettings()
        for name, value in () if replay.prioritized_replay else vars(replay).items():
            is_usual = value == getattr(usual, name) or (name.endswith("_beta") and value == USUAL_BETA)
            if "prioritized_replay_" in name and not is_usual:
                yield f"{name} has no effect, since replay is uniform."
        if replay.replay_burn_in not in (0, usual.replay_burn_in) and not self.model.use_lstm:
            yield "replay_burn_in has no effect, since use_lstm is off."
        for name in ("vf_share_layers", "free_log_std", "log_std_clip_param"):
            if getattr(self.model, name) != getattr(ModelSettings, name):
                yield f"{name} has no effect: it is an option of PPO's networks."
        yield from self.idle("learn_while_sampling", self.learns_from_data, "nothing is sampled")
        if not self.store_buffer_in_checkpoints:
            left = "an empty replay buffer" if self.data_set is None else "only the log in its replay buffer"
            yield (
                f"store_buffer_in_checkpoints is off, so a trial that is resumed, paused or copied starts with {left}, "
                "and does not go on as it would have."
            )

    def facts(self, vector_size: int | None, image_words: int, action_width: int) -> dict[str, str]:
        replay, rate = self.replay_buffer_config, self.update_rate
        pace = f"{rate:.3g} for each env step" if rate >= 1 else f"one for every {1 / rate:.4g} env steps"
        starts = self.num_steps_sampled_before_learning_starts
        buffer = f"{replay.capacity:,} rows, {'prioritised' if replay.prioritized_replay else 'uniform'}"
        if vector_size is not None:
            size = self._buffer_bytes(vector_size + image_words, action_width)
            buffer += f"; {gibibytes(size) if size >= 2**30 else f'{size / 2**20:,.1f} MiB'} of memory when full"
        if self.store_buffer_in_checkpoints:
            buffer += ". Checkpoints hold it, and share on disk the rows that they have in common"
        updates = f"{pace}, on {self.train_batch_size:,} rows each, after {starts:,} steps"
        if self.learns_from_data:
            updates = f"{rate * self.batch_steps:.3g} for every {self.batch_steps:,} steps"
        elif self.prefill_from is not None:
            updates += ", including the log's"
        if self.samples_while_learning:
            updates += ". They run while the next round is sampled, unless the env is compiled"
        if self.model.use_lstm:
            length = min(self.model.max_seq_len, self.train_batch_size)
            updates += f". The rows come in sequences of {length}, after a burn-in of {replay.replay_burn_in} steps"
        if self.hindsight_share:
            updates += f". In hindsight, {self.hindsight_share:.0%} of the rows get a goal that was reached later"
        return {"Updates": updates, "Replay": buffer}
