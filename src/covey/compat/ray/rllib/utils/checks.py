"""RLlib's checks of an env and of a run."""

from typing import Any

from covey.common.errors import TuneError
from covey.common.nested import as_number, flatten
from covey.envs.probe import Probe
from covey.envs.source import EnvSource

CHECKED_STEPS = 20


def check_env(env: Any, config: Any = None) -> None:
    """Plays it at random for a moment, with every check that training applies."""
    player = Probe(EnvSource(type(env).__name__, {}, lambda: env), 0, "action_mask", None).player(0).thing  # type: ignore[attr-defined]
    for _ in range(CHECKED_STEPS):
        player.step()


def check_learning_achieved(
    tune_results: Any, min_value: float, evaluation: bool | None = None, metric: str = "episode_reward_mean"
) -> None:
    key = f"evaluation/{metric}" if evaluation else metric
    results = getattr(tune_results, "trials", tune_results)
    values = [as_number(flatten(result.metrics, skip="config").get(key)) for result in results]
    if not any(value >= min_value for value in values):
        raise TuneError(f"No trial has {key} of {min_value:g} or more at its end. They have {values}.")
