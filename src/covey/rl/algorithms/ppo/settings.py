"""PPO's own settings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from covey.common import limits
from covey.rl.settings import (
    COPIES_OF_WEIGHTS,
    Amount,
    Count,
    Fraction,
    Limited,
    Positive,
    Schedule,
    Settings,
    schedule_conflicts,
    schedule_notices,
    weight_count,
)

COPIES_OF_ROWS = 3  # the worker's records, its fragment and the learner's batch
ROW_BYTES = 50  # its reward, value, advantage and so on


@dataclass(frozen=True)
class PPOSettings(Settings):
    sgd_minibatch_size: Count = 128
    num_sgd_iter: Count = 30
    shuffle_sequences: bool = True
    lambda_: Fraction = 1.0
    use_gae: bool = True
    use_critic: bool = True
    lr: Amount | Schedule = 5e-5
    lr_schedule: Schedule | None = None
    adam_epsilon: Positive = 1e-8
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
        return 6.0 * weight_count(*self.model.fcnet_hiddens) * towers * self.sgd_minibatch_size

    def counts(self) -> Iterator[Limited]:
        yield from super().counts()
        yield Limited("num_sgd_iter", self.num_sgd_iter, limits.EPOCHS)

    def least_memory(self, vector_size: int, image_words: int, action_width: int) -> dict[str, int]:
        model, rows, epochs = self.model, self.batch_steps, self.num_sgd_iter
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
        if self.multiagent.centralized_critic and (self.model.vf_share_layers or not self.use_critic):
            other = "vf_share_layers" if self.use_critic else "use_critic=False"
            yield (
                "centralized_critic",
                f"centralized_critic is a network of its own, which {other} rules out. Drop one.",
            )
        if self.sgd_minibatch_size > self.train_batch_size:
            yield (
                "train_batch_size",
                f"sgd_minibatch_size ({self.sgd_minibatch_size}) is larger than train_batch_size "
                f"({self.train_batch_size}). Lower the minibatch size, or raise the batch size.",
            )
        yield from schedule_conflicts(
            self, "lr", "lr_schedule", "clip_param", "entropy_coeff", "entropy_coeff_schedule"
        )

    def notices(self) -> Iterator[str]:
        yield from schedule_notices(self, "lr", "entropy_coeff")
        yield from self.idle("lambda_", not self.use_gae, "use_gae is off")
        yield from self.idle("kl_target", not (self.use_kl_loss and self.kl_coeff), "the KL term is off")
        yield from super().notices()
        if self.batch_steps > 1.1 * self.train_batch_size:
            yield (
                f"Each batch has {self.batch_steps:,} steps, not train_batch_size={self.train_batch_size:,}, "
                "since every env takes a whole fragment. Use fewer envs or a shorter rollout_fragment_length."
            )
