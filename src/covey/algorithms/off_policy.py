"""The algorithms that keep their steps in a replay buffer, and learn from each many times."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from covey import nn
from covey.algorithms.base import AlgorithmWithMemory, Job, Schedule, decayed
from covey.common.errors import OptionError
from covey.common.nested import Config
from covey.rl.algorithms import dqn, sac, td3
from covey.rl.off_policy.settings import BelowOne, Share
from covey.rl.setting_types import Amount, Count, Fraction, Positive, Whole

ROUND_STEPS = 8  # that are taken between two turns of the learner, over all envs
ADVANTAGE_LEARNING = 0.9


@dataclass(frozen=True, kw_only=True)
class OffPolicyAlgorithm(AlgorithmWithMemory):
    """What DQN, SAC, TD3 and DDPG have in common. Their critics follow the size of the rewards, whatever that is.

    Attributes:
        learning_rate: Adam's, or a schedule such as `[(0, 1e-3), (100_000, 0)]`.
        decay: Whether the learning rate falls in a straight line to a twentieth of its value over the run's `steps`.
            A schedule is left as it is.
        batch_size: The steps that are drawn from the buffer for each gradient step.
        updates_per_step: Gradient steps for each env step. More of them save env steps, and cost time.
        buffer_steps: How many of the latest steps are kept.
        prioritized: Whether steps with a large error are drawn more often.
        warmup_steps: How many steps are taken before learning starts.
        return_steps: How many rewards a target sums before it falls back on the critic's estimate. By default that
            is 3, or 2 with DQN's `advantage_learning`, and 1 with `hindsight`.
        target_rate: The share of the way that the target networks move to the learned ones after each gradient step.
        sequence_steps: With `memory`, how many of a batch's steps follow each other in one episode.
        burn_in_steps: How many steps before those are replayed only to fill the memory.
        hindsight: For a goal env: whether steps are also learned from as if they had aimed at what they led to.
        hindsight_share: The share of each batch that is changed in that way.
        data: A log, as a file or a folder, whose steps fill the buffer before the env's first one. They count towards
            `warmup_steps`, and are the first to go once the buffer is full.
        columns: The log's headings by their roles, as in `{"actions": "valve"}`, where they are not the usual ones.
    """

    network: nn.Network = nn.MLP(128, 128, activation="relu")
    envs: Count = 1
    learning_rate: Amount | Schedule = 1e-3
    decay: bool = True
    batch_size: Count = 128
    updates_per_step: Positive = 1.0
    buffer_steps: Count = 1_000_000
    prioritized: bool = False
    warmup_steps: Whole = 1000
    return_steps: Count | None = None
    target_rate: Share = 0.02
    sequence_steps: Count = 8
    burn_in_steps: Whole = 8
    hindsight: bool = False
    hindsight_share: Fraction = 0.8
    data: str | os.PathLike[str] | None = None
    columns: Mapping[str, str | list[str] | None] | None = None

    _paths: ClassVar[Mapping[str, str]] = {
        **AlgorithmWithMemory._paths,
        "batch_size": "train_batch_size",
        "updates_per_step": "updates_per_step",
        "buffer_steps": "replay_buffer_config/capacity",
        "prioritized": "replay_buffer_config/prioritized_replay",
        "warmup_steps": "num_steps_sampled_before_learning_starts",
        "return_steps": "n_step",
        "target_rate": "tau",
        "sequence_steps": "model/max_seq_len",
        "burn_in_steps": "replay_buffer_config/replay_burn_in",
        "data": "prefill_from",
    }

    def _config(self, job: Job) -> Config:
        fragment = max(1, ROUND_STEPS // max(self.envs, job.workers))
        config: Config = super()._config(job) | {
            "rollout_fragment_length": fragment,
            "target_network_update_freq": 0,
            "normalize_values": True,
            "learn_while_sampling": True,
        }
        if isinstance(self.data, os.PathLike):
            config["prefill_from"] = os.fspath(self.data)
        if self.columns is not None:
            if self.data is None:
                raise OptionError("columns needs data, the log whose headings it names.", "columns")
            config["input_read_schema"] = dict(self.columns)
        if self.return_steps is None:
            config["n_step"] = 1 if self.hindsight else 3
        if self.hindsight:
            config["hindsight_share"] = self.hindsight_share
        elif self.hindsight_share != OffPolicyAlgorithm.hindsight_share:
            raise OptionError("hindsight_share needs hindsight=True.", "hindsight_share")
        if self.memory is None and self.sequence_steps == OffPolicyAlgorithm.sequence_steps:
            del config["model/max_seq_len"]  # else it would be reported as a setting without effect
        return config

    def _rate(self, job: Job) -> object:
        return decayed(self.learning_rate, job) if self.decay else self.learning_rate


@dataclass(frozen=True, kw_only=True)
class DQN(OffPolicyAlgorithm):
    """Deep Q-learning, for discrete actions. It needs fewer env steps than PPO, and more time for each.

    Attributes:
        advantage_learning: The share of an action's lag behind the best one that is taken from its target once more.
            That widens the gaps between actions, so that noise matters less. By default it is 0.9, or 0 with `atoms`
            or `memory`.
        exploration_steps: Over how many steps the share of random actions falls from 1 to `final_epsilon`. By default
            that is a fifth of the run's.
        final_epsilon: The share of random actions after that.
        double: Whether the learned network picks the next action, and the target network only values it.
        dueling: Whether the network values the state apart from each action's advantage.
        atoms: With more than 1, it learns each action's distribution of returns over so many values (C51).
    """

    network: nn.Network = nn.MLP(128, 128, activation="relu", layer_norm=True)
    updates_per_step: Positive = 0.5
    buffer_steps: Count = 200_000
    target_rate: Share = 0.05
    advantage_learning: BelowOne | None = None
    exploration_steps: Whole | None = None
    final_epsilon: Fraction = 0.05
    double: bool = True
    dueling: bool = True
    atoms: Count = 1

    _spec: ClassVar = dqn.DQN
    _paths: ClassVar[Mapping[str, str]] = {
        **OffPolicyAlgorithm._paths,
        "learning_rate": "lr",
        "exploration_steps": "exploration_config/epsilon_timesteps",
        "final_epsilon": "exploration_config/final_epsilon",
        "advantage_learning": "advantage_learning",
        "double": "double_q",
        "dueling": "dueling",
        "atoms": "num_atoms",
    }

    def _config(self, job: Job) -> Config:
        config: Config = super()._config(job) | {
            "lr": self._rate(job),
            "hiddens": [],
            "normalize_values": self.atoms == 1,
        }
        if self.advantage_learning is None:
            # With a memory that is still being learned, it was measured to do harm.
            config["advantage_learning"] = 0.0 if self.atoms > 1 or self.memory else ADVANTAGE_LEARNING
        if config["advantage_learning"] and self.return_steps is None and not self.hindsight:
            config["n_step"] = 2
        if self.exploration_steps is None:
            # Random play would waste a warm start.
            config["exploration_config/epsilon_timesteps"] = 0 if job.is_warm else job.steps // 5
        return config


@dataclass(frozen=True, kw_only=True)
class SAC(OffPolicyAlgorithm):
    """Soft actor-critic, for continuous actions with bounds or one `Discrete` action. Try it where steps are costly.

    The policy and each of the two critics have a `network` of their own. A critic's inputs end with the action.

    Attributes:
        batch_norm: Whether the critics' layers are normalised over each batch, with their weights kept at one length.
            By default they are, for continuous actions and a network without norms or code of your own.
        policy_delay: The critics' gradient steps for each of the policy's.
        target_entropy: How random the policy is kept. By default it follows from the action space.
        temperature_learning_rate: Adam's, for the weight of the entropy. By default that is 0.003, but after a warm
            start the weight stays small.
    """

    batch_norm: bool | None = None
    policy_delay: Count = 2
    target_entropy: float | None = None
    temperature_learning_rate: Amount | None = None

    _spec: ClassVar = sac.SAC
    _paths: ClassVar[Mapping[str, str]] = {
        **OffPolicyAlgorithm._paths,
        "learning_rate": "optimization/actor_learning_rate",
        "batch_norm": "critic_batch_norm",
        "policy_delay": "policy_delay",
        "target_entropy": "target_entropy",
    }

    def _config(self, job: Job) -> Config:
        config = super()._config(job) | {
            "optimization/actor_learning_rate": self._rate(job),
            "optimization/critic_learning_rate": self._rate(job),
            "critic_batch_norm": "auto" if self.batch_norm is None else self.batch_norm,
            "exploration_config/random_timesteps": self.warmup_steps,
        }
        if self.temperature_learning_rate is not None:
            config["optimization/entropy_learning_rate"] = self.temperature_learning_rate
        elif not job.is_warm:
            config["optimization/entropy_learning_rate"] = 3e-3
        return config


@dataclass(frozen=True, kw_only=True)
class DDPG(OffPolicyAlgorithm):
    """A deterministic policy with one critic, for continuous actions with bounds. TD3 mends its known faults.

    The policy and the critic each have a `network` of their own. The critic's inputs end with the action.

    Attributes:
        action_noise: The standard deviation of the noise that it explores with, where actions span -1 to 1.
    """

    gamma: Fraction = 0.98
    action_noise: Amount = 0.1

    _spec: ClassVar = td3.DDPG
    _paths: ClassVar[Mapping[str, str]] = {
        **OffPolicyAlgorithm._paths,
        "learning_rate": "actor_lr",
        "action_noise": "exploration_config/stddev",
    }

    def _config(self, job: Job) -> Config:
        return super()._config(job) | {
            "actor_lr": self._rate(job),
            "critic_lr": self._rate(job),
            "exploration_config/type": "GaussianNoise",
            "exploration_config/random_timesteps": self.warmup_steps,
            "exploration_config/final_scale": 1.0,
        }

    def _network_config(self) -> Config:
        config = super()._network_config()
        if isinstance(self.network, nn.MLP | nn.Sets):
            layers, activation = config.pop("model/fcnet_hiddens"), config.pop("model/fcnet_activation")
            for role in ("actor", "critic"):
                config |= {f"{role}_hiddens": layers, f"{role}_hidden_activation": activation}
        return config


@dataclass(frozen=True, kw_only=True)
class TD3(DDPG):
    """DDPG with two critics, a policy that learns less often than they do, and noise on its targets' actions.

    Attributes:
        policy_delay: The critics' gradient steps for each of the policy's.
        target_noise: The standard deviation of the noise on a target's action.
    """

    policy_delay: Count = 2
    target_noise: Amount = 0.2

    _spec: ClassVar = td3.TD3
    _paths: ClassVar[Mapping[str, str]] = {
        **DDPG._paths,
        "policy_delay": "policy_delay",
        "target_noise": "target_noise",
    }
