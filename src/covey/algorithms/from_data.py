"""The algorithms that learn from a data set of logged steps, and take none of their own."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from covey import nn
from covey.algorithms.base import BuiltInAlgorithm, Job, Schedule, decayed
from covey.common.nested import Config
from covey.rl.algorithms import cql, iql, marwil
from covey.rl.off_policy.settings import Share
from covey.rl.offline.settings import USUAL_HELD_OUT, HeldOutShare
from covey.rl.setting_types import Amount, Count


@dataclass(frozen=True, kw_only=True)
class BC(BuiltInAlgorithm):
    """Behaviour cloning, which copies the actions in a data set. Each row that it draws counts as a step.

    Attributes:
        data: A file or a folder, such as one that `covey record` has written.
        columns: A table's headings by their roles, as in `{"actions": "valve"}`, where they are not the usual ones.
        learning_rate: Adam's, or a schedule such as `[(0, 1e-3), (100_000, 0)]`.
        batch_size: The rows in each gradient step.
        held_out: The share of the episodes that it does not learn from, so that they can show how good it is.
    """

    envs: Count = 1
    data: str | os.PathLike[str]
    columns: Mapping[str, str | list[str] | None] | None = None
    learning_rate: Amount | Schedule = 1e-3
    batch_size: Count = 256
    held_out: HeldOutShare = 0.0

    _spec: ClassVar = marwil.BC
    _paths: ClassVar[Mapping[str, str]] = {
        **BuiltInAlgorithm._paths,
        "learning_rate": "lr",
        "batch_size": "train_batch_size",
        "held_out": "held_out",
    }

    def _config(self, job: Job) -> Config:
        return super()._config(job) | {
            "input": os.fspath(self.data),
            "input_read_schema": dict(self.columns or {}),
            "model/initializer": "orthogonal",
        }


@dataclass(frozen=True, kw_only=True)
class MARWIL(BC):
    """It copies a data set's actions, and most of all those that were followed by a high return.

    Attributes:
        beta: How strongly it prefers those. With 0 it is behaviour cloning.
    """

    beta: Amount = 1.0

    _spec: ClassVar = marwil.MARWIL
    _paths: ClassVar[Mapping[str, str]] = {**BC._paths, "beta": "beta"}


@dataclass(frozen=True, kw_only=True)
class AlgorithmWithCritics(BC):
    """What IQL and CQL have in common. Their critics follow the size of the rewards, whatever that is.

    Attributes:
        decay: Whether the learning rate falls in a straight line to a twentieth of its value over the run's `steps`.
            A schedule is left as it is.
        target_rate: The share of the way that the target networks move to the learned ones after each gradient step.
        weight_penalty: It keeps the networks from learning the log's luck by heart. This multiplies a strength that
            follows from the log, and is greatest where that is short and noisy, and has episodes of one step.
    """

    network: nn.Network = nn.MLP(128, 128, activation="relu")
    embed_grids: bool = False  # four networks' convolutions would cost eight times as much
    held_out: HeldOutShare = USUAL_HELD_OUT
    decay: bool = True
    target_rate: Share = 0.05
    weight_penalty: Amount = 1.0

    _paths: ClassVar[Mapping[str, str]] = {**BC._paths, "target_rate": "tau", "weight_penalty": "weight_penalty"}

    def _config(self, job: Job) -> Config:
        config = super()._config(job)
        if self.decay:
            config["lr"] = decayed(self.learning_rate, job)
        if not self.normalize_observations:
            config["observation_filter"] = "NoFilter"
        return config


@dataclass(frozen=True, kw_only=True)
class IQL(AlgorithmWithCritics):
    """Implicit Q-learning. It works out which of a log's actions were best, and copies those. Try it first on a log.

    The policy, the state value and each of the two critics have a `network` of their own.

    Attributes:
        expectile: How far a state's value leans towards its best logged actions. With 0.5 it is their mean.
        beta: The inverse temperature: how strongly it prefers the better actions. With 0 it is behaviour cloning.
    """

    expectile: iql.Expectile = 0.7
    beta: Amount = 3.0

    _spec: ClassVar = iql.IQL
    _paths: ClassVar[Mapping[str, str]] = {**AlgorithmWithCritics._paths, "expectile": "expectile", "beta": "beta"}


@dataclass(frozen=True, kw_only=True)
class CQL(AlgorithmWithCritics):
    """Conservative Q-learning, for discrete actions or continuous ones with bounds.

    It holds down the values of the actions that a log seldom took, and then takes the best.

    Attributes:
        conservatism: The weight of that penalty. More of it keeps the policy closer to the log.
    """

    conservatism: Amount = 0.3

    _spec: ClassVar = cql.CQL
    _paths: ClassVar[Mapping[str, str]] = {**AlgorithmWithCritics._paths, "conservatism": "min_q_weight"}
