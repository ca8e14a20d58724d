"""The settings of MARWIL and BC."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from covey.rl.policy_gradient.settings import GradientSettings
from covey.rl.settings import Amount, Count, Fraction, ModelSettings, Positive, Whole

FIRST_MEAN_SQUARE = 100.0  # where RLlib's moving average starts
_START, _RATE = "moving_average_sqd_adv_norm_start", "moving_average_sqd_adv_norm_update_rate"


@dataclass(frozen=True)
class MARWILSettings(GradientSettings):
    num_workers: Whole = 0
    train_batch_size: Count = 2000
    model: ModelSettings = field(default_factory=ModelSettings)
    input: Any = None
    observation_space: Any = None
    action_space: Any = None
    dataset_num_iters_per_learner: Count | None = None
    num_learners: Whole = 0
    beta: Amount = 1.0
    advantage_weights: Literal["auto", "linear", "exponential"] = "auto"
    vf_coeff: Amount = 1.0
    moving_average_sqd_adv_norm_start: Positive | None = None
    moving_average_sqd_adv_norm_update_rate: Fraction = 1e-8

    @property
    def learns_from_data(self) -> bool:
        return True

    @property
    def worker_indices(self) -> range:
        """One env shows the spaces, and none is sampled."""
        return range(1)

    @property
    def batch_steps(self) -> int:
        return self.train_batch_size

    @property
    def least_iteration_steps(self) -> int:
        return max(super().least_iteration_steps, (self.dataset_num_iters_per_learner or 1) * self.train_batch_size)

    @property
    def takes_epochs(self) -> bool:
        """Whether each iteration passes over the whole data set, as RLlib's does with a learner of its own."""
        return self.num_learners == 1 and self.dataset_num_iters_per_learner is None

    @property
    def has_known_iteration_steps(self) -> bool:
        return not self.takes_epochs

    @property
    def measures_advantages(self) -> bool:
        """Whether their scale is taken from the data, and not from RLlib's moving average."""
        return not (self.is_changed(_START) or self.is_changed(_RATE))

    @property
    def has_linear_weights(self) -> bool:
        """The options of the exponential weights keep their meaning, so setting one chooses those."""
        if self.advantage_weights == "auto":
            return self.beta == 1 and self.measures_advantages
        return self.advantage_weights == "linear"

    def facts(self, vector_size: int | None, image_words: int, action_width: int) -> dict[str, str]:
        facts = {}
        if self.takes_epochs:
            facts["Updates"] = "an iteration is one pass over the data set, since num_learners is 1"
        if self.beta and self.has_linear_weights:
            facts["Weights"] = "linear in the advantage, so that a rare loss counts in full. RLlib's are exponential"
        elif self.beta:
            facts["Weights"] = "exponential in the advantage, as in RLlib, which favours actions that risk a rare loss"
        return facts

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        if self.num_learners > 1:
            yield (
                "num_learners",
                f"num_learners={self.num_learners} is not supported: there is one learner; raise train_batch_size "
                "instead.",
            )
        if self.input is None or (isinstance(self.input, str) and self.input == "sampler"):
            yield "input", "BC and MARWIL learn from a data set. Name it, as in offline_data(input_='logs.csv')."
        if self.env is None and self.evaluation_interval:
            yield "evaluation_interval", "Evaluation needs an env. Give one, or leave evaluation_interval out."
        if self.model.use_lstm:
            yield "use_lstm", "BC and MARWIL draw single steps, which use_lstm rules out. Use framestack."
        for name in ("centralized_critic", "self_play"):
            if getattr(self.multiagent, name):
                yield name, f"{name} needs an algorithm that samples, such as PPO."
        if self.warm_start is not None:
            yield "warm_start", "warm_start is for algorithms that sample. To go on from a checkpoint, restore it."

    def notices(self) -> Iterator[str]:
        yield from super().notices()
        for name in ("num_workers", "num_envs_per_worker", "rollout_fragment_length", "batch_mode"):
            yield from self.idle(name, True, "nothing is sampled")
        of_returns = ["gamma", "vf_coeff", "clip_rewards", "normalize_values", "advantage_weights", _RATE]
        if self.moving_average_sqd_adv_norm_start != FIRST_MEAN_SQUARE:  # which RLlib's BC configs all hold
            of_returns.append(_START)
        for name in of_returns:
            yield from self.idle(name, not self.beta, "beta is 0, and rewards are not read")


@dataclass(frozen=True)
class BCSettings(MARWILSettings):
    beta: Amount = 0.0

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        if self.beta:
            yield "beta", f"BC weighs all steps alike, so beta must be 0; got {self.beta:g}. Use MARWIL."
