"""The algorithms that learn from a data set of logged steps, and take none of their own."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from covey.algorithms.base import BuiltInAlgorithm, Job, Schedule
from covey.common.nested import Config
from covey.rl.algorithms import marwil
from covey.rl.setting_types import Amount, Count


@dataclass(frozen=True, kw_only=True)
class BC(BuiltInAlgorithm):
    """Behaviour cloning, which copies the actions in a data set. Each row that it draws counts as a step.

    Attributes:
        data: A file or a folder, such as one that `covey record` has written.
        columns: A table's headings by their roles, as in `{"actions": "valve"}`, where they are not the usual ones.
        learning_rate: Adam's, or a schedule such as `[(0, 1e-3), (100_000, 0)]`.
        batch_size: The rows in each gradient step.
    """

    envs: Count = 1
    data: str | os.PathLike[str]
    columns: Mapping[str, str | list[str] | None] | None = None
    learning_rate: Amount | Schedule = 1e-3
    batch_size: Count = 256

    _spec: ClassVar = marwil.BC
    _paths: ClassVar[Mapping[str, str]] = {
        **BuiltInAlgorithm._paths,
        "learning_rate": "lr",
        "batch_size": "train_batch_size",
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
