"""The base class for an algorithm of your own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from covey import nn
from covey.algorithms.base import Algorithm, Job
from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.common.wording import brief
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.custom.learner import Learner
from covey.rl.custom.rollout import Rollout
from covey.rl.custom.trainer import custom_spec
from covey.rl.setting_types import Count


@dataclass(frozen=True, kw_only=True)
class CustomAlgorithm(Algorithm):
    """Subclass it as a frozen dataclass, add your settings as fields, and define `learn`.

    covey samples with the network, hands each batch of steps to `learn`, and stores all that the learner holds.

    Attributes:
        batch_steps: How many env steps are taken, over all envs, for each call of `learn`.
        acts_by: What the network's last layer gives. With "policy", workers draw actions from `Model.policy`. With
            "q_values", they take the best of `Model.q_values`, or a random action as often as `epsilon` says.
        has_target: Whether the model has a `target`.
        uses_durations: Whether `learn` discounts by `Rollout.durations`. If not, steps of uneven times are refused.
    """

    batch_steps: Count = 1024

    acts_by: ClassVar[Literal["policy", "q_values"]] = "policy"
    has_target: ClassVar[bool] = False
    uses_durations: ClassVar[bool] = False
    _paths: ClassVar[Mapping[str, str]] = {**Algorithm._paths, "batch_steps": "train_batch_size"}

    def learn(self, learner: Learner, rollout: Rollout) -> None:
        """Learn from the steps that have just been taken."""
        raise NotImplementedError

    def epsilon(self, steps: int) -> float:
        """With `acts_by = "q_values"`, the share of random actions after so many env steps."""
        return 0.05

    def extra_module(self, features: int, action_columns: int) -> nn.Module | None:
        """Make any further layers that your losses need, such as a head or a critic. They become `Model.extra`.

        Args:
            features: The width of `Model.features`.
            action_columns: The width of `Rollout.actions`.
        """
        return None

    def _config(self, job: Job) -> Config:
        return super()._config(job) | {"algorithm": self, "model/initializer": "orthogonal"}

    @classmethod
    def _algorithm_spec(cls) -> AlgorithmSpec:
        if cls.learn is CustomAlgorithm.learn:
            raise ConfigError(f"{cls.__name__} must define learn(self, learner, rollout).")
        if cls.acts_by not in ("policy", "q_values"):
            raise ConfigError(f"{cls.__name__}.acts_by must be 'policy' or 'q_values'; got {brief(cls.acts_by)}.")
        if cls.acts_by == "policy" and cls.epsilon is not CustomAlgorithm.epsilon:
            raise ConfigError(f"{cls.__name__} defines epsilon, which needs acts_by = 'q_values'.")
        return custom_spec(cls.__name__)
