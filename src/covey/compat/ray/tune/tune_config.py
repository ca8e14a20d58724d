"""What is searched for, and how."""

import datetime
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from covey.compat.ray import ray_names


@dataclass(kw_only=True)
class TuneConfig:
    """`num_samples=-1` goes on until `time_budget_s` or a Stopper ends the run.

    `num_seeds` trains each config on that many seeds, which it finds under "seed", and ranks by their mean.
    `constraints`, such as "fill_rate >= 0.95", must hold for the winner.
    """

    metric: str | None = None
    mode: str | None = None
    constraints: Sequence[str] | str = ()
    num_samples: int = 1
    num_seeds: int = 1
    max_concurrent_trials: int | None = None
    time_budget_s: float | datetime.timedelta | None = None
    search_alg: Any = None
    scheduler: Any = None
    reuse_actors: bool | None = None
    trial_name_creator: Callable[[Any], str] | None = None
    trial_dirname_creator: Callable[[Any], str] | None = None
    chdir_to_trial_dir: bool | None = None


__getattr__ = ray_names.fallback(__name__)
