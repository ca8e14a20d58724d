"""A subclass's `training_step`, which may add work around the built-in one and cannot replace it."""

import inspect

from covey.common.errors import ConfigError
from covey.compat.ray.rllib.absent import WRITE_AN_ALGORITHM
from covey.rl.settings import Settings

MUST_CALL_BUILT_IN = f"It must call super().training_step() once, and may add work around that. {WRITE_AN_ALGORITHM}"


def require_call_of_built_in(cls: type) -> None:
    """Before anything starts, as far as the code shows it. Any method of the class may make the call."""
    bases = [base for base in cls.__mro__ if not base.__module__.startswith("covey.")]
    if not any("training_step" in vars(base) for base in bases):
        return
    members = [inspect.unwrap(member) for base in bases for member in vars(base).values()]
    if not any("training_step" in member.__code__.co_names for member in members if inspect.isfunction(member)):
        raise ConfigError(f"{cls.__name__} defines training_step. {MUST_CALL_BUILT_IN}")


def pace_notice(cls: type, settings: Settings) -> str:
    """Empty where an iteration is one batch, as one of RLlib's training steps is."""
    if settings.least_iteration_steps <= settings.least_batch_steps and not settings.min_time_s_per_iteration:
        return ""
    return (
        f"{cls.__name__}.training_step runs once in an iteration, which has many batches here. RLlib would run it "
        "for each batch. For that, set min_sample_timesteps_per_iteration=0 and min_time_s_per_iteration=0."
    )
