"""The settings that the policy-gradient algorithms share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from covey.rl.model_settings import ModelSettings, weight_count
from covey.rl.schedules import Schedule, schedule_conflicts, schedule_notices
from covey.rl.setting_types import Amount, Fraction, Positive
from covey.rl.settings import COPIES_OF_WEIGHTS, Settings

COPIES_OF_ROWS = 3  # the worker's records, its fragment and the learner's batch
ROW_BYTES = 50  # its reward, value, advantage and so on


@dataclass(frozen=True)
class GradientSettings(Settings):
    model: ModelSettings = field(default_factory=lambda: ModelSettings(vf_share_layers=True))
    lr: Amount | Schedule = 1e-4
    lr_schedule: Schedule | None = None
    adam_epsilon: Positive = 1e-8
    normalize_values: bool = True

    @property
    def epochs(self) -> int:
        return 1

    @property
    def minibatch_rows(self) -> int | None:
        """None for the whole batch."""
        return None

    @property
    def fragment_lengths(self) -> list[int]:
        workers, envs = len(self.worker_indices), self.num_envs_per_worker
        if self.rollout_fragment_length != "auto":
            return [self.rollout_fragment_length] * workers
        each, left_over = divmod(self.train_batch_size, workers * envs)
        return [max(1, each + (position * envs < left_over)) for position in range(workers)]

    @property
    def least_batch_steps(self) -> int:
        return self.train_batch_size

    @property
    def evaluation_steps(self) -> int:
        return self.batch_steps

    @property
    def update_flop(self) -> float:
        towers = 1 if self.model.vf_share_layers else 2
        return 6.0 * weight_count(*self.model.fcnet_hiddens) * towers * (self.minibatch_rows or self.batch_steps)

    @property
    def batch_flop(self) -> float:
        """Each epoch is taken to begin with a forward pass."""
        return 4 / 3 * self.epochs * self.update_flop * self.batch_steps / (self.minibatch_rows or self.batch_steps)

    def least_memory(self, vector_size: int, image_words: int, action_width: int) -> dict[str, int]:
        model, rows, epochs = self.model, self.batch_steps, self.epochs
        row_words = model.frames * (vector_size + image_words) + (2 * model.lstm_cell_size if model.use_lstm else 0)
        widths = model.widths(vector_size)
        weights = weight_count(*widths)
        if model.use_lstm:
            weights += 4 * model.lstm_cell_size * (widths[-1] + model.lstm_cell_size)
        elif not model.vf_share_layers:
            weights *= 2
        sized_by = "lstm_cell_size" if model.use_lstm and model.lstm_cell_size > max(widths) else "fcnet_hiddens"
        return {
            f"a batch of {rows:,} steps (train_batch_size)": rows * (4 * COPIES_OF_ROWS * row_words + ROW_BYTES),
            f"{epochs:,} passes over the batch (num_sgd_iter, train_batch_size)": 8 * rows * epochs,
            f"a network of {weights:,} weights ({sized_by})": 4 * COPIES_OF_WEIGHTS * weights,
        }

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        if (self.minibatch_rows or 0) > self.train_batch_size:
            yield (
                "train_batch_size",
                f"sgd_minibatch_size ({self.minibatch_rows}) is larger than train_batch_size "
                f"({self.train_batch_size}). Lower the minibatch size, or raise the batch size.",
            )
        yield from schedule_conflicts(self, "lr", "lr_schedule")

    def notices(self) -> Iterator[str]:
        yield from schedule_notices(self, "lr")
        yield from super().notices()


@dataclass(frozen=True)
class OnPolicySettings(GradientSettings):
    """For those that learn from what their own policy has just sampled."""

    lambda_: Fraction = 1.0
    use_gae: bool = True
    use_critic: bool = True
    vf_loss_coeff: Amount = 0.5
    entropy_coeff: Amount | Schedule = 0.01
    entropy_coeff_schedule: Schedule | None = None
    normalize_rewards: bool = False
    normalize_advantages: Literal["running", "batch", "minibatch", "none"] = "running"
    schedules_count_agent_steps: bool = True  # of lr_schedule and entropy_coeff_schedule

    @property
    def can_steer(self) -> bool:
        return self.use_critic and not self.samples_while_learning

    @property
    def can_correct(self) -> bool:
        return True

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        asks_to_share = self.model.vf_share_layers and not type(self)().model.vf_share_layers
        if self.multiagent.centralized_critic and (asks_to_share or not self.use_critic):
            other = "vf_share_layers" if self.use_critic else "use_critic=False"
            yield (
                "centralized_critic",
                f"centralized_critic is a network of its own, which {other} rules out. Drop one.",
            )
        if self.steering_limits and not (self.normalize_values and self.normalize_advantages == "running"):
            yield (
                "constraints",
                "constraints weigh costs against rewards in their running scales. Leave normalize_values and "
                "normalize_advantages at their defaults.",
            )
        yield from schedule_conflicts(self, "entropy_coeff", "entropy_coeff_schedule")

    def notices(self) -> Iterator[str]:
        yield from schedule_notices(self, "entropy_coeff")
        yield from self.idle("lambda_", not self.use_gae, "use_gae is off")
        yield from super().notices()
        if self.batch_steps > 1.1 * self.least_batch_steps > 1.1:
            yield (
                f"Each batch has {self.batch_steps:,} steps, not train_batch_size={self.train_batch_size:,}, "
                "since every env takes a whole fragment. Use fewer envs or a shorter rollout_fragment_length."
            )
