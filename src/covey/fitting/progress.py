"""A trial's state after an iteration, and the callbacks that are told of it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from covey.common.errors import ConfigError
from covey.common.measures import parse_measure
from covey.common.nested import Metrics, as_number
from covey.common.wording import brief
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.search.stoppers import Stopper
from covey.trials.estimate_results import ESTIMATE


@dataclass(frozen=True)
class Progress:
    """Where a trial stands after one iteration.

    Attributes:
        trial: Its id, as the table of trials shows it.
        iteration: How many it has completed.
        steps: The env steps that it has taken in all.
        episodes: The episodes that it has completed in all.
        seconds: The time that it has trained for.
        mean_return: Of the last 100 episodes of training, in which the policy explores. NaN until one has ended.
        mean_length: Of the same episodes.
        evaluation_return: The mean return of the greedy policy, if the run has `evaluate_every`.
        estimated_return: That of the greedy policy, if the run estimates it from a log. NaN where the log cannot tell.
        measures: The mean of each measure, such as "sum(cost)", that the run has among its `measures`, its metric or
            its constraints. They come from the evaluation, if there is one.
        statistics: The learner's, such as its losses. With several policies, each name begins with "policy/".
    """

    trial: str
    iteration: int
    steps: int
    episodes: int
    seconds: float
    mean_return: float
    mean_length: float
    evaluation_return: float | None
    estimated_return: float | None
    measures: Mapping[str, float]
    statistics: Mapping[str, float]


# It may return True to stop the trial.
Callback = Callable[[Progress], bool | None]


def progress_of(result: Metrics) -> Progress:
    evaluation = result.get("evaluation")
    statistics: dict[str, float] = {}
    for policy, reported in result.get("learners", {}).items():
        prefix = "" if policy == DEFAULT_POLICY else f"{policy}/"
        statistics |= {prefix + name: as_number(value) for name, value in reported.items()}
    return Progress(
        trial=result.get("trial_id", ""),
        iteration=result["training_iteration"],
        steps=result["timesteps_total"],
        episodes=result["episodes_total"],
        seconds=result["time_total_s"],
        mean_return=as_number(result.get("episode_reward_mean", math.nan)),
        mean_length=as_number(result.get("episode_len_mean", math.nan)),
        evaluation_return=as_number(evaluation.get("episode_reward_mean")) if evaluation else None,
        estimated_return=as_number(result[ESTIMATE]["return"]) if ESTIMATE in result else None,
        measures={name: as_number(value) for name, value in (evaluation or result).items() if parse_measure(name)},
        statistics=statistics,
    )


class Callbacks(Stopper):
    def __init__(self, callbacks: Sequence[Callback]) -> None:
        if not (isinstance(callbacks, list | tuple) and all(map(callable, callbacks))):
            raise ConfigError(f"callbacks must be a list of functions that take a Progress; got {brief(callbacks)}.")
        self._callbacks = callbacks

    def __call__(self, trial_id: str, result: Metrics) -> bool:
        progress = progress_of(result)
        answers = [callback(progress) for callback in self._callbacks]
        return any(answer is True or answer is np.True_ for answer in answers)

    def __str__(self) -> str:
        return "a callback's request"
