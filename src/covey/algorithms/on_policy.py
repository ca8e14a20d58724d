"""The algorithms that learn from the steps that their own policy has just taken."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from covey.algorithms.base import AlgorithmWithMemory, Job, Schedule, decayed
from covey.common.nested import Config
from covey.rl.algorithms import a2c, impala, ppo
from covey.rl.setting_types import Amount, Count, Fraction

NOVELTY_SHARE = 0.5  # of a run's steps. The rest is learned from the env's reward alone
_CLIPPED_EPOCHS = {"epochs": "num_sgd_iter", "minibatch_size": "sgd_minibatch_size", "clip": "clip_param"}


@dataclass(frozen=True, kw_only=True)
class OnPolicyAlgorithm(AlgorithmWithMemory):
    """What PPO, A2C, IMPALA and APPO have in common.

    Attributes:
        learning_rate: Adam's, or a schedule such as `[(0, 1e-3), (100_000, 0)]`.
        batch_steps: How many env steps are taken, over all envs, before each round of learning.
        entropy_weight: How much the policy is paid for staying random. It may be a schedule.
        value_weight: How much the critic's loss counts beside the policy's.
        decay: Whether the learning rate and the entropy weight fall in a straight line to a twentieth of their values
            over the run's `steps`. A schedule is left as it is.
        sequence_steps: With `memory`, how many steps back its gradient reaches.
    """

    learning_rate: Amount | Schedule = 1e-3
    batch_steps: Count = 1024
    entropy_weight: Amount | Schedule = 0.003
    value_weight: Amount = 0.5
    decay: bool = True
    sequence_steps: Count = 20

    _paths: ClassVar[Mapping[str, str]] = {
        **AlgorithmWithMemory._paths,
        "learning_rate": "lr",
        "batch_steps": "train_batch_size",
        "entropy_weight": "entropy_coeff",
        "value_weight": "vf_loss_coeff",
        "sequence_steps": "model/max_seq_len",
    }

    def _config(self, job: Job) -> Config:
        config: Config = super()._config(job) | {
            "adam_epsilon": 1e-5,
            "rollout_fragment_length": "auto",
            "model/initializer": "orthogonal",
            "model/free_log_std": True,
            "model/vf_share_layers": False,
        }
        if self.decay:
            config |= {"lr": decayed(self.learning_rate, job), "entropy_coeff": decayed(self.entropy_weight, job)}
        return config


@dataclass(frozen=True, kw_only=True)
class PPO(OnPolicyAlgorithm):
    """Proximal policy optimisation. It suits any action space, and is the first to try where env steps are cheap.

    Attributes:
        epochs: How often each batch is learned from.
        minibatch_size: The steps in each gradient step.
        clip: How far an action's probability may move within one batch, as a share of what it was.
        gae_lambda: How far an advantage trusts the rewards that followed (1) over the critic's estimate (0).
        novelty: Whether the policy is also paid for reaching observations that are new to its episode, which helps
            where rewards are rare. A number is the bonus's weight beside the reward, and `True` is 1. The weight
            falls to 0 over the first half of the run's `steps`, unless it is a schedule. Once episodes earn a
            positive reward, only a quarter of it applies.
    """

    epochs: Count = 5
    minibatch_size: Count = 64
    clip: Amount | Schedule = 0.2
    gae_lambda: Fraction = 0.9
    novelty: bool | Amount | Schedule = False

    _spec: ClassVar = ppo.PPO
    _paths: ClassVar[Mapping[str, str]] = {**OnPolicyAlgorithm._paths, **_CLIPPED_EPOCHS, "gae_lambda": "lambda"}

    def _config(self, job: Job) -> Config:
        config = super()._config(job) | {"kl_coeff": 0.0, "novelty": self.novelty}
        if self.novelty and isinstance(self.novelty, int | float):
            config["novelty"] = [[0, float(self.novelty)], [math.ceil(NOVELTY_SHARE * job.steps), 0.0]]
        return config


@dataclass(frozen=True, kw_only=True)
class _WholeBatchAlgorithm(OnPolicyAlgorithm):
    learning_rate: Amount | Schedule = 3e-3

    def _config(self, job: Job) -> Config:
        """Its loss is a sum over the batch, but `max_gradient_norm` is of a mean's gradient in every algorithm."""
        config = super()._config(job)
        if self.max_gradient_norm is not None:
            config["grad_clip"] = self.max_gradient_norm * self.batch_steps
        return config


@dataclass(frozen=True, kw_only=True)
class A2C(_WholeBatchAlgorithm):
    """Advantage actor-critic, which takes one gradient step on each small batch.

    Attributes:
        gae_lambda: How far an advantage trusts the rewards that followed (1) over the critic's estimate (0).
    """

    batch_steps: Count = 64
    gae_lambda: Fraction = 0.9

    _spec: ClassVar = a2c.A2C
    _paths: ClassVar[Mapping[str, str]] = {**OnPolicyAlgorithm._paths, "gae_lambda": "lambda"}


@dataclass(frozen=True, kw_only=True)
class IMPALA(_WholeBatchAlgorithm):
    """It learns while its workers take the next batch, and corrects for their lag with V-trace."""

    batch_steps: Count = 128

    _spec: ClassVar = impala.IMPALA


@dataclass(frozen=True, kw_only=True)
class APPO(OnPolicyAlgorithm):
    """IMPALA with PPO's clipped loss, so that each batch can be learned from several times.

    Attributes:
        epochs: How often each batch is learned from.
        minibatch_size: The steps in each gradient step.
        clip: How far an action's probability may move from the target network's, as a share of that.
    """

    batch_steps: Count = 512
    epochs: Count = 2
    minibatch_size: Count = 128
    clip: Amount | Schedule = 0.3

    _spec: ClassVar = impala.APPO
    _paths: ClassVar[Mapping[str, str]] = {**OnPolicyAlgorithm._paths, **_CLIPPED_EPOCHS}
