"""What a recipe must fit, and what comes of fitting it."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from covey.algorithms import Algorithm
from covey.algorithms.base import Job, config_of
from covey.algorithms.off_policy import OffPolicyAlgorithm
from covey.algorithms.on_policy import OnPolicyAlgorithm
from covey.autotune.fixed import AlgorithmClass, Fixed
from covey.autotune.survey import Survey
from covey.common import notices
from covey.common.errors import CoveyError
from covey.common.nested import Config
from covey.rl.policy.description import PolicySpaces
from covey.trials.configs import settings_from

MOST_COPIES, EPISODES_FOR_A_COPY = 4, 25  # under a budget of steps alone
NOTHING_FIXED = Fixed()


@dataclass(frozen=True)
class Terms:
    seconds: float  # for training. Where they are infinite, no timing and no count of CPUs may decide anything
    cpus: int
    is_warm: bool = False
    steps: float = math.inf
    fixed: Fixed = NOTHING_FIXED
    is_constrained: bool = False

    @property
    def is_timed(self) -> bool:
        return math.isfinite(self.seconds)


class Contender(NamedTuple):
    name: str
    config: Config
    steps: float  # that it is expected to take


@dataclass(frozen=True)
class Start:
    algorithm_class: AlgorithmClass
    contenders: list[Contender]  # the favourite first. If there are several, they race
    trials: int  # that train side by side, once any race is over
    reasons: list[str]
    evaluators: int = 1  # workers that could play at the same time after each round

    @property
    def algorithm(self) -> str:
        return self.algorithm_class.__name__

    @property
    def config(self) -> Config:
        return self.contenders[0].config

    @property
    def steps(self) -> float:
        return self.contenders[0].steps


def policy_spaces(env: Survey) -> list[PolicySpaces]:
    return [PolicySpaces(observed, acted) for observed, acted in env.cast.spaces.values() if observed and acted]


def can_train(algorithm_class: AlgorithmClass, chosen: Mapping[str, Any], fixed: Fixed, env: Survey) -> bool:
    """Whether the algorithm has these settings, and with them takes the spaces of all the env's agents."""
    spec = algorithm_class._algorithm_spec()
    if not all(hasattr(algorithm_class, name) for name in chosen):
        return False
    try:
        with notices.collecting():
            settings = settings_from(spec, config_of(fixed.applied_to(algorithm_class, chosen), Job(2, 1, False)))
            for spaces in policy_spaces(env):
                spec.describe_policy(settings, spaces)
    except CoveyError:
        return False
    return True


def trial_config(algorithm: Algorithm, steps: float, workers: int, terms: Terms) -> Config:
    """Where the user has fixed the number of envs, the workers give way to it."""
    assert isinstance(algorithm, OnPolicyAlgorithm | OffPolicyAlgorithm)
    algorithm = dataclasses.replace(algorithm, decay=False)  # the rounds lower the rates, by the budget that is left
    if terms.fixed.workers:
        workers = terms.fixed.workers
    elif "envs" in terms.fixed.settings:
        workers = math.gcd(workers, algorithm.envs)
    config = config_of(algorithm, Job(max(2, int(steps)), workers, terms.is_warm))
    return config | {"num_workers": workers, "metrics_num_episodes_for_smoothing": 20}


def untimed_copies(env: Survey, steps: float) -> int:
    """Enough to share a costly simulator's work, but so few that each still gets through many episodes."""
    if env.findings.only_one:
        return 1
    affordable = steps / EPISODES_FOR_A_COPY / env.longest_seen
    return int(2 ** math.floor(math.log2(min(max(affordable, 1), MOST_COPIES))))


def rounded(steps: float) -> str:
    return f"{float(f'{steps:.2g}'):,.0f}"
